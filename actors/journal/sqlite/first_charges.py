"""The part of the migration to format 6 that charges the history that is left.

Like any migration, this must not be edited once it has been released. It passes over each record
that is not valid JSON, because one bad record must not stop an upgrade.
"""

_STEPS = """
    -- `n` numbers the days of one period.
    CREATE TEMP TABLE offsets (n INTEGER PRIMARY KEY);
    INSERT INTO offsets WITH RECURSIVE each (n) AS (
        SELECT 0 UNION ALL SELECT n + 1 FROM each WHERE n < 3660
    ) SELECT n FROM each;
    CREATE TEMP TABLE last_run AS
    SELECT json_extract(record, '$.steady') AS steady, json_extract(record, '$.wall') AS wall
    FROM clock WHERE json_valid(record);

    -- Only a job from Slurm's commands has a project and a partition, in its annotations.
    CREATE TEMP TABLE past_jobs (job INTEGER PRIMARY KEY, user, project, partition, first, last);
    INSERT INTO past_jobs SELECT id, owner,
        substr(coalesce(json_extract(record, '$.annotations."slurm.account"'), ''), 1, 200),
        substr(coalesce(json_extract(record, '$.annotations."slurm.partition"'), ''), 1, 200),
        coalesce(json_extract(record, '$.submitted'), 0),
        coalesce(ended, (SELECT wall FROM last_run), 1e11)
    FROM (SELECT id, owner, ended, iif(json_valid(record), record, NULL) AS record FROM jobs);

    CREATE TEMP TABLE past_steps (
        job INTEGER, step TEXT, cpus, gpus, memory, PRIMARY KEY (job, step)
    );
    INSERT OR IGNORE INTO past_steps SELECT job, coalesce(json_extract(step.value, '$.name'), ''),
        json_extract(step.value, '$.cpus'), json_extract(step.value, '$.gpus'),
        json_extract(step.value, '$.memory')
    FROM specs, json_each(iif(json_valid(spec), spec, '{}'), '$.steps') AS step;
    -- A set-up held the CPUs and memory of some step of its job, which is taken to be the first.
    INSERT OR IGNORE INTO past_steps SELECT job, 'node_setup', cpus, 0, memory
    FROM past_steps WHERE rowid IN (SELECT min(rowid) FROM past_steps GROUP BY job);
"""

# The amount that an attempt held: the value that the option had then, if it was updated later.
_HELD = """CAST(coalesce((
    SELECT value FROM old_options AS old WHERE old.job = past.job AND old.step = past.step
    AND option = '{0}' AND old.version >= past.version ORDER BY old.version LIMIT 1
), past_steps.{0}, 0) AS REAL)"""

_ATTEMPTS = f"""
    -- A lost attempt has no run time. It counts until its node fell silent, or else until its loss.
    -- An attempt's dates are from its node's clock, so they are kept within those of its job.
    CREATE TEMP TABLE past_attempts AS
    SELECT job, step, array_index, number, node,
        iif(json_valid(terms), json_extract(terms, '$.version'), 0) AS version,
        coalesce(json_extract(facts, '$.cpu_time'), 0) AS cpu_time,
        coalesce(json_extract(facts, '$.run_time'), 0) AS seconds,
        json_extract(facts, '$.cause') IS 'node_lost' AS is_lost,
        max(coalesce(json_extract(facts, '$.started'), ended), first) AS started,
        min(ended, last) AS ended
    FROM attempts JOIN past_jobs USING (job) WHERE ended IS NOT NULL AND json_valid(facts);

    CREATE TEMP TABLE node_changes AS
    SELECT seq, about_node AS node, at, json_extract(event, '$.kind') AS kind
    FROM events WHERE about_node IS NOT NULL AND job IS NULL AND json_valid(event);
    CREATE INDEX temp.node_changes_by_node ON node_changes (node, seq);

    UPDATE past_attempts SET (seconds, ended) = (
        SELECT max(coalesce(max(at), ended) - started, 0), coalesce(max(at), ended)
        FROM node_changes AS change WHERE change.node = past_attempts.node
        AND kind = 'node.suspect' AND at BETWEEN started AND ended
    ) WHERE is_lost AND NOT seconds;
    UPDATE past_attempts SET ended = max(ended, started + seconds) WHERE ended < started;

    INSERT INTO payers (user, project, partition) SELECT DISTINCT user, project, partition
    FROM past_jobs;
    INSERT INTO node_charges
    SELECT payer, day, node, sum(n = 0), total(cpus * part),
        total(cpu_time * iif(seconds, part / seconds, 1)), total(gpus * part), total(memory * part)
    FROM (
        SELECT payers.id AS payer, node, n, seconds, cpu_time,
            CAST(ended / 86400 AS INTEGER) - n AS day,
            min(ended, (CAST(ended / 86400 AS INTEGER) - n + 1) * 86400.0)
                - max(ended - seconds, (CAST(ended / 86400 AS INTEGER) - n) * 86400.0) AS part,
            {_HELD.format("cpus")} AS cpus,
            {_HELD.format("gpus")} AS gpus,
            {_HELD.format("memory")} AS memory
        FROM past_attempts AS past CROSS JOIN past_steps USING (job, step)
        CROSS JOIN past_jobs USING (job) CROSS JOIN payers USING (user, project, partition)
        CROSS JOIN offsets
            ON n <= CAST(ended / 86400 AS INTEGER) - CAST((ended - seconds) / 86400 AS INTEGER)
    ) GROUP BY payer, day, node;

    INSERT INTO daily_charges SELECT payer, day, sum(attempts), sum(cpu_seconds), sum(cpu_time),
        sum(gpu_seconds), sum(memory_byte_seconds)
    FROM node_charges GROUP BY payer, day;
    INSERT INTO node_totals SELECT partition, node, day, sum(attempts), sum(cpu_seconds),
        sum(cpu_time), sum(gpu_seconds), sum(memory_byte_seconds)
    FROM node_charges JOIN payers ON id = payer GROUP BY partition, node, day;
    INSERT INTO spending SELECT project, strftime('%Y-%m', day * 86400, 'unixepoch') AS month,
        sum(cpu_seconds), sum(gpu_seconds)
    FROM daily_charges JOIN payers ON id = payer
    WHERE project != '' AND month IS NOT NULL GROUP BY project, month;
"""

_PLACEMENTS = """
    -- The attempts that are on nodes get their payers. A lost one has just been charged, and must
    -- not be charged again if it is reclaimed.
    UPDATE placements SET placement = coalesce((
        SELECT json_set(placement, '$.owner', user, '$.project', project, '$.partition', partition)
        FROM past_jobs WHERE job = json_extract(placement, '$.attempt[0]')
    ), placement) WHERE json_valid(placement);
    CREATE INDEX temp.lost_attempts ON past_attempts (job, step, array_index, number) WHERE is_lost;
    UPDATE placements SET placement = json_set(placement, '$.charged', (
        SELECT seconds FROM past_attempts WHERE is_lost
        AND job = json_extract(placement, '$.attempt[0]')
        AND step = json_extract(placement, '$.attempt[1]')
        AND array_index = json_extract(placement, '$.attempt[2]')
        AND number = json_extract(placement, '$.attempt[3]')
    )) WHERE json_valid(placement) AND json_extract(placement, '$.lost');
"""

_OFFERS = """
    -- A node is taken to have offered what it offers now, ever since it joined. If that event has
    -- been purged, it counts from the start of the history. Past drains are not counted as down.
    CREATE TEMP TABLE past_nodes AS
    SELECT name AS node, json_extract(record, '$.offer.cpus') AS cpus,
        coalesce(json_extract(record, '$.offer.gpus'), 0) AS gpus,
        json_extract(record, '$.state') IS 'down' AS is_down,
        json_extract(record, '$.removed') IS 1 AS is_removed
    FROM nodes WHERE json_valid(record);
    DELETE FROM node_changes WHERE kind NOT IN ('node.joined', 'node.up', 'node.down',
        'node.removed', 'node.restarted', 'node.rebooted', 'node.replaced');
    INSERT INTO node_changes SELECT 0, node, (SELECT min(at) FROM events), CASE
        WHEN node IN (SELECT node FROM node_changes) THEN 'node.up'
        WHEN is_removed THEN 'node.removed' WHEN is_down THEN 'node.down' ELSE 'node.up' END
    FROM past_nodes WHERE node NOT IN (SELECT node FROM node_changes WHERE kind = 'node.joined');

    INSERT INTO offered
    SELECT day, total(cpus * part), total(cpus * part * (kind = 'node.down')), total(gpus * part)
    FROM (
        SELECT cpus, gpus, kind, CAST(until / 86400 AS INTEGER) - n AS day,
            min(until, (CAST(until / 86400 AS INTEGER) - n + 1) * 86400.0)
                - max(at, (CAST(until / 86400 AS INTEGER) - n) * 86400.0) AS part
        FROM (
            SELECT node, kind, at, lead(at, 1, (SELECT wall FROM last_run)) OVER in_order AS until,
                max(iif(kind = 'node.removed', seq, -1)) OVER in_order AS last_removal,
                max(iif(kind IN ('node.removed', 'node.down'), -1, seq)) OVER in_order AS last_back
            FROM node_changes WINDOW in_order AS (PARTITION BY node ORDER BY seq)
        ) CROSS JOIN past_nodes USING (node)
        CROSS JOIN offsets ON n <= CAST(until / 86400 AS INTEGER) - CAST(at / 86400 AS INTEGER)
        WHERE until > at AND last_removal <= last_back
    ) GROUP BY day;

    UPDATE nodes SET record = coalesce((
        SELECT json_set(record, '$.seen', json_array(steady, wall),
            '$.offering', json_array(cpus, gpus, json(iif(is_down, 'true', 'false')), steady))
        FROM past_nodes, last_run WHERE node = name AND NOT is_removed
    ), record);
"""

_TEMPORARY = "offsets last_run past_jobs past_steps past_attempts node_changes past_nodes"

FIRST_CHARGES = "".join(
    [
        _STEPS,
        _ATTEMPTS,
        _PLACEMENTS,
        _OFFERS,
        *(f"DROP TABLE temp.{table};" for table in _TEMPORARY.split()),
    ]
)
