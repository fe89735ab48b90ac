-- Format version 2. Only the views at the end are public. Times are milliseconds since the Unix
-- epoch. Everything here must be readable by SQLite 3.37.
--
-- A process of format 1 may still be running. Each of its writes names a column that is renamed or
-- dropped here, and so fails and is rolled back.

-- With this on, the renaming does not fail over a view or trigger of the user's that SQLite cannot resolve.
PRAGMA writable_schema = ON;
ALTER TABLE midturn_inputs RENAME COLUMN size TO bytes;
ALTER TABLE midturn_settings RENAME COLUMN trim_due TO is_trim_due;
PRAGMA writable_schema = OFF;

DROP VIEW IF EXISTS midturn_contexts;
DROP VIEW IF EXISTS midturn_pending;
DROP VIEW IF EXISTS midturn_status;
DROP TRIGGER IF EXISTS midturn_on_insert;
DROP TRIGGER IF EXISTS midturn_on_state;
DROP TRIGGER IF EXISTS midturn_on_move;
DROP TRIGGER IF EXISTS midturn_on_urgent_insert;
DROP TRIGGER IF EXISTS midturn_on_urgent_update;
DROP TRIGGER IF EXISTS midturn_on_delete;
DROP TRIGGER IF EXISTS midturn_on_total_cap;

-- Adding a column checks every row, and one that was spoiled by hand must not stop the migration.
PRAGMA ignore_check_constraints = ON;

ALTER TABLE midturn_settings ADD COLUMN retry_for_ms INTEGER NOT NULL DEFAULT 3600000 CHECK (retry_for_ms >= 0);
-- The paused prefixes, as JSON.
ALTER TABLE midturn_settings ADD COLUMN pauses TEXT;
-- Below zero, `live` is unknown and is counted when it is read.
UPDATE midturn_settings SET live = -1;

-- midturn raises this with each write of a row, which tells its writes from edits by hand.
ALTER TABLE midturn_inputs ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
-- With `owner`, this identifies the hand-out of a claimed row.
ALTER TABLE midturn_inputs ADD COLUMN token INTEGER;
-- The turn that the row was last handed to.
ALTER TABLE midturn_inputs ADD COLUMN turn_id INTEGER;
ALTER TABLE midturn_inputs ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE midturn_inputs ADD COLUMN failing_since INTEGER;
ALTER TABLE midturn_inputs ADD COLUMN retry_at INTEGER;
ALTER TABLE midturn_inputs ADD COLUMN author TEXT;
ALTER TABLE midturn_inputs ADD COLUMN coalescing_key TEXT;
ALTER TABLE midturn_inputs ADD COLUMN detects_command INTEGER NOT NULL DEFAULT 0;
-- The modes are 0 (steer), 1 (follow-up) and 2 (passive).
ALTER TABLE midturn_inputs ADD COLUMN mode INTEGER NOT NULL DEFAULT 0;
-- A row with a due time and no position is scheduled. It gets a position once it is due, as a row that is moved does.
ALTER TABLE midturn_inputs ADD COLUMN due_at INTEGER CHECK (due_at BETWEEN 0 AND 253402300799999);
ALTER TABLE midturn_inputs ADD COLUMN position INTEGER CHECK (position BETWEEN 0 AND 4611686018427387903);

-- Within a priority, rows are in commit order unless they were moved, and the scheduled ones come last.
DROP INDEX IF EXISTS midturn_inputs_by_context;
CREATE INDEX midturn_inputs_by_context ON midturn_inputs (
    context_id, state, priority, coalesce(position, 4611686018427387904 + due_at, sequence << 20));
-- A plain input costs these six nothing.
CREATE INDEX midturn_urgent_inputs ON midturn_inputs (context_id) WHERE state = 'pending' AND priority = 0;
CREATE INDEX midturn_dead_inputs ON midturn_inputs (sequence) WHERE state = 'dead';
CREATE INDEX midturn_inputs_by_position ON midturn_inputs (position) WHERE position IS NOT NULL;
CREATE INDEX midturn_inputs_by_due ON midturn_inputs (due_at) WHERE due_at IS NOT NULL AND position IS NULL;
CREATE INDEX midturn_inputs_by_context_due ON midturn_inputs (context_id, due_at)
    WHERE due_at IS NOT NULL AND position IS NULL;
CREATE INDEX midturn_inputs_by_coalescing_key ON midturn_inputs (context_id, coalescing_key)
    WHERE coalescing_key IS NOT NULL AND state = 'pending';

CREATE TABLE midturn_format_1_contexts AS SELECT * FROM midturn_context_state;
DROP TABLE midturn_context_state;

CREATE TABLE midturn_context_state (
    context_id     TEXT PRIMARY KEY,
    -- NULL counts are unknown, and are counted when they are read.
    pending        INTEGER DEFAULT 0,
    claimed        INTEGER DEFAULT 0,
    -- No pending input expires, and no scheduled one is due, before these times.
    next_expiry    INTEGER,
    next_due       INTEGER,
    paused         TEXT,
    -- The turn that has begun and has not finished.
    turn_id        INTEGER,
    owed_since     INTEGER,
    command        INTEGER,
    errors         INTEGER,
    crashes        INTEGER,
    failing_since  INTEGER,
    last_error     TEXT,
    needs_seed     INTEGER,
    -- The attempt at that turn which is running now.
    owner          INTEGER,
    token          INTEGER,
    running_since  INTEGER,
    stopped        INTEGER,
    -- The back-off or suspension that the next turn waits for.
    delayed_since  INTEGER,
    delayed_until  INTEGER,
    is_back_off    INTEGER,
    input_retry_at INTEGER,
    -- The place in the ready queue. Lanes 0 to 2 are the priorities, and lanes 3 and 4 wait for a time.
    lane           INTEGER CHECK (lane BETWEEN 0 AND 4),
    ticket         INTEGER
) STRICT, WITHOUT ROWID;

-- A worker's search takes whichever of these two has less to pass over.
CREATE INDEX midturn_ready_by_ticket ON midturn_context_state (lane, ticket) WHERE lane IS NOT NULL;
CREATE INDEX midturn_ready_by_context ON midturn_context_state (lane, context_id, ticket) WHERE lane IS NOT NULL;
CREATE INDEX midturn_context_state_by_delay ON midturn_context_state (delayed_since) WHERE delayed_since IS NOT NULL;

-- Format 1 did not record since when a turn was owed, so one that is not running counts from now.
INSERT INTO midturn_context_state
SELECT context_id, pending, claimed,
       (SELECT min(expires_at) FROM midturn_inputs
        WHERE context_id = old.context_id AND state = 'pending' AND expires_at IS NOT NULL),
       NULL, paused,
       CASE WHEN is_owed THEN 1 + abs(random() / 4) END, coalesce(turn_since, now), turn_command,
       failures, 0, CASE WHEN failures > 0 THEN now END, last_error, 0,
       turn_owner, turn_token, turn_since, turn_stopped,
       CASE WHEN until IS NOT NULL THEN 0 END, until, suspended_until IS NULL, NULL,
       CASE WHEN place_ticket IS NULL THEN NULL WHEN until IS NULL THEN place_priority ELSE 3 END,
       coalesce(max(0, min(until, 253402300799999)) * 1000, place_ticket)
FROM (SELECT *, unfinished OR turn_owner IS NOT NULL AS is_owed, coalesce(suspended_until, retry_at) AS until,
             CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) AS now
      FROM midturn_format_1_contexts) AS old;
DROP TABLE midturn_format_1_contexts;

-- Format 1 took every input that had been handed out before as part of the owed turn.
UPDATE midturn_inputs
SET turn_id = (SELECT turn_id FROM midturn_context_state WHERE context_id = midturn_inputs.context_id)
WHERE context_id IN (SELECT context_id FROM midturn_context_state WHERE turn_id IS NOT NULL)
  AND state IN ('claimed', 'pending') AND deliveries > 0;

PRAGMA ignore_check_constraints = OFF;

-- The events of each commit, as a JSON array. Ids are times in microseconds, or later, so that none comes again after a
-- power cut or a restore. Pruning leaves the last row that it takes, without its events.
CREATE TABLE midturn_log (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, events TEXT) STRICT;

-- An edit by hand makes the counts of its context unknown, and offers the context to the workers,
-- who find out whether it has work. Inserting into this view does that.
CREATE VIEW midturn_edited (context_id) AS SELECT NULL WHERE 0;
CREATE TRIGGER midturn_on_edit INSTEAD OF INSERT ON midturn_edited BEGIN
    -- An upsert here would cost each of midturn's own updates a statement journal.
    INSERT INTO midturn_context_state (context_id) SELECT new.context_id
    WHERE NOT EXISTS (SELECT 1 FROM midturn_context_state WHERE context_id = new.context_id);
    UPDATE midturn_context_state SET pending = NULL, claimed = NULL, next_expiry = 0, next_due = 0, lane = 0, ticket = 0
    WHERE context_id = new.context_id;
    UPDATE midturn_settings SET live = -1;
END;

CREATE TRIGGER midturn_on_insert AFTER INSERT ON midturn_inputs WHEN new.revision <> -1 BEGIN
    INSERT INTO midturn_edited VALUES (new.context_id);
END;

CREATE TRIGGER midturn_on_update AFTER UPDATE OF context_id, state, priority, mode, due_at, position, expires_at
ON midturn_inputs WHEN new.revision = old.revision BEGIN
    INSERT INTO midturn_edited VALUES (old.context_id), (new.context_id);
END;

CREATE TRIGGER midturn_on_delete AFTER DELETE ON midturn_inputs BEGIN
    DELETE FROM midturn_contents WHERE sequence = old.sequence;
    UPDATE midturn_settings SET deleted_sequence = old.sequence
    WHERE deleted_sequence < old.sequence AND NOT EXISTS (SELECT 1 FROM midturn_inputs WHERE sequence > old.sequence);
    INSERT INTO midturn_edited SELECT old.context_id WHERE old.state = 'pending' OR old.state = 'claimed';
END;

CREATE TRIGGER midturn_on_total_cap AFTER UPDATE OF total_cap ON midturn_settings
WHEN old.total_cap IS NULL BEGIN
    UPDATE midturn_settings SET live = -1;
END;

CREATE VIEW midturn_pending AS
SELECT sequence, uuid, context_id,
       CASE priority WHEN 0 THEN 'now' WHEN 1 THEN 'next' ELSE 'later' END AS priority,
       coalesce(short_text, text) AS text,
       strftime('%Y-%m-%dT%H:%M:%fZ', enqueued_at / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       source, is_command, metadata, attachments, deliveries, failures, reason,
       author, CASE mode WHEN 0 THEN 'steer' WHEN 1 THEN 'follow-up' ELSE 'passive' END AS mode,
       strftime('%Y-%m-%dT%H:%M:%fZ', due_at / 1000.0, 'unixepoch') AS due_at, coalescing_key
FROM midturn_inputs AS input LEFT JOIN midturn_contents USING (sequence)
WHERE state = 'pending'
  AND (input.expires_at IS NULL OR input.expires_at > (julianday('now') - 2440587.5) * 86400000)
ORDER BY input.priority, coalesce(position, 4611686018427387904 + input.due_at, sequence << 20), sequence;

CREATE VIEW midturn_status AS
SELECT sequence, uuid, context_id, state, reason,
       CASE priority WHEN 0 THEN 'now' WHEN 1 THEN 'next' ELSE 'later' END AS priority,
       coalesce(short_text, text) AS text,
       strftime('%Y-%m-%dT%H:%M:%fZ', enqueued_at / 1000.0, 'unixepoch') AS enqueued_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', changed_at / 1000.0, 'unixepoch') AS changed_at,
       source, deliveries, failures,
       author, CASE mode WHEN 0 THEN 'steer' WHEN 1 THEN 'follow-up' ELSE 'passive' END AS mode
FROM midturn_inputs LEFT JOIN midturn_contents USING (sequence)
ORDER BY sequence;

CREATE VIEW midturn_events AS
SELECT strftime('%Y-%m-%dT%H:%M:%fZ', at / 1000.0, 'unixepoch') AS at, change, context_id,
       CASE length(subject) WHEN 36 THEN subject END AS uuid, CASE length(subject) WHEN 16 THEN subject END AS turn_id,
       reason, subject = 'prefix' AS is_prefix
FROM (SELECT entry.id, event.key, at, json_extract(value, '$[0]') AS change, json_extract(value, '$[1]') AS context_id,
             json_extract(value, '$[2]') AS subject, json_extract(value, '$[3]') AS reason
      FROM midturn_log AS entry, json_each(events) AS event)
ORDER BY id, key;

CREATE VIEW midturn_contexts AS
SELECT context.context_id,
       (SELECT count(*) FROM midturn_pending WHERE context_id = context.context_id) AS pending,
       (SELECT count(*) FROM midturn_inputs WHERE context_id = context.context_id AND state = 'claimed') AS claimed,
       (SELECT min(enqueued_at) FROM midturn_pending WHERE context_id = context.context_id)
           AS oldest_enqueued_at,
       (SELECT pid FROM midturn_owners WHERE owner = coalesce(context.owner, claim.owner)) AS holder_pid,
       strftime('%Y-%m-%dT%H:%M:%fZ', coalesce(running_since, claim.changed_at) / 1000.0, 'unixepoch')
           AS held_since,
       context.owner IS NOT NULL AS in_turn,
       paused IS NOT NULL AS paused,
       paused AS pause_reason,
       coalesce(errors + context.crashes, 0) AS failed_turns,
       last_error,
       CASE WHEN context.turn_id IS NOT NULL THEN printf('%016x', context.turn_id) END AS turn_id,
       CASE WHEN context.turn_id IS NOT NULL THEN strftime('%Y-%m-%dT%H:%M:%fZ', owed_since / 1000.0, 'unixepoch') END
           AS owed_since,
       CASE WHEN paused IS NOT NULL THEN 'paused' WHEN context.owner IS NOT NULL THEN 'running'
            WHEN delayed_until > now AND NOT is_back_off THEN 'suspended'
            WHEN delayed_until > now OR input_retry_at > now THEN 'backing-off' END AS wait_reason,
       strftime('%Y-%m-%dT%H:%M:%fZ', CASE WHEN paused IS NOT NULL OR context.owner IS NOT NULL THEN NULL
           WHEN delayed_until > now THEN delayed_until WHEN input_retry_at > now THEN input_retry_at END / 1000.0,
           'unixepoch') AS waits_until
FROM midturn_context_state AS context
CROSS JOIN (SELECT (julianday('now') - 2440587.5) * 86400000 AS now)
LEFT JOIN midturn_inputs AS claim ON claim.sequence = (
    SELECT sequence FROM midturn_inputs
    WHERE context_id = context.context_id AND state = 'claimed'
    ORDER BY changed_at LIMIT 1)
ORDER BY context.context_id;
