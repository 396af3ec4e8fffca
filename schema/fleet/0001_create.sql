-- Format 1. docs/fleet.md explains the design.

CREATE SCHEMA IF NOT EXISTS dra_store;

CREATE TABLE dra_store.formats (version integer PRIMARY KEY);

-- Who may ship, besides the schema's owner. A role without a node may ship under any name.
CREATE TABLE dra_store.shippers (
    role text PRIMARY KEY,
    node text
);

-- One row for each unbroken stretch of a log. Only the highest part of a log grows.
CREATE TABLE dra_store.parts (
    log_id       text COLLATE "C" NOT NULL,
    part         integer NOT NULL,
    node         text COLLATE "C" NOT NULL,
    key_sha256   bytea,                -- of the key that the log's first shipment came with
    cause        text NOT NULL CHECK (cause IN ('start', 'gap', 'rollback')),
    missed_first bigint,               -- the records that the node dropped before it could ship them
    missed_last  bigint,
    horizon      bigint NOT NULL,      -- the earliest record that can be asked about
    head         bigint NOT NULL,      -- the shipper's position, committed with the records
    checksum     bytea NOT NULL,       -- of the record at the head
    log_format   integer NOT NULL,
    size_bytes   bigint NOT NULL,
    heartbeat    bytea,                -- as in the node's head.json, but never ahead of the head
    node_head    bigint NOT NULL,      -- how far the node itself had got
    seen_at      timestamptz NOT NULL, -- when the node's store was last known to run
    began_at     timestamptz NOT NULL,
    shipped_at   timestamptz NOT NULL,
    conflict     text,                 -- why the node's log no longer continues this one
    PRIMARY KEY (log_id, part)
);
CREATE INDEX parts_by_node ON dra_store.parts (node);

-- The node's own rows, byte for byte. See ../README.md.
CREATE TABLE dra_store.records (
    log_id      text COLLATE "C" NOT NULL,
    part        integer NOT NULL,
    sequence    bigint NOT NULL,
    received_at timestamptz NOT NULL,
    body        bytea NOT NULL,
    checksum    bytea NOT NULL,
    PRIMARY KEY (log_id, part, sequence)
);

-- Apart from the records, so that it can be granted apart.
CREATE TABLE dra_store.private_data (
    log_id   text COLLATE "C" NOT NULL,
    part     integer NOT NULL,
    sequence bigint NOT NULL,
    body     bytea NOT NULL,
    PRIMARY KEY (log_id, part, sequence)
);

-- Each base that the node had. The one at the horizon is data; later ones are where pruning can cut.
CREATE TABLE dra_store.bases (
    log_id   text COLLATE "C" NOT NULL,
    part     integer NOT NULL,
    sequence bigint NOT NULL,
    body     bytea NOT NULL,
    checksum bytea NOT NULL,
    PRIMARY KEY (log_id, part, sequence)
);

CREATE TABLE dra_store.snapshots (
    log_id   text COLLATE "C" NOT NULL,
    part     integer NOT NULL,
    sequence bigint NOT NULL,
    body     bytea NOT NULL,
    checksum bytea NOT NULL,
    PRIMARY KEY (log_id, part, sequence)
);

CREATE TABLE dra_store.segments (
    log_id   text COLLATE "C" NOT NULL,
    part     integer NOT NULL,
    first    bigint NOT NULL,
    last     bigint NOT NULL,
    body     bytea NOT NULL,
    checksum bytea NOT NULL,
    PRIMARY KEY (log_id, part, last)
);

-- The shipper derives the next three tables from the log, for the questions that span nodes.

CREATE TABLE dra_store.subjects (
    log_id     text COLLATE "C" NOT NULL,
    kind       text NOT NULL,
    id         text COLLATE "C" NOT NULL,
    namespace  text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    first_time timestamptz NOT NULL,
    last_time  timestamptz NOT NULL,
    PRIMARY KEY (log_id, kind, id)
);
CREATE INDEX subjects_by_id ON dra_store.subjects (id);
CREATE INDEX subjects_by_name ON dra_store.subjects (name);

-- The time is in the key since a rolled-back log uses a sequence number twice.
CREATE TABLE dra_store.outcomes (
    log_id     text COLLATE "C" NOT NULL,
    sequence   bigint NOT NULL,
    time       timestamptz NOT NULL,
    witness    text NOT NULL,
    driver     text NOT NULL,
    subject    text NOT NULL,
    outcome    text NOT NULL,
    duration_s double precision,
    error      text NOT NULL,
    PRIMARY KEY (log_id, sequence, time)
);
CREATE INDEX outcomes_by_time ON dra_store.outcomes (time);

CREATE TABLE dra_store.findings (
    log_id   text COLLATE "C" NOT NULL,
    number   integer NOT NULL,
    rule     text NOT NULL,
    severity text NOT NULL,
    since    timestamptz,
    summary  text NOT NULL,
    PRIMARY KEY (log_id, number)
);

-- Shippers have no right to any table. They call `locate` and `append`, which run as the owner.

-- Raises unless the caller may write to that log. Locks its newest part, and returns it: all null for a new log.
CREATE FUNCTION dra_store.admit(wanted_log text, claimed_node text, key bytea) RETURNS dra_store.parts
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_owner boolean := pg_has_role(session_user, current_user, 'USAGE');
    shipper dra_store.shippers;
    newest dra_store.parts;
BEGIN
    SELECT * INTO shipper FROM dra_store.shippers WHERE role = session_user;
    IF NOT FOUND AND NOT is_owner THEN
        RAISE insufficient_privilege USING MESSAGE = format('role %s may not ship', session_user);
    END IF;
    SELECT * INTO newest FROM dra_store.parts WHERE log_id = wanted_log ORDER BY part DESC LIMIT 1 FOR UPDATE;
    IF shipper.node <> coalesce(newest.node, claimed_node) THEN
        RAISE insufficient_privilege
        USING MESSAGE = format('role %s may ship only for node %s', session_user, shipper.node);
    END IF;
    -- A role that many nodes share says nothing of which one is calling. The log's key does.
    IF shipper.node IS NULL AND NOT is_owner
        AND NOT coalesce(sha256(key) = CASE WHEN newest.part IS NULL THEN sha256(key) ELSE newest.key_sha256 END, false)
    THEN
        RAISE insufficient_privilege
        USING MESSAGE = format('role %s may ship log %s only from the directory that holds its key', session_user, wanted_log);
    END IF;
    RETURN newest;
END $$;

-- Where the log stands, or null if nothing of it is here. With `conflict`, notes that it cannot be continued.
CREATE FUNCTION dra_store.locate(wanted_log text, claimed_node text, key bytea, conflict text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    newest dra_store.parts := dra_store.admit(wanted_log, claimed_node, key);
BEGIN
    IF newest.part IS NULL THEN
        RETURN NULL;
    END IF;
    IF conflict IS NOT NULL THEN
        UPDATE dra_store.parts SET conflict = locate.conflict WHERE log_id = wanted_log AND part = newest.part;
    END IF;
    RETURN json_build_object(
        'part', newest.part,
        'head', newest.head,
        'checksum', encode(newest.checksum, 'base64'),
        'last_base', coalesce((SELECT max(sequence) FROM dra_store.bases WHERE log_id = wanted_log AND part = newest.part), 0),
        'last_snapshot', coalesce((SELECT max(sequence) FROM dra_store.snapshots WHERE log_id = wanted_log AND part = newest.part), 0),
        'last_indexed', coalesce((SELECT max(last) FROM dra_store.segments WHERE log_id = wanted_log AND part = newest.part), 0)
    );
END $$;

-- Stores a shipment whole, if the log still stands where its sender thinks. Otherwise stores nothing.
-- Either way it returns where the log stands now, so a sender that never got its answer just asks again.
CREATE FUNCTION dra_store.append(shipment jsonb, key bytea) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    this_log text := shipment ->> 'log_id';
    tip dra_store.parts := dra_store.admit(this_log, shipment ->> 'node', key);
    opening jsonb := shipment -> 'opening';
    new_head bigint;
    added_bytes bigint;
    is_chained boolean;
BEGIN
    IF (tip.part, tip.head) IS DISTINCT FROM ((shipment #>> '{after,part}')::integer, (shipment #>> '{after,head}')::bigint) THEN
        RETURN dra_store.locate(this_log, shipment ->> 'node', key);
    END IF;

    IF opening IS NOT NULL THEN
        INSERT INTO dra_store.parts (
            log_id, part, node, key_sha256, cause, missed_first, missed_last, horizon, head, checksum,
            log_format, size_bytes, node_head, seen_at, began_at, shipped_at
        ) VALUES (
            this_log, coalesce(tip.part, 0) + 1, coalesce(tip.node, shipment ->> 'node'),
            coalesce(tip.key_sha256, sha256(key)), opening ->> 'cause',
            (opening ->> 'missed_first')::bigint, (opening ->> 'missed_last')::bigint,
            (opening ->> 'horizon')::bigint, (opening ->> 'horizon')::bigint - 1,
            coalesce(decode(opening #>> '{anchor,2}', 'base64'), sha256(convert_to(this_log, 'UTF8'))),
            0, 0, 0, now(), now(), now()
        ) ON CONFLICT DO NOTHING RETURNING * INTO tip;
        IF NOT FOUND THEN
            RETURN dra_store.locate(this_log, shipment ->> 'node', key);
        END IF;
        IF opening -> 'anchor' IS NOT NULL THEN
            INSERT INTO dra_store.records
            VALUES (this_log, tip.part, tip.head, now(), decode(opening #>> '{anchor,1}', 'base64'), tip.checksum);
        END IF;
    END IF;

    WITH added AS (
        INSERT INTO dra_store.records
        SELECT this_log, tip.part, tip.head + number, now(), decode(item ->> 1, 'base64'), decode(item ->> 2, 'base64')
        FROM jsonb_array_elements(shipment -> 'records') WITH ORDINALITY AS items (item, number)
        RETURNING sequence, body, checksum
    )
    SELECT coalesce(max(sequence), tip.head), coalesce(sum(octet_length(body)), 0), bool_and(sha256(previous || body) = checksum)
    INTO new_head, added_bytes, is_chained
    FROM (SELECT *, lag(checksum, 1, tip.checksum) OVER (ORDER BY sequence) AS previous FROM added) AS linked;
    IF NOT is_chained THEN
        RAISE check_violation USING MESSAGE = format('the records do not continue the chain of log %s', this_log);
    END IF;

    INSERT INTO dra_store.private_data
    SELECT this_log, tip.part, (item ->> 0)::bigint, decode(item ->> 1, 'base64')
    FROM jsonb_array_elements(shipment -> 'private_data') AS item
    ON CONFLICT DO NOTHING;

    INSERT INTO dra_store.bases
    SELECT this_log, tip.part, (item ->> 0)::bigint, decode(item ->> 1, 'base64'), decode(item ->> 2, 'base64')
    FROM jsonb_array_elements(shipment -> 'bases') AS item
    ON CONFLICT DO NOTHING;

    INSERT INTO dra_store.snapshots
    SELECT this_log, tip.part, (item ->> 0)::bigint, decode(item ->> 1, 'base64'), decode(item ->> 2, 'base64')
    FROM jsonb_array_elements(shipment -> 'snapshots') AS item
    ON CONFLICT DO NOTHING;

    INSERT INTO dra_store.segments
    SELECT this_log, tip.part, (item ->> 0)::bigint, (item ->> 1)::bigint, decode(item ->> 2, 'base64'), decode(item ->> 3, 'base64')
    FROM jsonb_array_elements(shipment -> 'segments') AS item
    ON CONFLICT DO NOTHING;

    INSERT INTO dra_store.subjects AS known
    SELECT this_log, item.*
    FROM jsonb_to_recordset(shipment -> 'subjects')
        AS item (kind text, id text, namespace text, name text, first_time timestamptz, last_time timestamptz)
    ON CONFLICT (log_id, kind, id) DO UPDATE SET
        namespace = coalesce(nullif(excluded.namespace, ''), known.namespace),
        name = coalesce(nullif(excluded.name, ''), known.name),
        first_time = least(known.first_time, excluded.first_time),
        last_time = greatest(known.last_time, excluded.last_time);

    INSERT INTO dra_store.outcomes
    SELECT this_log, item.*
    FROM jsonb_to_recordset(shipment -> 'outcomes') AS item (
        sequence bigint, time timestamptz, witness text, driver text, subject text, outcome text,
        duration_s double precision, error text
    )
    ON CONFLICT DO NOTHING;

    IF shipment -> 'findings' IS NOT NULL THEN
        DELETE FROM dra_store.findings WHERE log_id = this_log;
        INSERT INTO dra_store.findings
        SELECT this_log, number, item ->> 'rule', item ->> 'severity', (item ->> 'since')::timestamptz, item ->> 'summary'
        FROM jsonb_array_elements(shipment -> 'findings') WITH ORDINALITY AS items (item, number);
    END IF;

    UPDATE dra_store.parts SET
        head = new_head,
        checksum = coalesce(decode(shipment #>> '{records,-1,2}', 'base64'), tip.checksum),
        log_format = (shipment ->> 'log_format')::integer,
        size_bytes = size_bytes + added_bytes,
        heartbeat = decode(shipment ->> 'heartbeat', 'base64'),
        node_head = (shipment ->> 'node_head')::bigint,
        seen_at = least((shipment ->> 'stopped_at')::timestamptz, now()),
        shipped_at = now(),
        conflict = NULL
    WHERE log_id = this_log AND part = tip.part;
    RETURN dra_store.locate(this_log, shipment ->> 'node', key);
END $$;

-- The views. docs/fleet.md describes their columns, which are kept.

CREATE VIEW dra_store.logs AS
SELECT
    node, log_id, part, cause, horizon AS first_sequence, head AS last_sequence, node_head - head AS behind,
    missed_first, missed_last, size_bytes, began_at, seen_at, shipped_at, conflict
FROM dra_store.parts;

CREATE VIEW dra_store.nodes AS
SELECT DISTINCT ON (node) node, log_id, part, last_sequence, behind, seen_at, now() - seen_at AS quiet_for, conflict
FROM dra_store.logs
WHERE part = (SELECT max(part) FROM dra_store.parts WHERE parts.log_id = logs.log_id)
ORDER BY node, seen_at DESC, began_at DESC;

CREATE VIEW dra_store.quiet_nodes AS
SELECT * FROM dra_store.nodes WHERE quiet_for > interval '5 minutes';

CREATE VIEW dra_store.sightings AS
SELECT kind, id, namespace, name, node, log_id, first_time, last_time
FROM dra_store.subjects JOIN (SELECT DISTINCT log_id, node FROM dra_store.parts) AS named USING (log_id);

CREATE VIEW dra_store.open_findings AS
SELECT node, log_id, severity, rule, since, summary, seen_at
FROM dra_store.findings JOIN dra_store.nodes USING (log_id);

CREATE VIEW dra_store.prepares AS
SELECT time, node, log_id, sequence, driver, witness, subject, outcome, duration_s, error
FROM dra_store.outcomes JOIN (SELECT DISTINCT log_id, node FROM dra_store.parts) AS named USING (log_id);

-- A function as well as a view, since percentiles cannot be added up over periods.
CREATE FUNCTION dra_store.prepares_between(since timestamptz, until timestamptz) RETURNS TABLE (
    driver text, witness text, succeeded bigint, failed bigint, refused bigint, failing_nodes bigint,
    median_s double precision, p99_s double precision, max_s double precision
) LANGUAGE sql STABLE AS $$
SELECT
    driver,
    witness,
    count(*) FILTER (WHERE outcome = 'succeeded'),
    count(*) FILTER (WHERE outcome = 'failed'),
    count(*) FILTER (WHERE outcome = 'refused'),
    count(DISTINCT node) FILTER (WHERE outcome <> 'succeeded'),
    percentile_disc(0.5) WITHIN GROUP (ORDER BY duration_s),
    percentile_disc(0.99) WITHIN GROUP (ORDER BY duration_s),
    max(duration_s)
FROM dra_store.prepares
WHERE time BETWEEN since AND until
GROUP BY driver, witness
$$;

CREATE VIEW dra_store.prepares_by_driver AS
SELECT * FROM dra_store.prepares_between(now() - interval '1 day', 'infinity');

-- It checks no checksum. PostgreSQL's JSON cannot hold U+0000, so that reads as U+FFFD.
CREATE VIEW dra_store.events AS
SELECT
    node, log_id, part, sequence, received_at,
    (record ->> 1)::timestamptz AS time, record ->> 5 AS source, record -> 7 ->> 'type' AS type, record -> 7 AS event
FROM dra_store.records
JOIN dra_store.parts USING (log_id, part),
LATERAL (
    SELECT replace(replace(convert_from(body, 'UTF8'), '\\', '\u005c'), '\u0000', '�')::jsonb AS record
) AS decoded
WHERE sequence >= horizon;

-- Any role may find the functions and the format. The functions then ask who is calling.
GRANT USAGE ON SCHEMA dra_store TO PUBLIC;
GRANT SELECT ON dra_store.formats TO PUBLIC;
GRANT EXECUTE ON FUNCTION dra_store.locate, dra_store.append, dra_store.prepares_between TO PUBLIC;
REVOKE EXECUTE ON FUNCTION dra_store.admit FROM PUBLIC;
