-- All of this is synthetic.

-- The three columns are equal, and the planner takes them to be independent.
CREATE TABLE link AS SELECT g AS id, g % 50 AS a, g % 50 AS b, g % 50 AS c FROM generate_series(1, 60000) g ORDER BY 2;
CREATE TABLE note AS TABLE link;
CREATE INDEX ON link (a, b, c);
CREATE INDEX ON note (a, b, c);

-- The late batches have the late ids, and the planner takes them to be spread evenly.
CREATE TABLE entry AS SELECT g AS id, g / 50 AS batch, repeat('x', 20) AS pad FROM generate_series(1, 500000) g;
ALTER TABLE entry ADD PRIMARY KEY (id);
CREATE INDEX ON entry (batch);

-- A generic plan cannot use the partial index.
CREATE TABLE job AS SELECT g AS id, CASE g % 5000 WHEN 0 THEN 'queued' ELSE 'done' END AS state, repeat('x', 40) AS pad
FROM generate_series(1, 300000) g;
CREATE INDEX ON job (id) WHERE state = 'queued';

-- A subquery that seldom runs is costed for every row, which switches JIT on.
CREATE TABLE doc AS SELECT g AS id, g % 100 AS owner, g % 1000 <> 0 AS shared FROM generate_series(1, 5000) g;
CREATE TABLE acl AS SELECT g % 5000 AS doc, g % 77 AS who FROM generate_series(1, 20000) g;

CREATE ROLE one;
CREATE ROLE other;
GRANT SELECT ON entry TO one, other;

-- Gives the microseconds for one run of a cached join, as one role or as two in turn.
CREATE FUNCTION run_us(changes_role bool) RETURNS float8 LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE started timestamptz := clock_timestamp(); wanted int := 7; counted int8;
BEGIN
    FOR i IN 1..1000 LOOP
        IF changes_role THEN
            PERFORM set_config('role', CASE i % 2 WHEN 0 THEN 'one' ELSE 'other' END, true);
        END IF;
        SELECT count(next.pad) INTO counted FROM entry JOIN entry next ON next.id = entry.id + 1
        WHERE entry.batch = wanted AND entry.id % 3 = 0;
    END LOOP;
    RETURN extract(epoch FROM clock_timestamp() - started) * 1000;
END $$;
