-- Synthetic tables for scans and joins whose rows the planner estimates exactly, so that only the prices can be wrong.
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

-- Wide tables with numerics, text and nulls. The seven rows of a parcel lie side by side.
DO $$
DECLARE size int;
BEGIN
    FOREACH size IN ARRAY ARRAY[45000, 2000000] LOOP
        EXECUTE format($sql$
            CREATE TABLE wide_%1$s AS
            SELECT 1 + n / 7 * 7919::int8 %% (%1$s / 7) AS parcel, nullif(n %% 41, 0) AS depot, 1 + floor(random() * 45000)::int8 AS item,
                   round(random()::numeric * 90, 3) AS weight, timestamp '2020-01-01' + n * interval '1 s' AS scanned_at,
                   CASE WHEN n %% 3 > 0 THEN md5(n::text) END AS label, round(random()::numeric * 500, 2) AS postage,
                   n %% 2 = 0 AS is_signed, left(repeat('note ', 20), n %% 83) AS remark, nullif(n %% 5, 0) AS attempts,
                   round(random()::numeric * 9000, 2) AS insured, n %% 97 AS amount
            FROM generate_series(0, %1$s - 1) n;
            CREATE INDEX ON wide_%1$s (parcel)
        $sql$, size);
    END LOOP;
END $$;

-- A history of cached reads is taken from a table of this name.
CREATE VIEW orders AS TABLE items_500000;
