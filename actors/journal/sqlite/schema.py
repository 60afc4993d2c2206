"""The journal's tables, as the migrations that build them.

Format N is the result of the first N migrations. Append a new one for any change, and never edit
one that has been released.
"""

import sqlite3

from actors.journal.sqlite.first_charges import FIRST_CHARGES

APPLICATION_ID = 0x686F7071  # "hopq"

MIGRATIONS = [
    """
    CREATE TABLE cluster (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        key TEXT NOT NULL,
        state TEXT NOT NULL,
        ended REAL,
        record TEXT NOT NULL
    );
    CREATE UNIQUE INDEX jobs_by_key ON jobs (key, owner);
    CREATE INDEX jobs_by_end ON jobs (ended);
    CREATE TABLE specs (job INTEGER PRIMARY KEY, spec TEXT NOT NULL);
    CREATE TABLE environments (job INTEGER PRIMARY KEY, environment TEXT NOT NULL);

    -- A row gives the status of a step's tasks from position `start` up to the next row's.
    CREATE TABLE runs (
        job INTEGER, step TEXT, start INTEGER, status TEXT NOT NULL,
        PRIMARY KEY (job, step, start)
    ) WITHOUT ROWID;

    CREATE TABLE attempts (
        job INTEGER, step TEXT, array_index INTEGER, number INTEGER,
        node TEXT NOT NULL, over INTEGER NOT NULL, facts TEXT NOT NULL,
        PRIMARY KEY (job, step, array_index, number)
    ) WITHOUT ROWID;
    CREATE TABLE job_nodes (job INTEGER, node TEXT, PRIMARY KEY (job, node)) WITHOUT ROWID;

    CREATE TABLE nodes (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE placements (
        node TEXT, seq INTEGER, placement TEXT NOT NULL, PRIMARY KEY (node, seq)
    ) WITHOUT ROWID;

    -- `about_node` is set for the events that belong in a node's history.
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL, job INTEGER, about_node TEXT, event TEXT NOT NULL
    );
    CREATE INDEX events_by_job ON events (job);
    CREATE INDEX events_by_node ON events (about_node) WHERE about_node IS NOT NULL;

    CREATE TABLE replies (
        user TEXT, request TEXT, at REAL NOT NULL, reply BLOB NOT NULL, PRIMARY KEY (user, request)
    );
    CREATE INDEX replies_by_age ON replies (at);

    -- Purged jobs whose rows in other tables are still being deleted, a slice at a time.
    CREATE TABLE purging (job INTEGER PRIMARY KEY);
    """,
    """
    CREATE TABLE usage (user TEXT PRIMARY KEY, usage REAL NOT NULL, at REAL NOT NULL) WITHOUT ROWID;

    -- A step's record moves out of its job's, so that a commit writes only the steps that changed.
    CREATE TABLE steps (
        job INTEGER, step TEXT, record TEXT NOT NULL, PRIMARY KEY (job, step)
    ) WITHOUT ROWID;
    INSERT INTO steps SELECT jobs.id, step.key, step.value
        FROM jobs, json_each(jobs.record, '$.steps') AS step;
    UPDATE jobs SET record = json_set(json_remove(record, '$.steps'), '$.counts', json((
        SELECT json_group_object(state, total) FROM (
            SELECT count.key AS state, sum(count.value) AS total
            FROM steps, json_each(steps.record, '$.counts') AS count
            WHERE steps.job = jobs.id GROUP BY count.key
        )
    )));

    -- `lines` are the items from number `start` on, with a line break between them.
    CREATE TABLE items (
        job INTEGER, step TEXT, start INTEGER, lines BLOB NOT NULL, PRIMARY KEY (job, step, start)
    );
    CREATE TABLE dependents (
        job INTEGER, dependent INTEGER, by_index INTEGER NOT NULL, PRIMARY KEY (job, dependent)
    ) WITHOUT ROWID;

    ALTER TABLE events ADD COLUMN step TEXT;
    ALTER TABLE events ADD COLUMN first INTEGER;
    ALTER TABLE events ADD COLUMN last INTEGER;
    UPDATE events SET step = json_extract(event, '$.step'),
        first = json_extract(event, '$.first'), last = json_extract(event, '$.last');

    ALTER TABLE attempts ADD COLUMN ended REAL;
    UPDATE attempts SET ended = json_extract(facts, '$.ended');
    CREATE INDEX attempts_by_end ON attempts (ended);
    """,
    """
    -- Events up to `seq` have been published. Events from older formats are never published.
    CREATE TABLE published (id INTEGER PRIMARY KEY CHECK (id = 1), seq INTEGER NOT NULL);
    INSERT INTO published SELECT 1, coalesce(max(seq), 0) FROM events;

    CREATE TABLE notices (number INTEGER PRIMARY KEY, notice TEXT NOT NULL);
    """,
    """
    -- The dependent's `once` conditions on this job, separated by spaces.
    ALTER TABLE dependents ADD COLUMN conditions TEXT NOT NULL DEFAULT '';
    """,
    """
    -- Older formats took the steady clock to agree with the wall clock. The latest event says when
    -- a scheduler last ran.
    CREATE TABLE clock (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
    INSERT INTO clock SELECT 1, json_object('steady', at, 'wall', at)
        FROM events ORDER BY seq DESC LIMIT 1;

    -- The value that a step's option had before an update, up to and including that version.
    CREATE TABLE old_options (
        job INTEGER, step TEXT, option TEXT, version INTEGER, value TEXT NOT NULL,
        PRIMARY KEY (job, step, option, version)
    );

    -- A job's `size` is the total of the bytes in its record's `size`.
    ALTER TABLE jobs ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE jobs ADD COLUMN steps INTEGER NOT NULL DEFAULT 0;
    UPDATE jobs SET (record, size, steps) = (
        SELECT json_set(record, '$.size',
            json_object('spec', spec, 'env', env, 'lists', lists, 'steps', n)),
            spec + env + lists, n
        FROM (SELECT
            (SELECT coalesce(sum(length(CAST(spec AS BLOB))), 0) FROM specs WHERE job = id) AS spec,
            (SELECT coalesce(sum(length(CAST(environment AS BLOB))), 0)
                FROM environments WHERE job = id) AS env,
            (SELECT coalesce(sum(length(lines)), 0) FROM items WHERE job = id) AS lists,
            (SELECT count(*) FROM steps WHERE job = id) AS n
        )
    ) WHERE json_valid(record);

    -- The totals of each user's jobs that have not ended. The triggers keep them true within every
    -- commit. Only ended jobs are ever deleted.
    CREATE TABLE holdings (
        owner TEXT PRIMARY KEY, jobs INTEGER NOT NULL, steps INTEGER NOT NULL, size INTEGER NOT NULL
    ) WITHOUT ROWID;
    INSERT INTO holdings SELECT owner, count(*), sum(steps), sum(size)
        FROM jobs WHERE ended IS NULL GROUP BY owner;
    CREATE TRIGGER job_added AFTER INSERT ON jobs WHEN NEW.ended IS NULL BEGIN
        INSERT INTO holdings VALUES (NEW.owner, 1, NEW.steps, NEW.size)
        ON CONFLICT (owner) DO UPDATE
        SET jobs = jobs + 1, steps = steps + excluded.steps, size = size + excluded.size;
    END;
    CREATE TRIGGER job_changed AFTER UPDATE OF ended, size ON jobs
    WHEN (NEW.ended IS NULL) != (OLD.ended IS NULL) OR NEW.size != OLD.size BEGIN
        UPDATE holdings SET jobs = jobs - 1, steps = steps - OLD.steps, size = size - OLD.size
        WHERE owner = OLD.owner AND OLD.ended IS NULL;
        INSERT INTO holdings SELECT NEW.owner, 1, NEW.steps, NEW.size WHERE NEW.ended IS NULL
        ON CONFLICT (owner) DO UPDATE
        SET jobs = jobs + 1, steps = steps + excluded.steps, size = size + excluded.size;
    END;

    -- `lines` is compressed with zlib if this is true.
    ALTER TABLE items ADD COLUMN compressed INTEGER NOT NULL DEFAULT FALSE;

    -- Work that is being carried out in slices: that of jobs, and the requests that are open.
    CREATE TABLE work (job INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE requests (number INTEGER PRIMARY KEY, record TEXT NOT NULL);
    -- Format 4 kept only fan-outs, in the cluster's record. Telling a dependent twice is harmless.
    INSERT INTO work SELECT key, '{"fan_out":{"verdict_after":0}}'
        FROM cluster, json_each(cluster.record, '$.untold')
        WHERE key IN (SELECT CAST(job AS TEXT) FROM dependents);
    UPDATE cluster SET record = json_remove(record, '$.untold');

    -- Messages for jobs that are set aside, in the order in which they came.
    CREATE TABLE parked (number INTEGER PRIMARY KEY, job INTEGER NOT NULL, message TEXT NOT NULL);
    CREATE INDEX parked_by_job ON parked (job);

    -- `terms` is null for an attempt that had its job's first options, and that nobody stopped.
    ALTER TABLE attempts ADD COLUMN terms TEXT;
    CREATE INDEX attempts_by_node ON attempts (node, ended) WHERE ended IS NOT NULL;
    """,
    """
    -- Fair share keeps a user's usage apart for each project. The key's columns come first, or the
    -- integrity check of SQLite 3.40 reports NULLs that are not there.
    ALTER TABLE usage RENAME TO old_usage;
    CREATE TABLE usage (
        user TEXT, project TEXT, usage REAL NOT NULL, at REAL NOT NULL, PRIMARY KEY (user, project)
    ) WITHOUT ROWID;
    INSERT INTO usage SELECT user, '', usage, at FROM old_usage;
    DROP TABLE old_usage;

    ALTER TABLE jobs ADD COLUMN partition TEXT;
    ALTER TABLE jobs ADD COLUMN project TEXT;

    CREATE TABLE reservations (name TEXT PRIMARY KEY, record TEXT NOT NULL);

    -- The charges, which are never purged. `accounting.py` says why there are three sets of them.
    CREATE TABLE payers (
        id INTEGER PRIMARY KEY, user TEXT NOT NULL, project TEXT NOT NULL, partition TEXT NOT NULL,
        UNIQUE (user, project, partition)
    );
    CREATE TABLE node_charges (
        payer INTEGER, day INTEGER, node TEXT, attempts INTEGER NOT NULL, cpu_seconds REAL NOT NULL,
        cpu_time REAL NOT NULL, gpu_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL,
        PRIMARY KEY (payer, day, node)
    ) WITHOUT ROWID;
    CREATE TABLE daily_charges (
        payer INTEGER, day INTEGER, attempts INTEGER NOT NULL, cpu_seconds REAL NOT NULL,
        cpu_time REAL NOT NULL, gpu_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL,
        PRIMARY KEY (payer, day)
    ) WITHOUT ROWID;
    CREATE TABLE node_totals (
        partition TEXT, node TEXT, day INTEGER,
        attempts INTEGER NOT NULL, cpu_seconds REAL NOT NULL,
        cpu_time REAL NOT NULL, gpu_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL,
        PRIMARY KEY (partition, node, day)
    ) WITHOUT ROWID;
    CREATE TABLE spending (
        project TEXT, month TEXT, cpu_seconds REAL NOT NULL, gpu_seconds REAL NOT NULL,
        PRIMARY KEY (project, month)
    ) WITHOUT ROWID;
    CREATE TABLE offered (
        day INTEGER PRIMARY KEY,
        cpu_seconds REAL NOT NULL, cpu_seconds_down REAL NOT NULL, gpu_seconds REAL NOT NULL
    );
    """
    + FIRST_CHARGES,
]


def migrate(db: sqlite3.Connection) -> None:
    """Brings `db` to the latest format. Each migration is applied wholly or not at all."""
    (found,) = db.execute("PRAGMA user_version").fetchone()
    for version, script in enumerate(MIGRATIONS[found:], start=found + 1):
        db.executescript(
            f"BEGIN; {script}; PRAGMA user_version = {version}; "
            f"PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
        )
