-- Format version 1. Only the views at the end are public; the tables may change with any
-- migration. Times are milliseconds since the Unix epoch, and priorities are 0 (now), 1 (next) and
-- 2 (later). Everything here must be readable by SQLite 3.37.

CREATE TABLE midturn_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO midturn_schema VALUES (0);

CREATE TABLE midturn_settings (
    id               INTEGER PRIMARY KEY CHECK (id = 1),
    ttl_ms           INTEGER CHECK (ttl_ms > 0),
    cap              INTEGER CHECK (cap > 0),
    total_cap        INTEGER CHECK (total_cap > 0),
    overflow         TEXT    NOT NULL CHECK (overflow IN ('reject', 'drop-oldest')),
    max_failures     INTEGER NOT NULL CHECK (max_failures BETWEEN 1 AND 4294967295),
    retention_ms     INTEGER NOT NULL CHECK (retention_ms >= 0),
    trim_due         INTEGER NOT NULL DEFAULT 0,
    -- Pending and claimed inputs. Kept only under a total cap, since it costs each commit a page.
    live             INTEGER NOT NULL DEFAULT 0,
    -- The highest sequence that was ever deleted from the end, so that none is used twice.
    deleted_sequence INTEGER NOT NULL DEFAULT 0,
    -- Raised to make a commit with no other change reach the disk.
    syncs            INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO midturn_settings (id, overflow, max_failures, retention_ms)
VALUES (1, 'reject', 5, 604800000);

-- The state check is a chain of ORs because SQLite would build a temporary table for an IN list on
-- every write.
CREATE TABLE midturn_inputs (
    sequence    INTEGER PRIMARY KEY CHECK (sequence > 0),
    uuid        TEXT    NOT NULL UNIQUE CHECK (uuid LIKE '________-____-____-____-____________'),
    context_id  TEXT    NOT NULL CHECK (context_id <> ''),
    source      TEXT    CHECK (source <> ''),
    is_command  INTEGER NOT NULL DEFAULT 0 CHECK (is_command BETWEEN 0 AND 1),
    enqueued_at INTEGER NOT NULL,
    ttl_ms      INTEGER CHECK (ttl_ms > 0),
    priority    INTEGER NOT NULL DEFAULT 1 CHECK (priority BETWEEN 0 AND 2),
    state       TEXT    NOT NULL DEFAULT 'pending' CHECK (
        state = 'pending' OR state = 'claimed' OR state = 'acked' OR state = 'cancelled'
        OR state = 'drained' OR state = 'expired' OR state = 'evicted' OR state = 'dead'),
    changed_at  INTEGER NOT NULL,
    expires_at  INTEGER,
    owner       INTEGER CHECK ((owner IS NOT NULL) = (state = 'claimed')),
    deliveries  INTEGER NOT NULL DEFAULT 0 CHECK (deliveries BETWEEN 0 AND 4294967295),
    failures    INTEGER NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    size        INTEGER NOT NULL DEFAULT 0 CHECK (size BETWEEN 0 AND 4294967295),
    reason      TEXT,
    -- Content that is only a short text is kept here, which saves each commit a page.
    short_text  TEXT    CHECK (short_text <> '')
) STRICT;

-- 'acked', 'claimed' and 'pending' sort in that order, so a claim and its ack stay on one page.
CREATE INDEX midturn_inputs_by_context ON midturn_inputs (context_id, state, priority);
CREATE INDEX midturn_inputs_by_age ON midturn_inputs (changed_at)
    WHERE state <> 'pending' AND state <> 'claimed' AND state <> 'dead';
-- An input with no TTL costs these two nothing.
CREATE INDEX midturn_inputs_by_expiry ON midturn_inputs (expires_at)
    WHERE expires_at IS NOT NULL AND state = 'pending';
CREATE INDEX midturn_inputs_by_context_expiry ON midturn_inputs (context_id, expires_at)
    WHERE expires_at IS NOT NULL AND state = 'pending';

-- All other content. It is apart, so that a claim does not rewrite it and erasing frees whole pages.
CREATE TABLE midturn_contents (
    sequence    INTEGER PRIMARY KEY,
    text        TEXT NOT NULL CHECK (text <> '' OR attachments IS NOT NULL),
    metadata    TEXT CHECK (
        metadata IS NULL OR json_valid(metadata) AND json_type(metadata) = 'object'),
    attachments TEXT CHECK (
        attachments IS NULL OR json_valid(attachments) AND json_type(attachments) = 'array')
) STRICT;

CREATE TABLE midturn_context_state (
    context_id      TEXT    PRIMARY KEY,
    pending         INTEGER NOT NULL DEFAULT 0,
    claimed         INTEGER NOT NULL DEFAULT 0,
    paused          TEXT,
    unfinished      INTEGER NOT NULL DEFAULT 0,
    failures        INTEGER NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    last_error      TEXT,
    retry_at        INTEGER,
    suspended_until INTEGER,
    place_priority  INTEGER CHECK (place_priority BETWEEN 0 AND 2),
    place_ticket    INTEGER CHECK (place_ticket > 0),
    turn_owner      INTEGER,
    turn_token      INTEGER,
    turn_since      INTEGER,
    turn_command    INTEGER,
    turn_stopped    INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX midturn_context_state_by_place ON midturn_context_state (place_priority, place_ticket)
    WHERE place_ticket IS NOT NULL;

-- Who may hold a claim or a turn. Only an owner's lock file says whether it is alive.
CREATE TABLE midturn_owners (owner INTEGER PRIMARY KEY, pid INTEGER NOT NULL) STRICT;

-- The latest changes, other than new inputs, that waiters in other processes should hear of.
CREATE TABLE midturn_news (id INTEGER PRIMARY KEY, context_id TEXT NOT NULL) STRICT;

-- Triggers keep the counts right when rows are changed by hand. midturn's own connection usually
-- turns them off, and counts once for each transaction.
CREATE TRIGGER midturn_on_insert AFTER INSERT ON midturn_inputs BEGIN
    INSERT INTO midturn_context_state (context_id, pending, claimed)
    VALUES (new.context_id, new.state = 'pending', new.state = 'claimed')
    ON CONFLICT DO UPDATE
    SET pending = pending + excluded.pending, claimed = claimed + excluded.claimed;
END;

CREATE TRIGGER midturn_on_state AFTER UPDATE OF state ON midturn_inputs BEGIN
    UPDATE midturn_context_state
    SET pending = pending + (new.state = 'pending') - (old.state = 'pending'),
        claimed = claimed + (new.state = 'claimed') - (old.state = 'claimed')
    WHERE context_id = old.context_id;
END;

CREATE TRIGGER midturn_on_move AFTER UPDATE OF context_id ON midturn_inputs BEGIN
    UPDATE midturn_context_state
    SET pending = pending - (new.state = 'pending'), claimed = claimed - (new.state = 'claimed')
    WHERE context_id = old.context_id;
    INSERT INTO midturn_context_state (context_id, pending, claimed)
    VALUES (new.context_id, new.state = 'pending', new.state = 'claimed')
    ON CONFLICT DO UPDATE
    SET pending = pending + excluded.pending, claimed = claimed + excluded.claimed;
END;

-- A search over many contexts skips the priorities that a context's place rules out.
CREATE TRIGGER midturn_on_urgent_insert AFTER INSERT ON midturn_inputs
WHEN new.state = 'pending' BEGIN
    UPDATE midturn_context_state SET place_priority = new.priority
    WHERE context_id = new.context_id AND place_priority > new.priority;
END;

CREATE TRIGGER midturn_on_urgent_update AFTER UPDATE OF priority, state, context_id ON midturn_inputs
WHEN new.state = 'pending' BEGIN
    UPDATE midturn_context_state SET place_priority = new.priority
    WHERE context_id = new.context_id AND place_priority > new.priority;
END;

CREATE TRIGGER midturn_on_delete AFTER DELETE ON midturn_inputs BEGIN
    DELETE FROM midturn_contents WHERE sequence = old.sequence;
    UPDATE midturn_context_state
    SET pending = pending - (old.state = 'pending'), claimed = claimed - (old.state = 'claimed')
    WHERE context_id = old.context_id AND (old.state = 'pending' OR old.state = 'claimed');
    UPDATE midturn_settings SET deleted_sequence = old.sequence
    WHERE id = 1 AND deleted_sequence < old.sequence
      AND NOT EXISTS (SELECT 1 FROM midturn_inputs WHERE sequence > old.sequence);
END;

CREATE TRIGGER midturn_on_new_context AFTER INSERT ON midturn_context_state BEGIN
    UPDATE midturn_settings SET live = live + new.pending + new.claimed
    WHERE id = 1 AND total_cap IS NOT NULL;
END;

CREATE TRIGGER midturn_on_count AFTER UPDATE OF pending, claimed ON midturn_context_state
WHEN new.pending + new.claimed <> old.pending + old.claimed BEGIN
    UPDATE midturn_settings SET live = live + new.pending + new.claimed - old.pending - old.claimed
    WHERE id = 1 AND total_cap IS NOT NULL;
END;

CREATE TRIGGER midturn_on_total_cap AFTER UPDATE OF total_cap ON midturn_settings
WHEN old.total_cap IS NULL AND new.total_cap IS NOT NULL BEGIN
    UPDATE midturn_settings SET live = (SELECT total(pending + claimed) FROM midturn_context_state);
END;

CREATE VIEW midturn_pending AS
SELECT sequence, uuid, context_id,
       CASE priority WHEN 0 THEN 'now' WHEN 1 THEN 'next' ELSE 'later' END AS priority,
       coalesce(short_text, text) AS text,
       strftime('%Y-%m-%dT%H:%M:%fZ', enqueued_at / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       source, is_command, metadata, attachments, deliveries, failures, reason
FROM midturn_inputs AS input LEFT JOIN midturn_contents USING (sequence)
WHERE state = 'pending'
  AND (input.expires_at IS NULL OR input.expires_at > (julianday('now') - 2440587.5) * 86400000)
ORDER BY input.priority, sequence;

CREATE VIEW midturn_status AS
SELECT sequence, uuid, context_id, state, reason,
       CASE priority WHEN 0 THEN 'now' WHEN 1 THEN 'next' ELSE 'later' END AS priority,
       coalesce(short_text, text) AS text,
       strftime('%Y-%m-%dT%H:%M:%fZ', enqueued_at / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', changed_at / 1000.0, 'unixepoch') AS changed_at,
       source, deliveries, failures
FROM midturn_inputs LEFT JOIN midturn_contents USING (sequence)
ORDER BY sequence;

CREATE VIEW midturn_history AS
SELECT * FROM midturn_status WHERE state <> 'pending' AND state <> 'claimed' ORDER BY sequence;

CREATE VIEW midturn_contexts AS
SELECT context.context_id,
       (SELECT count(*) FROM midturn_pending WHERE context_id = context.context_id) AS pending,
       context.claimed,
       (SELECT min(enqueued_at) FROM midturn_pending WHERE context_id = context.context_id)
           AS oldest_enqueued_at,
       (SELECT pid FROM midturn_owners WHERE owner = coalesce(turn_owner, claim.owner)) AS holder_pid,
       strftime('%Y-%m-%dT%H:%M:%fZ', coalesce(turn_since, claim.changed_at) / 1000.0, 'unixepoch')
           AS held_since,
       turn_owner IS NOT NULL AS in_turn,
       paused IS NOT NULL AS paused,
       paused AS pause_reason,
       context.failures AS failed_turns,
       last_error
FROM midturn_context_state AS context
LEFT JOIN midturn_inputs AS claim ON claim.sequence = (
    SELECT sequence FROM midturn_inputs
    WHERE context_id = context.context_id AND state = 'claimed'
    ORDER BY changed_at LIMIT 1)
ORDER BY context.context_id;
