-- Format version 1. Only the views at the end are public; the tables may change with any migration.
-- Times are milliseconds since the Unix epoch, and priorities are 0 (now), 1 (next) and 2 (later).

CREATE TABLE midturn_schema (version integer NOT NULL);
INSERT INTO midturn_schema VALUES (0);

-- Every writer locks this row first, so sequences commit in order.
CREATE TABLE midturn_settings (
    id           integer PRIMARY KEY CHECK (id = 1),
    ttl_ms       bigint  CHECK (ttl_ms > 0),
    cap          bigint  CHECK (cap > 0),
    total_cap    bigint  CHECK (total_cap > 0),
    overflow     text    NOT NULL CHECK (overflow IN ('reject', 'drop-oldest')),
    max_failures bigint  NOT NULL CHECK (max_failures BETWEEN 1 AND 4294967295),
    retention_ms bigint  NOT NULL CHECK (retention_ms >= 0),
    trim_due     boolean NOT NULL DEFAULT false,
    -- Pending and claimed inputs. Kept only under a total cap.
    live         bigint  NOT NULL DEFAULT 0
);
INSERT INTO midturn_settings (id, overflow, max_failures, retention_ms)
VALUES (1, 'reject', 5, 604800000);

CREATE TABLE midturn_inputs (
    sequence    bigint   GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    uuid        uuid     NOT NULL UNIQUE,
    context_id  text     COLLATE "C" NOT NULL CHECK (octet_length(context_id) BETWEEN 1 AND 1024),
    source      text     CHECK (source <> ''),
    is_command  boolean  NOT NULL DEFAULT false,
    enqueued_at bigint   NOT NULL,
    ttl_ms      bigint   CHECK (ttl_ms > 0),
    priority    bigint   NOT NULL DEFAULT 1 CHECK (priority BETWEEN 0 AND 2),
    state       text     COLLATE "C" NOT NULL DEFAULT 'pending' CHECK (state IN (
        'pending', 'claimed', 'acked', 'cancelled', 'drained', 'expired', 'evicted', 'dead')),
    changed_at  bigint   NOT NULL,
    expires_at  bigint,
    owner       bigint   CHECK ((owner IS NOT NULL) = (state = 'claimed')),
    deliveries  bigint   NOT NULL DEFAULT 0 CHECK (deliveries BETWEEN 0 AND 4294967295),
    failures    bigint   NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    size        bigint   NOT NULL DEFAULT 0 CHECK (size BETWEEN 0 AND 4294967295),
    reason      text,
    -- PostgreSQL's text and jsonb refuse NUL. So text is bytes, and JSON is kept as it was written.
    text        bytea,
    metadata    text,
    attachments text
);

-- A queue's statistics are always stale. With these expressions each search matches one index
-- only, so the planner cannot choose to walk the primary key through all of history.
CREATE INDEX midturn_inputs_by_context ON midturn_inputs (context_id, state, priority, (sequence + 0));
CREATE INDEX midturn_inputs_by_tier ON midturn_inputs ((state || priority::text), (sequence + 0));
CREATE INDEX midturn_inputs_by_age ON midturn_inputs (changed_at)
    WHERE state NOT IN ('pending', 'claimed', 'dead');
CREATE INDEX midturn_inputs_by_expiry ON midturn_inputs (expires_at, sequence)
    WHERE expires_at IS NOT NULL AND state = 'pending';

CREATE TABLE midturn_context_state (
    context_id      text    COLLATE "C" PRIMARY KEY,
    pending         bigint  NOT NULL DEFAULT 0,
    claimed         bigint  NOT NULL DEFAULT 0,
    paused          text,
    unfinished      boolean NOT NULL DEFAULT false,
    failures        bigint  NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    last_error      text,
    retry_at        bigint,
    suspended_until bigint,
    place_priority  bigint  CHECK (place_priority BETWEEN 0 AND 2),
    place_ticket    bigint  CHECK (place_ticket > 0),
    turn_owner      bigint,
    turn_token      bigint,
    turn_since      bigint,
    turn_command    bigint,
    turn_stopped    bigint
) WITH (fillfactor = 50);

CREATE INDEX midturn_context_state_by_place ON midturn_context_state (place_ticket)
    WHERE place_ticket IS NOT NULL;

-- Who may hold a claim or a turn. Only an owner's advisory lock says whether it is alive.
CREATE TABLE midturn_owners (owner bigint PRIMARY KEY, pid bigint NOT NULL);

CREATE FUNCTION midturn_count(id text, more_pending bigint, more_claimed bigint) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO midturn_context_state AS c (context_id, pending, claimed)
    VALUES (id, more_pending, more_claimed)
    ON CONFLICT (context_id) DO UPDATE
    SET pending = c.pending + more_pending, claimed = c.claimed + more_claimed;
    UPDATE midturn_settings AS s SET live = live + more_pending + more_claimed
    WHERE s.id = 1 AND total_cap IS NOT NULL AND more_pending + more_claimed <> 0;
END $$;

CREATE FUNCTION midturn_count_all() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    new.live := (SELECT coalesce(sum(pending + claimed), 0) FROM midturn_context_state);
    RETURN new;
END $$;

CREATE TRIGGER midturn_on_total_cap BEFORE UPDATE OF total_cap ON midturn_settings FOR EACH ROW
WHEN (old.total_cap IS NULL AND new.total_cap IS NOT NULL)
EXECUTE FUNCTION midturn_count_all();

CREATE FUNCTION midturn_count_row() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        UPDATE midturn_context_state SET pending = 0, claimed = 0;
        UPDATE midturn_settings SET live = 0;
    END IF;
    IF TG_OP IN ('UPDATE', 'DELETE') THEN
        PERFORM midturn_count(old.context_id, -(old.state = 'pending')::int, -(old.state = 'claimed')::int);
    END IF;
    IF TG_OP IN ('UPDATE', 'INSERT') THEN
        PERFORM midturn_count(new.context_id, (new.state = 'pending')::int, (new.state = 'claimed')::int);
    END IF;
    RETURN NULL;
END $$;

-- These keep the counts right when rows are changed by hand. midturn counts its own changes once
-- for each transaction, because updating one row many times in a transaction takes quadratic time.
CREATE TRIGGER midturn_on_hand_edit AFTER INSERT OR UPDATE OR DELETE ON midturn_inputs FOR EACH ROW
WHEN (current_setting('midturn.counts', true) IS DISTINCT FROM 'on')
EXECUTE FUNCTION midturn_count_row();
CREATE TRIGGER midturn_on_truncate AFTER TRUNCATE ON midturn_inputs
EXECUTE FUNCTION midturn_count_row();

CREATE FUNCTION midturn_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the SQL of ack_with may not end the transaction';
END $$;

CREATE FUNCTION midturn_time(millis bigint) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT to_char(to_timestamp(millis / 1000) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.')
        || lpad((millis % 1000)::text, 3, '0') || 'Z'
$$;

-- Shows NUL as U+2400. In the escaped form, `\134` stands in for `\\` so that `\000` is only NUL.
CREATE FUNCTION midturn_text(bytes bytea) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT convert_from(CASE WHEN position('\x00'::bytea IN bytes) = 0 THEN bytes ELSE decode(
        replace(replace(encode(bytes, 'escape'), '\\', '\134'), '\000', '\342\220\200'), 'escape') END, 'UTF8')
$$;

CREATE VIEW midturn_pending AS
SELECT sequence, uuid, context_id, (ARRAY['now', 'next', 'later'])[priority + 1] AS priority,
       midturn_text(text) AS text,
       midturn_time(enqueued_at) AS enqueued_at, midturn_time(expires_at) AS expires_at,
       source, is_command, metadata, attachments, deliveries, failures, reason
FROM midturn_inputs AS input
WHERE state = 'pending' AND (expires_at IS NULL OR expires_at > extract(epoch FROM now()) * 1000)
ORDER BY input.priority, sequence;

CREATE VIEW midturn_status AS
SELECT sequence, uuid, context_id, state, reason,
       (ARRAY['now', 'next', 'later'])[priority + 1] AS priority, midturn_text(text) AS text,
       midturn_time(enqueued_at) AS enqueued_at, midturn_time(changed_at) AS changed_at,
       source, deliveries, failures
FROM midturn_inputs
ORDER BY sequence;

CREATE VIEW midturn_history AS
SELECT * FROM midturn_status WHERE state NOT IN ('pending', 'claimed') ORDER BY sequence;

CREATE VIEW midturn_contexts AS
SELECT context.context_id, waiting.pending, context.claimed, waiting.oldest_enqueued_at,
       (SELECT pid FROM midturn_owners WHERE owner = coalesce(turn_owner, claim.owner)) AS holder_pid,
       midturn_time(coalesce(turn_since, claim.changed_at)) AS held_since,
       turn_owner IS NOT NULL AS in_turn,
       paused IS NOT NULL AS paused,
       paused AS pause_reason,
       context.failures AS failed_turns,
       last_error
FROM midturn_context_state AS context
CROSS JOIN LATERAL (
    SELECT count(*) AS pending, min(enqueued_at) AS oldest_enqueued_at
    FROM midturn_pending WHERE context_id = context.context_id) AS waiting
LEFT JOIN LATERAL (
    SELECT owner, changed_at FROM midturn_inputs
    WHERE context_id = context.context_id AND state = 'claimed'
    ORDER BY changed_at LIMIT 1) AS claim ON true
ORDER BY context.context_id;
