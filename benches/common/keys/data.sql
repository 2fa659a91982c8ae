-- Synthetic tables for joins whose rows the planner estimates exactly, so that only the prices can be wrong.
-- Their sizes, widths and key types are not the ones that the prices are fitted on.
CREATE SCHEMA keys;
SET search_path = keys;
SELECT setseed(0.7);

DO $$
DECLARE size int;
BEGIN
    FOREACH size IN ARRAY ARRAY[2500, 45000, 500000, 2000000] LOOP
        EXECUTE format($sql$
            CREATE TABLE items_%1$s AS
            SELECT n::int8 AS as_bigint, timestamp '2020-01-01' + n * interval '1 minute' AS as_timestamp,
                   ('item ' || n) COLLATE "C" AS as_text, n %% 97 AS amount
            FROM generate_series(1, %1$s) n ORDER BY random();
            CREATE UNIQUE INDEX ON items_%1$s (as_bigint);
            CREATE UNIQUE INDEX ON items_%1$s (as_timestamp);
            CREATE UNIQUE INDEX ON items_%1$s (as_text);
            CREATE TABLE picks_%1$s AS
            SELECT n::int8 AS as_bigint, timestamp '2020-01-01' + n * interval '1 minute' AS as_timestamp,
                   ('item ' || n) COLLATE "C" AS as_text
            FROM (SELECT 1 + floor(random() * %1$s)::int AS n FROM generate_series(1, 200000)) drawn
        $sql$, size);
    END LOOP;
END $$;

-- A history of cached reads is taken from a table of this name.
CREATE VIEW orders AS TABLE items_500000;
