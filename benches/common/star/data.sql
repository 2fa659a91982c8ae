-- This is the synthetic warehouse of a mobile operator, drawn from a fixed seed.
-- At `bench.scale` 1 it has about 1,500,000 calls, 600,000 invoices, 300,000 orders and 150,000 tickets, all from 2024.
-- Popularity is skewed everywhere, and the comments name what depends on what.
CREATE SCHEMA star;
SET search_path = star;
SELECT setseed(0.17);
-- These speed up the load, and end with its transaction.
SET LOCAL jit = off;
SET LOCAL work_mem = '256MB';
SET LOCAL maintenance_work_mem = '256MB';

CREATE FUNCTION scaled(at_scale_1 int) RETURNS int STABLE
RETURN greatest(10, at_scale_1 * current_setting('bench.scale')::float8)::int;
-- This picks from 1 to n. At a skew of 2, the first hundredth gets a tenth of the picks.
CREATE FUNCTION pick(n int, skew float8) RETURNS int VOLATILE
RETURN 1 + floor(n * power(random(), skew))::int;
-- This scatters ranks over the ids, so that the popular rows are not neighbours.
CREATE FUNCTION scatter(rank int, n int) RETURNS int IMMUTABLE
RETURN 1 + (rank * 15485863::int8 % n)::int;

CREATE TABLE calendar AS
SELECT day, date_trunc('month', day::timestamp)::date AS month, extract(quarter FROM day)::int AS quarter,
       1 + n / 7 AS week, extract(isodow FROM day) > 5 AS is_weekend,
       day IN ('2024-01-01', '2024-04-01', '2024-05-01', '2024-08-15', '2024-12-25', '2024-12-26') AS is_holiday
FROM (SELECT n, date '2024-01-01' + n AS day FROM generate_series(0, 365) n) days;

-- The first regions are the populous ones.
CREATE TABLE regions AS
SELECT id, 'region ' || id AS name, (ARRAY['capital', 'coast', 'plains', 'highlands'])[1 + (id - 1) / 6] AS territory
FROM generate_series(1, 24) id;

-- Each region has 500 radio sites. The region sets the terrain and the vendor, and the terrain sets the technology.
CREATE TABLE sites AS
SELECT id, 'site ' || id AS name, region_id, terrain,
       CASE WHEN random() < CASE terrain WHEN 'urban' THEN 0.7 ELSE 0.05 END THEN '5g'
            WHEN terrain = 'rural' AND random() < 0.3 THEN '3g' ELSE '4g' END AS technology,
       'vendor ' || CASE WHEN random() < 0.9 THEN 1 + region_id / 7 ELSE pick(4, 1) END AS vendor
FROM (SELECT id, 1 + (id - 1) / 500 AS region_id,
             CASE WHEN random() < 0.85 - id / 15000.0 THEN 'urban' WHEN random() < 0.4 THEN 'suburban' ELSE 'rural' END AS terrain
      FROM generate_series(1, 12000) id) drawn;

-- The first destination is the home country. Far zones cost more.
CREATE TABLE destinations AS
SELECT id, 'country ' || id AS name,
       CASE WHEN id = 1 THEN 'home' WHEN id <= 25 THEN 'near' WHEN id <= 190 THEN 'far' ELSE 'satellite' END AS zone,
       CASE WHEN id = 1 THEN 3 WHEN id <= 25 THEN 10 + id WHEN id <= 190 THEN 40 + id / 2 ELSE 600 END AS cents_per_minute
FROM generate_series(1, 200) id;

-- The family sets the fee, and the last plans of each family are no longer sold.
CREATE TABLE plans AS
SELECT id, 'plan ' || id AS name, (ARRAY['prepaid', 'basic', 'unlimited', 'corporate'])[1 + (id - 1) / 12] AS family,
       (id - 1) / 12 * 1500 + (id - 1) % 12 * 100 AS fee_cents, (id - 1) % 12 >= 7 AS is_retired
FROM generate_series(1, 48) id;

-- The first handsets are the new ones. The maker sets the tier, and the tier sets the price and 5G.
CREATE TABLE handsets AS
SELECT id, 'model ' || id AS name, 'maker ' || maker AS maker, tier, 2023 - id / 200 AS released_in,
       id < CASE tier WHEN 'flagship' THEN 900 WHEN 'middle' THEN 400 ELSE 60 END AS has_5g,
       CASE tier WHEN 'flagship' THEN 80000 WHEN 'middle' THEN 30000 ELSE 8000 END + 100 * pick(200, 2) AS price_cents
FROM (SELECT id, maker, CASE WHEN random() < CASE WHEN maker <= 2 THEN 0.7 ELSE 0.05 END THEN 'flagship'
                             WHEN maker <= 10 THEN 'middle' ELSE 'entry' END AS tier
      FROM (SELECT id, pick(25, 2) AS maker FROM generate_series(1, 1500) id) made) drawn;

-- Each region has 25 stores, and the remote regions rely on franchises.
CREATE TABLE stores AS
SELECT id, 'store ' || id AS name, 1 + (id - 1) / 25 AS region_id,
       CASE WHEN random() < 0.1 + id / 800.0 THEN 'franchise' WHEN random() < 0.25 THEN 'kiosk' ELSE 'owned' END AS format
FROM generate_series(1, 600) id;

-- Ids follow the date. Businesses are mostly in the capital, and a poor credit band goes with prepaying.
CREATE TABLE accounts AS
SELECT id, 'account ' || md5(id::text) AS name, region_id, segment,
       CASE WHEN segment = 'prepaid' THEN 6 - pick(5, 2.5) ELSE pick(5, 2.5) END AS credit_band,
       segment <> 'prepaid' AND random() < 0.7 AS has_autopay,
       date '2016-01-01' + (2800.0 * id / (SELECT scaled(100000)))::int AS opened_on
FROM (SELECT id, region_id, CASE WHEN random() < CASE WHEN region_id <= 3 THEN 0.14 ELSE 0.03 END THEN 'business'
                                 WHEN random() < 0.43 + region_id / 80.0 THEN 'prepaid' ELSE 'contract' END AS segment
      FROM (SELECT id, pick(24, 2) AS region_id FROM generate_series(1, scaled(100000)) id) placed) drawn;

-- Every account has a line, and a few have hundreds. The segment sets the plan, the handset's age and the churn.
CREATE TABLE lines AS
SELECT id, account_id, '07' || lpad((id * 7919::int8 % 1000000000)::text, 9, '0') AS number,
       CASE segment WHEN 'prepaid' THEN 0 WHEN 'business' THEN 36 ELSE 12 * pick(2, 1.5) END + pick(12, 2.5) AS plan_id,
       pick(1500, CASE segment WHEN 'prepaid' THEN 1.3 ELSE 4 END) AS handset_id,
       (region_id - 1) * 500 + pick(500, 2) AS home_site_id,
       opened_on + pick(date '2023-12-31' - opened_on, 3) AS activated_on,
       CASE WHEN random() < CASE segment WHEN 'prepaid' THEN 0.12 ELSE 0.04 END THEN date '2025-01-01' - pick(270, 1.5) END AS closed_on
FROM (SELECT drawn.*, segment, region_id, opened_on
      FROM (SELECT id, CASE WHEN id <= n THEN id ELSE scatter(pick(n, 2), n) END AS account_id
            FROM scaled(100000) n, generate_series(1, scaled(200000)) id) drawn
      JOIN accounts ON accounts.id = account_id ORDER BY drawn.id) owned;

-- Calls arrive in time order, mostly at the line's home site. Corporate lines call abroad more.
-- Old technology drops more calls, and so did one region during a week in June. The destination sets the charge.
CREATE TABLE calls AS
SELECT placed.id, started_at, started_at::date AS day, line_id, site_id, destination_id,
       CASE WHEN destination_id = 1 AND random() < 0.4
            THEN CASE WHEN random() < 0.6 THEN greatest(1, line_id + (ARRAY[-1, 1, -2, -3])[pick(4, 2)])
                      ELSE pick((SELECT scaled(200000)), 1) END END AS peer_line_id,
       seconds, CASE WHEN destination_id = 1 AND plan_id > 24 THEN 0 ELSE (seconds + 59) / 60 * cents_per_minute END AS charge_cents,
       CASE WHEN random() < CASE WHEN region_id = 5 AND started_at >= '2024-06-10' AND started_at < '2024-06-17' THEN 0.4
                                 WHEN technology = '3g' THEN 0.12 WHEN technology = '4g' THEN 0.025 ELSE 0.008 END
            THEN 'dropped' WHEN seconds < 20 AND random() < 0.5 THEN 'voicemail' ELSE 'completed' END AS outcome,
       CASE technology WHEN '3g' THEN -100 WHEN '4g' THEN -80 ELSE -70 END - pick(30, 2) AS signal_dbm,
       lpad(to_hex(placed.id * 2654435761), 24, '0') AS record_key
FROM (SELECT id, started_at, line_id, plan_id, pick(1800, 4) AS seconds,
             CASE WHEN random() < 0.65 THEN home_site_id
                  WHEN random() < 0.75 THEN (home_site_id - 1) / 500 * 500 + pick(500, 2) ELSE pick(12000, 2) END AS site_id,
             CASE WHEN random() < CASE WHEN plan_id > 36 THEN 0.3 ELSE 0.05 END THEN 1 + pick(199, 4) ELSE 1 END AS destination_id
      FROM (SELECT drawn.*, plan_id, home_site_id
            FROM (SELECT id, scatter(pick(line_count, 2), line_count) AS line_id,
                         timestamp '2024-01-01' + floor(31618000 * power(id::float8 / n, 0.9) + 3600 * random()) * interval '1 second' AS started_at
                  FROM scaled(1530000) n, scaled(200000) line_count, generate_series(1, scaled(1530000)) id) drawn
            JOIN lines ON lines.id = line_id WHERE closed_on IS NULL OR started_at < closed_on ORDER BY drawn.id) live) placed
JOIN sites ON sites.id = site_id JOIN destinations ON destinations.id = destination_id ORDER BY placed.id;

-- Accounts that do not prepay are billed monthly, on their own day, for their lines' fees.
-- A poor credit band without autopay pays late or never, and only December's invoices are still open.
CREATE TABLE invoices AS
SELECT id, account_id, issued_on, fee_cents, extra_cents, fee_cents + extra_cents AS total_cents, status,
       CASE WHEN status = 'paid' THEN issued_on + CASE WHEN has_autopay THEN 3 ELSE pick(15 * credit_band, 1.5) END END AS paid_on,
       CASE WHEN has_autopay THEN 'debit' WHEN segment = 'business' THEN 'transfer'
            WHEN random() < 0.8 THEN 'card' ELSE 'cash' END AS method,
       md5('invoice' || id) AS reference
FROM (SELECT *, (pick(6000, 6) - 1) * CASE segment WHEN 'business' THEN 5 ELSE 1 END AS extra_cents,
             CASE WHEN issued_on >= '2024-12-01' AND random() < 0.6 THEN 'open'
                  WHEN random() < credit_band * CASE WHEN has_autopay THEN 0.002 ELSE 0.025 END THEN 'overdue'
                  WHEN random() < 0.005 THEN 'disputed' ELSE 'paid' END AS status
      FROM (SELECT (row_number() OVER (ORDER BY issued_on, account_id))::int AS id, *
            FROM (SELECT accounts.id AS account_id, segment, credit_band, has_autopay, fee_cents,
                         make_date(2024, month, 1 + accounts.id % 28) AS issued_on
                  FROM accounts
                  JOIN (SELECT account_id, sum(fee_cents)::int AS fee_cents
                        FROM lines JOIN plans ON plans.id = plan_id GROUP BY 1) fees ON account_id = accounts.id
                  CROSS JOIN generate_series(1, 12) month WHERE segment <> 'prepaid') billed ORDER BY 1) numbered) drawn;

-- Ids follow the date, and online sales gain ground. Store orders stay in the line's region.
-- Prepaid lines seldom buy handsets, the handset sets the amount, and only recent orders are pending.
CREATE TABLE orders AS
SELECT placed.id, ordered_on, line_id, kind, channel,
       CASE WHEN channel = 'store' THEN (home_site_id - 1) / 500 * 25 + pick(25, 2) END AS store_id, handset_id,
       CASE WHEN kind = 'plan change' THEN (plan_id - 1) / 12 * 12 + pick(7, 2) END AS new_plan_id,
       CASE kind WHEN 'handset' THEN price_cents WHEN 'plan change' THEN 0 WHEN 'sim swap' THEN 500 ELSE 500 * pick(12, 2) END AS amount_cents,
       CASE WHEN ordered_on > '2024-12-20' AND random() < 0.6 THEN 'pending' WHEN random() < 0.03 THEN 'cancelled'
            WHEN kind = 'handset' AND random() < CASE channel WHEN 'store' THEN 0.02 ELSE 0.09 END THEN 'returned' ELSE 'fulfilled' END AS status,
       md5('order' || placed.id) AS reference
FROM (SELECT *, CASE WHEN kind = 'handset' THEN pick(600, CASE WHEN plan_id <= 12 THEN 1.2 ELSE 3 END) END AS handset_id
      FROM (SELECT *, CASE WHEN random() < CASE WHEN plan_id <= 12 THEN 0.1 ELSE 0.45 END THEN 'handset'
                           ELSE (ARRAY['add-on', 'plan change', 'accessory', 'sim swap'])[pick(4, 1.7)] END AS kind,
                   CASE WHEN random() < 0.25 + (ordered_on - date '2024-01-01') / 1200::float8 THEN 'online'
                        WHEN random() < CASE WHEN plan_id > 36 THEN 0.7 ELSE 0.1 END THEN 'phone' ELSE 'store' END AS channel
            FROM (SELECT drawn.*, plan_id, home_site_id
                  FROM (SELECT id, scatter(pick(line_count, 1.4), line_count) AS line_id,
                               date '2024-01-01' + (365 * power(id::float8 / n, 0.85))::int AS ordered_on
                        FROM scaled(306000) n, scaled(200000) line_count, generate_series(1, scaled(306000)) id) drawn
                  JOIN lines ON lines.id = line_id WHERE closed_on IS NULL OR ordered_on < closed_on ORDER BY drawn.id) live) sold) placed
LEFT JOIN handsets ON handsets.id = handset_id ORDER BY placed.id;

-- Tickets follow dropped calls, troubled orders and troubled invoices, and the rest are general questions.
-- The topic sets the time to resolve, and a long wait lowers the rating.
CREATE TABLE tickets AS
SELECT id, opened_on, line_id, topic, site_id, order_id, invoice_id,
       CASE WHEN opened_on + days <= '2024-12-31' THEN opened_on + days END AS resolved_on,
       CASE WHEN random() < CASE topic WHEN 'coverage' THEN 0.15 ELSE 0.02 END THEN 'urgent' ELSE 'normal' END AS priority,
       CASE WHEN random() < 0.4 THEN CASE WHEN days > 7 THEN pick(5, 2.5) ELSE 6 - pick(5, 2.5) END END AS rating,
       repeat(md5('ticket' || id), pick(8, 2)) AS note
FROM (SELECT *, pick(CASE topic WHEN 'coverage' THEN 40 WHEN 'general' THEN 3 ELSE 15 END, 2) - 1 AS days
      FROM (SELECT (row_number() OVER (ORDER BY opened_on, line_id, topic, site_id, order_id, invoice_id))::int AS id, *
            FROM (SELECT day + id % 3 AS opened_on, line_id, 'coverage' AS topic, site_id, NULL::int AS order_id, NULL::int AS invoice_id
                  FROM calls WHERE outcome = 'dropped' AND id % 10 < 8
                  UNION ALL
                  SELECT ordered_on + id % 9, line_id, 'delivery', NULL, id, NULL
                  FROM orders WHERE status IN ('returned', 'cancelled') AND id % 4 > 0 OR id % 17 = 0
                  UNION ALL
                  SELECT issued_on + id % 13, account_id, 'billing', NULL, NULL, id
                  FROM invoices WHERE status = 'disputed' OR extra_cents > 4000 AND id % 2 = 0
                  UNION ALL
                  SELECT date '2023-12-31' + pick(366, 1), scatter(pick(line_count, 1.6), line_count), 'general', NULL, NULL, NULL
                  FROM scaled(200000) line_count, generate_series(1, scaled(62000))) raised
            WHERE opened_on <= '2024-12-31' ORDER BY 1) numbered) drawn;

-- The indexes cover each primary key, the selective foreign keys and the facts' dates.
ALTER TABLE calendar ADD PRIMARY KEY (day);
ALTER TABLE regions ADD PRIMARY KEY (id);
ALTER TABLE sites ADD PRIMARY KEY (id);
ALTER TABLE destinations ADD PRIMARY KEY (id);
ALTER TABLE plans ADD PRIMARY KEY (id);
ALTER TABLE handsets ADD PRIMARY KEY (id);
ALTER TABLE stores ADD PRIMARY KEY (id);
ALTER TABLE accounts ADD PRIMARY KEY (id);
ALTER TABLE lines ADD PRIMARY KEY (id);
ALTER TABLE calls ADD PRIMARY KEY (id);
ALTER TABLE invoices ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE tickets ADD PRIMARY KEY (id);
CREATE INDEX ON sites (region_id);
CREATE INDEX ON accounts (region_id);
CREATE INDEX ON lines (account_id);
CREATE INDEX ON lines (plan_id);
CREATE INDEX ON lines (handset_id);
CREATE INDEX ON lines (home_site_id);
CREATE INDEX ON calls (day);
CREATE INDEX ON calls (line_id);
CREATE INDEX ON calls (site_id);
CREATE INDEX ON calls (destination_id);
CREATE INDEX ON calls (peer_line_id);
CREATE INDEX ON invoices (issued_on);
CREATE INDEX ON invoices (account_id);
CREATE INDEX ON orders (ordered_on);
CREATE INDEX ON orders (line_id);
CREATE INDEX ON orders (store_id);
CREATE INDEX ON orders (handset_id);
CREATE INDEX ON tickets (opened_on);
CREATE INDEX ON tickets (line_id);
CREATE INDEX ON tickets (site_id);
CREATE INDEX ON tickets (order_id);
CREATE INDEX ON tickets (invoice_id);
