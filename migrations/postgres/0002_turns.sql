-- Format version 2. Only the views midturn_pending, midturn_status, midturn_history, midturn_events
-- and midturn_contexts are public. Times are milliseconds since the Unix epoch.
--
-- A process of format 1 may still be running. Each of its writes begins by locking
-- midturn_settings, so it waits here, and then fails because that table is gone.
ALTER TABLE midturn_settings RENAME TO midturn_policy;

DROP TRIGGER IF EXISTS midturn_on_total_cap ON midturn_policy;
DROP TRIGGER IF EXISTS midturn_on_hand_edit ON midturn_inputs;
DROP TRIGGER IF EXISTS midturn_on_truncate ON midturn_inputs;
DROP FUNCTION midturn_count, midturn_count_all, midturn_count_row;

ALTER TABLE midturn_policy
    ADD retry_for_ms bigint NOT NULL DEFAULT 3600000 CHECK (retry_for_ms >= 0),
    -- The paused prefixes, as JSON.
    ADD pauses text,
    -- Every change of this row raises it. A write is applied only if it is what the writer read.
    ADD revision bigint NOT NULL DEFAULT 0;
-- Below zero, `live` is unknown and is counted when it is read.
UPDATE midturn_policy SET live = -1;

ALTER TABLE midturn_inputs RENAME size TO bytes;
ALTER TABLE midturn_inputs
    -- The server parses every check again for each statement, so only edits by hand are checked, below.
    DROP CONSTRAINT IF EXISTS midturn_inputs_check, DROP CONSTRAINT IF EXISTS midturn_inputs_context_id_check,
    DROP CONSTRAINT IF EXISTS midturn_inputs_source_check, DROP CONSTRAINT IF EXISTS midturn_inputs_ttl_ms_check,
    DROP CONSTRAINT IF EXISTS midturn_inputs_priority_check, DROP CONSTRAINT IF EXISTS midturn_inputs_state_check,
    DROP CONSTRAINT IF EXISTS midturn_inputs_deliveries_check, DROP CONSTRAINT IF EXISTS midturn_inputs_failures_check,
    DROP CONSTRAINT IF EXISTS midturn_inputs_size_check,
    -- With `owner`, this identifies the hand-out of a claimed row.
    ADD token bigint,
    -- The turn that the row was last handed to.
    ADD turn_id bigint,
    ADD crashes bigint NOT NULL DEFAULT 0,
    ADD failing_since bigint,
    ADD retry_at bigint,
    ADD author text,
    ADD coalescing_key text COLLATE "C",
    ADD detects_command boolean NOT NULL DEFAULT false,
    -- The modes are 0 (steer), 1 (follow-up) and 2 (passive).
    ADD mode bigint NOT NULL DEFAULT 0,
    -- A row with a due time and no position is scheduled. It gets a position once it is due, as a row that is moved does.
    ADD due_at bigint,
    ADD position bigint;

-- Within a priority, rows are in commit order unless they were moved, and the scheduled ones come last.
DROP INDEX midturn_inputs_by_context, midturn_inputs_by_tier;
CREATE INDEX midturn_inputs_by_context ON midturn_inputs (
    context_id, state, priority, (coalesce(position, 4611686018427387904 + due_at, sequence << 20)), sequence);
CREATE INDEX midturn_inputs_by_tier ON midturn_inputs (
    (state || priority::text), (coalesce(position, 4611686018427387904 + due_at, sequence << 20)), sequence);
CREATE INDEX midturn_inputs_by_due ON midturn_inputs (due_at, sequence) WHERE due_at IS NOT NULL AND position IS NULL;
CREATE INDEX midturn_inputs_by_context_due ON midturn_inputs ((context_id || ''), (coalesce(due_at, -1)), sequence)
    WHERE coalesce(due_at, -1) >= 0 AND position IS NULL;
CREATE INDEX midturn_inputs_by_coalescing_key ON midturn_inputs ((context_id || ''), coalescing_key)
    WHERE coalescing_key IS NOT NULL AND state = 'pending';
CREATE INDEX midturn_inputs_by_context_expiry ON midturn_inputs (context_id, (expires_at + 0), sequence)
    WHERE expires_at IS NOT NULL AND state = 'pending';

CREATE TABLE midturn_context_rows (
    context_id     text COLLATE "C" PRIMARY KEY,
    -- Every change of the context or of one of its inputs sets a new version, which locks this row.
    version        bigint NOT NULL DEFAULT 0,
    -- NULL counts are unknown, and are counted when they are read.
    pending        bigint DEFAULT 0,
    claimed        bigint DEFAULT 0,
    -- No pending input expires, and no scheduled one is due, before these times.
    next_expiry    bigint,
    next_due       bigint,
    paused         text,
    -- The turn that has begun and has not finished.
    turn_id        bigint,
    owed_since     bigint,
    command        bigint,
    errors         bigint,
    crashes        bigint,
    failing_since  bigint,
    last_error     text,
    needs_seed     boolean,
    -- The attempt at that turn which is running now.
    owner          bigint,
    token          bigint,
    running_since  bigint,
    stopped        bigint,
    -- The back-off or suspension that the next turn waits for.
    delayed_since  bigint,
    delayed_until  bigint,
    is_back_off    boolean,
    input_retry_at bigint,
    -- The place in the ready queue. Lanes 0 to 2 are the priorities, and lanes 3 and 4 wait for a time.
    lane           bigint,
    ticket         bigint
) WITH (fillfactor = 50);

-- A worker's search takes whichever of the first two has less to pass over. Their expressions
-- differ so that each search matches one of them only.
CREATE INDEX midturn_ready_by_ticket ON midturn_context_rows (lane, ticket) WHERE lane IS NOT NULL;
CREATE INDEX midturn_ready_by_context ON midturn_context_rows ((lane + 0), context_id) WHERE lane + 0 IS NOT NULL;
CREATE INDEX midturn_context_rows_by_delay ON midturn_context_rows (delayed_since) WHERE delayed_since IS NOT NULL;

-- Format 1 did not record since when a turn was owed, so one that is not running counts from now.
INSERT INTO midturn_context_rows
SELECT context_id, 1, pending, claimed,
       (SELECT min(expires_at + 0) FROM midturn_inputs
        WHERE context_id = old.context_id AND state = 'pending' AND expires_at IS NOT NULL),
       NULL, paused,
       CASE WHEN is_owed THEN 1 + (random() * 4e18)::bigint END, coalesce(turn_since, now), turn_command,
       failures, 0, CASE WHEN failures > 0 THEN now END, last_error, false,
       turn_owner, turn_token, turn_since, turn_stopped,
       CASE WHEN until IS NOT NULL THEN 0 END, until, suspended_until IS NULL, NULL,
       CASE WHEN place_ticket IS NULL THEN NULL WHEN until IS NULL THEN place_priority ELSE 3 END,
       CASE WHEN until IS NULL THEN place_ticket ELSE greatest(0, least(until, 253402300799999)) * 1000 END
FROM (SELECT *, unfinished OR turn_owner IS NOT NULL AS is_owed, coalesce(suspended_until, retry_at) AS until,
             (extract(epoch FROM now()) * 1000)::bigint AS now
      FROM midturn_context_state) AS old;

-- Replacing a view keeps its grants, and the views that users have built on it.
CREATE OR REPLACE VIEW midturn_pending AS
SELECT sequence, uuid, context_id, (ARRAY['now', 'next', 'later'])[priority + 1] AS priority,
       midturn_text(text) AS text,
       midturn_time(enqueued_at) AS enqueued_at, midturn_time(expires_at) AS expires_at,
       source, is_command, metadata, attachments, deliveries, failures, reason,
       author, (ARRAY['steer', 'follow-up', 'passive'])[mode + 1] AS mode, midturn_time(due_at) AS due_at, coalescing_key
FROM midturn_inputs AS input
WHERE state = 'pending' AND (expires_at IS NULL OR expires_at > extract(epoch FROM now()) * 1000)
ORDER BY input.priority, coalesce(position, 4611686018427387904 + input.due_at, sequence << 20), sequence;

CREATE OR REPLACE VIEW midturn_status AS
SELECT sequence, uuid, context_id, state, reason,
       (ARRAY['now', 'next', 'later'])[priority + 1] AS priority, midturn_text(text) AS text,
       midturn_time(enqueued_at) AS enqueued_at, midturn_time(changed_at) AS changed_at,
       source, deliveries, failures, author, (ARRAY['steer', 'follow-up', 'passive'])[mode + 1] AS mode
FROM midturn_inputs
ORDER BY sequence;

CREATE OR REPLACE VIEW midturn_history AS
SELECT * FROM midturn_status WHERE state NOT IN ('pending', 'claimed') ORDER BY sequence;

CREATE OR REPLACE VIEW midturn_contexts AS
SELECT context.context_id, waiting.pending,
       (SELECT count(*) FROM midturn_inputs WHERE context_id = context.context_id AND state = 'claimed') AS claimed,
       waiting.oldest_enqueued_at,
       (SELECT pid FROM midturn_owners WHERE owner = coalesce(context.owner, claim.owner)) AS holder_pid,
       midturn_time(coalesce(running_since, claim.changed_at)) AS held_since,
       context.owner IS NOT NULL AS in_turn,
       paused IS NOT NULL AS paused,
       paused AS pause_reason,
       coalesce(errors + crashes, 0) AS failed_turns,
       last_error,
       lpad(to_hex(turn_id), 16, '0') AS turn_id,
       CASE WHEN turn_id IS NOT NULL THEN midturn_time(owed_since) END AS owed_since,
       CASE WHEN paused IS NOT NULL THEN 'paused' WHEN context.owner IS NOT NULL THEN 'running'
            WHEN delayed_until > now AND NOT is_back_off THEN 'suspended'
            WHEN delayed_until > now OR input_retry_at > now THEN 'backing-off' END AS wait_reason,
       midturn_time(CASE WHEN paused IS NOT NULL OR context.owner IS NOT NULL THEN NULL
           WHEN delayed_until > now THEN delayed_until WHEN input_retry_at > now THEN input_retry_at END) AS waits_until
FROM midturn_context_rows AS context
CROSS JOIN (SELECT extract(epoch FROM now()) * 1000 AS now) AS clock
CROSS JOIN LATERAL (
    SELECT count(*) AS pending, min(enqueued_at) AS oldest_enqueued_at
    FROM midturn_pending WHERE context_id = context.context_id) AS waiting
LEFT JOIN LATERAL (
    SELECT owner, changed_at FROM midturn_inputs
    WHERE context_id = context.context_id AND state = 'claimed'
    ORDER BY changed_at LIMIT 1) AS claim ON true
ORDER BY context.context_id;

-- If something of the user's depends on the old table, it stays under another name, and is theirs to drop.
DO $$ BEGIN
    DROP TABLE midturn_context_state;
EXCEPTION WHEN dependent_objects_still_exist THEN
    ALTER TABLE midturn_context_state RENAME TO midturn_format_1_contexts;
END $$;

-- Format 1 took every input that had been handed out before as part of the owed turn.
UPDATE midturn_inputs AS input SET turn_id = context.turn_id
FROM midturn_context_rows AS context
WHERE context.context_id = input.context_id AND context.turn_id IS NOT NULL
  AND state IN ('claimed', 'pending') AND deliveries > 0;

-- The events of each commit, as a JSON array. A writer draws `written` while it has its contexts locked, but writers
-- commit out of that order, and a cursor over it would skip entries. So an entry gets its id once it is committed,
-- from a reader or the reaper. Pruning leaves the last row that it takes, without its events.
CREATE TABLE midturn_log (written bigint GENERATED ALWAYS AS IDENTITY, id bigint, at bigint NOT NULL, events text);
CREATE INDEX midturn_log_unpublished ON midturn_log (written) WHERE id IS NULL;
CREATE INDEX midturn_log_by_id ON midturn_log (id) WHERE id IS NOT NULL;

-- Gives ids to some entries, and says whether there are more. Ids are times in microseconds, or later, so that none
-- comes again after a restore.
CREATE FUNCTION midturn_publish_log() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    base bigint;
    done bigint;
BEGIN
    PERFORM FROM midturn_log WHERE id IS NULL ORDER BY written LIMIT 1;
    IF NOT FOUND THEN RETURN false; END IF;
    PERFORM pg_advisory_xact_lock('midturn_policy'::regclass::int, 4);
    base := greatest((SELECT max(id) FROM midturn_log), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint);
    UPDATE midturn_log SET id = base + next.number
    FROM (SELECT ctid AS place, row_number() OVER (ORDER BY written) AS number
          FROM midturn_log WHERE id IS NULL ORDER BY written LIMIT 10000) AS next
    WHERE ctid = next.place;
    GET DIAGNOSTICS done = ROW_COUNT;
    RETURN done = 10000;
END $$;

CREATE VIEW midturn_events AS
SELECT midturn_time(at) AS at, event ->> 0 AS change, event ->> 1 AS context_id,
       CASE length(event ->> 2) WHEN 36 THEN (event ->> 2)::uuid END AS uuid,
       CASE length(event ->> 2) WHEN 16 THEN event ->> 2 END AS turn_id,
       event ->> 3 AS reason, event ->> 2 = 'prefix' AS is_prefix
FROM midturn_log, json_array_elements(events::json) WITH ORDINALITY AS events (event, number)
ORDER BY id, written, number;

-- The inputs as midturn reads and writes them. Only short content is read along with its row.
CREATE VIEW midturn_input_rows AS
SELECT sequence, uuid, context_id, source, is_command, enqueued_at, ttl_ms, priority, state, changed_at, expires_at,
       owner, token, turn_id, deliveries, failures, crashes, failing_since, retry_at, bytes, reason,
       author, coalescing_key, detects_command, mode, due_at, position,
       CASE WHEN bytes <= 4096 THEN text END AS text,
       CASE WHEN bytes <= 4096 THEN metadata END AS metadata,
       CASE WHEN bytes <= 4096 THEN attachments END AS attachments
FROM midturn_inputs;

-- Applies the changes of one write, if what the writer read is still so. It holds no queue rule.
-- It gives NULL or fails with a serialization failure if not, and otherwise says who wants to hear of it:
-- 1 for consumers, plus 2 for followers of the log.
--
-- Four advisory locks have the oid of midturn_policy as their first key, so that each schema has its own.
-- Lock 1 is shared by writers, before they lock a context. It is taken whole to begin keeping a total or
-- to change the pauses, and a later migration must take it too. Lock 2 is shared by waiting consumers and
-- lock 3 by followers. Lock 4 is taken to publish the log. An owner holds a lock on its id, and its writes
-- share the negative of that, so that it is not dismissed while one of them commits.
CREATE FUNCTION midturn_apply(
    seen_revision bigint, writer bigint, is_lazy boolean, new_version bigint, new_policy midturn_policy,
    created midturn_context_rows[], changed midturn_context_rows[],
    inserted midturn_input_rows[], updated midturn_input_rows[], deleted bigint[], forgotten text[],
    undrawn bigint[], log_times bigint[], log_entries text[]
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    done bigint;
    ignored text;
    queue CONSTANT integer := 'midturn_policy'::regclass;
BEGIN
    ignored := pg_advisory_xact_lock_shared(queue, 1);
    IF writer IS NOT NULL THEN
        ignored := pg_advisory_xact_lock_shared(-writer);
        IF pg_try_advisory_xact_lock_shared(writer) THEN RETURN NULL; END IF;
    END IF;
    -- The writer has guessed which sequences come next.
    FOREACH done IN ARRAY undrawn LOOP
        IF nextval('midturn_inputs_sequence_seq') <> done THEN RETURN NULL; END IF;
    END LOOP;
    IF new_policy.id IS NULL THEN
        PERFORM FROM midturn_policy, midturn_schema WHERE revision = seen_revision AND version = 2;
    ELSE
        UPDATE midturn_policy
        SET (ttl_ms, cap, total_cap, overflow, max_failures, retention_ms, retry_for_ms, trim_due, live, pauses)
          = (new_policy.ttl_ms, new_policy.cap, new_policy.total_cap, new_policy.overflow, new_policy.max_failures,
             new_policy.retention_ms, new_policy.retry_for_ms, new_policy.trim_due, new_policy.live, new_policy.pauses)
        WHERE revision = seen_revision;
    END IF;
    IF NOT FOUND THEN RETURN NULL; END IF;

    IF cardinality(changed) > 0 THEN
        UPDATE midturn_context_rows AS c
        SET (version, pending, claimed, next_expiry, next_due, paused, turn_id, owed_since, command, errors, crashes,
             failing_since, last_error, needs_seed, owner, token, running_since, stopped, delayed_since, delayed_until,
             is_back_off, input_retry_at, lane, ticket)
          = (new_version, n.pending, n.claimed, n.next_expiry, n.next_due, n.paused, n.turn_id, n.owed_since, n.command,
             n.errors, n.crashes, n.failing_since, n.last_error, n.needs_seed, n.owner, n.token, n.running_since, n.stopped,
             n.delayed_since, n.delayed_until, n.is_back_off, n.input_retry_at, n.lane, n.ticket)
        FROM unnest(changed) AS n WHERE c.context_id = n.context_id AND c.version = n.version;
        GET DIAGNOSTICS done = ROW_COUNT;
        IF done = 0 AND new_policy.id IS NULL THEN RETURN NULL; END IF;
        IF done < cardinality(changed) THEN RAISE serialization_failure; END IF;
    END IF;
    IF cardinality(created) > 0 THEN
        INSERT INTO midturn_context_rows SELECT * FROM unnest(created);
    END IF;
    IF cardinality(deleted) > 0 THEN
        DELETE FROM midturn_inputs WHERE sequence = ANY (deleted);
    END IF;
    IF cardinality(inserted) > 0 THEN
        INSERT INTO midturn_inputs (
            sequence, uuid, context_id, source, is_command, enqueued_at, ttl_ms, priority, state, changed_at,
            expires_at, owner, token, turn_id, deliveries, failures, crashes, failing_since, retry_at, bytes, reason,
            author, coalescing_key, detects_command, mode, due_at, position, text, metadata, attachments)
        OVERRIDING SYSTEM VALUE SELECT * FROM unnest(inserted);
    END IF;
    IF cardinality(updated) > 0 THEN
        -- Content stays as it is unless the row brings new content, or its state erases it.
        UPDATE midturn_inputs AS i
        SET (priority, state, changed_at, expires_at, owner, token, turn_id, deliveries, failures, crashes,
             failing_since, retry_at, bytes, reason, mode, is_command, due_at, position)
          = (n.priority, n.state, n.changed_at, n.expires_at, n.owner, n.token, n.turn_id, n.deliveries, n.failures,
             n.crashes, n.failing_since, n.retry_at, n.bytes, n.reason, n.mode, n.is_command, n.due_at, n.position),
            text = CASE WHEN n.replaces THEN n.text ELSE i.text END,
            metadata = CASE WHEN n.replaces THEN n.metadata ELSE i.metadata END,
            attachments = CASE WHEN n.replaces THEN n.attachments ELSE i.attachments END
        FROM (SELECT *, text IS NOT NULL OR state IN ('acked', 'cancelled') AS replaces FROM unnest(updated)) AS n
        WHERE i.sequence = n.sequence;
    END IF;
    IF cardinality(forgotten) > 0 THEN
        DELETE FROM midturn_context_rows AS c WHERE context_id = ANY (forgotten) AND version IN (0, new_version)
        AND (SELECT 1 FROM midturn_inputs WHERE context_id = c.context_id LIMIT 1) IS NULL;
    END IF;
    FOR entry IN 1 .. cardinality(log_entries) LOOP
        INSERT INTO midturn_log (at, events) VALUES (log_times[entry], log_entries[entry]);
    END LOOP;

    IF is_lazy THEN ignored := set_config('synchronous_commit', 'off', true); END IF;
    RETURN CASE WHEN pg_try_advisory_lock(queue, 2) AND pg_advisory_unlock(queue, 2) THEN 0 ELSE 1 END
        + CASE WHEN cardinality(log_entries) = 0 THEN 0
               WHEN pg_try_advisory_lock(queue, 3) AND pg_advisory_unlock(queue, 3) THEN 0 ELSE 2 END;
END $$;

CREATE FUNCTION midturn_revise_policy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Writers that read no total cap keep no total, so they must finish before it is counted.
    IF old.total_cap IS NULL AND new.total_cap IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(TG_RELID::int, 1);
        new.live := -1;
    END IF;
    -- Likewise, a writer that read the old pauses must not add a context behind the search for them.
    IF new.pauses IS DISTINCT FROM old.pauses THEN PERFORM pg_advisory_xact_lock(TG_RELID::int, 1); END IF;
    new.revision := old.revision + 1;
    RETURN new;
END $$;

CREATE TRIGGER midturn_on_policy BEFORE UPDATE ON midturn_policy FOR EACH ROW EXECUTE FUNCTION midturn_revise_policy();

-- An edit by hand makes the counts of its contexts unknown, and offers them to the workers, who
-- find out whether they have work.
CREATE FUNCTION midturn_edited(ids text[]) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
    UPDATE midturn_policy SET live = -1 WHERE total_cap IS NOT NULL AND xmin <> pg_current_xact_id()::xid;
    INSERT INTO midturn_context_rows AS c (context_id, version, pending, claimed, next_expiry, next_due, lane, ticket)
    SELECT DISTINCT id, -txid_current(), NULL::bigint, NULL::bigint, 0, 0, 0, 0 FROM unnest(ids) AS id WHERE id IS NOT NULL
    ON CONFLICT (context_id) DO UPDATE
    SET (version, pending, claimed, next_expiry, next_due, lane, ticket) = (excluded.version, NULL, NULL, 0, 0, 0, 0)
    WHERE c.version <> excluded.version;
$$;

CREATE FUNCTION midturn_on_edit() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        PERFORM midturn_edited(ARRAY(SELECT context_id FROM midturn_context_rows));
        RETURN NULL;
    END IF;
    IF TG_OP <> 'DELETE' AND NOT (
        octet_length(new.context_id) BETWEEN 1 AND 1024 AND new.source IS DISTINCT FROM ''
        AND coalesce(new.ttl_ms, 1) > 0 AND new.priority BETWEEN 0 AND 2 AND new.mode BETWEEN 0 AND 2
        AND coalesce(new.due_at, 0) BETWEEN 0 AND 253402300799999
        AND coalesce(new.position, 0) BETWEEN 0 AND 4611686018427387903
        AND new.state IN ('pending', 'claimed', 'acked', 'cancelled', 'drained', 'expired', 'evicted', 'dead')
        AND (new.owner IS NOT NULL) = (new.state = 'claimed')
        AND least(new.deliveries, new.failures, new.crashes, new.bytes) >= 0
        AND greatest(new.deliveries, new.failures, new.crashes, new.bytes) <= 4294967295
    ) THEN
        RAISE check_violation USING MESSAGE = 'midturn could not read an input with these values';
    END IF;
    PERFORM midturn_edited(ARRAY[old.context_id, new.context_id]);
    RETURN NULL;
END $$;

CREATE TRIGGER midturn_on_hand_edit AFTER INSERT OR UPDATE OR DELETE ON midturn_inputs FOR EACH ROW
WHEN (current_setting('midturn.is_writer', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION midturn_on_edit();
CREATE TRIGGER midturn_on_truncate AFTER TRUNCATE ON midturn_inputs EXECUTE FUNCTION midturn_on_edit();

-- Whoever runs this migration, what it has made gets the owner and the grants of midturn_inputs.
DO $$
DECLARE
    inputs pg_class := (SELECT c FROM pg_class AS c WHERE oid = 'midturn_inputs'::regclass);
    made text;
    given record;
BEGIN
    FOREACH made IN ARRAY ARRAY['TABLE midturn_context_rows', 'VIEW midturn_input_rows', 'FUNCTION midturn_apply',
        'TABLE midturn_log', 'VIEW midturn_events', 'FUNCTION midturn_publish_log',
        'FUNCTION midturn_revise_policy', 'FUNCTION midturn_edited', 'FUNCTION midturn_on_edit']
    LOOP
        EXECUTE format('ALTER %s OWNER TO %s', made, inputs.relowner::regrole);
    END LOOP;
    FOR given IN SELECT privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS name
        FROM aclexplode(inputs.relacl)
    LOOP
        EXECUTE format('GRANT %s ON midturn_context_rows, midturn_input_rows, midturn_log, midturn_events TO %s',
                       given.privilege_type, given.name);
        -- Format 1 drew sequences by inserting, which needs no grant.
        IF given.privilege_type = 'INSERT' THEN
            EXECUTE format('GRANT USAGE ON SEQUENCE midturn_inputs_sequence_seq TO %s', given.name);
        END IF;
    END LOOP;
END $$;

-- These two have no primary key, so without this they could not be changed while a publication covers them.
ALTER TABLE midturn_log REPLICA IDENTITY FULL;
ALTER TABLE midturn_schema REPLICA IDENTITY FULL;
