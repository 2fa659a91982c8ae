-- A synthetic online marketplace, from a fixed seed. `bench.scale` 1 is 600,000 orders over two years.
-- Popularity is skewed everywhere, and the comments name what depends on what.
CREATE SCHEMA market;
SET search_path = market;
SELECT setseed(0.42);

CREATE FUNCTION scaled(at_scale_1 int) RETURNS int STABLE
RETURN greatest(10, at_scale_1 * current_setting('bench.scale')::float8)::int;
-- From 1 to n. At a skew of 3, the first hundredth gets a fifth of the picks.
CREATE FUNCTION pick(n int, skew float8) RETURNS int VOLATILE
RETURN 1 + floor(n * power(random(), skew))::int;
-- Scatters ranks over the ids, so that the popular rows are not neighbours.
CREATE FUNCTION scatter(rank int, n int) RETURNS int IMMUTABLE
RETURN 1 + (rank * 15485863::int8 % n)::int;

CREATE TABLE countries AS
SELECT id, 'country ' || id AS name, (ARRAY['north', 'south', 'east', 'west', 'islands'])[1 + id / 9] AS region
FROM generate_series(1, 40) id;

-- The first cities are the large ones, and lie in the first countries.
CREATE TABLE cities AS
SELECT id, 'city ' || id AS name, pick(least(40, 3 + id / 20), 2) AS country_id, 9000000 / id AS population
FROM generate_series(1, 2000) id;

-- Businesses and subscribers are mostly in large cities.
CREATE TABLE customers AS
SELECT id, md5(id::text) || '@example.com' AS email, city_id,
       CASE WHEN random() < CASE WHEN city_id <= 20 THEN 0.25 ELSE 0.02 END THEN 'business' ELSE 'private' END AS kind,
       random() < CASE WHEN city_id <= 100 THEN 0.3 ELSE 0.05 END AS is_subscriber,
       date '2020-01-01' + (1095.0 * id / scaled(200000))::int AS joined_on
FROM (SELECT id, pick(2000, 3) AS city_id FROM generate_series(1, scaled(200000)) id) drawn;

-- The large sellers are the verified ones.
CREATE TABLE sellers AS
SELECT id, 'seller ' || id AS name, pick(2000, 4) AS city_id,
       random() < CASE WHEN id <= scaled(500) THEN 0.95 ELSE 0.15 END AS is_verified
FROM generate_series(1, scaled(10000)) id;

CREATE TABLE categories AS
SELECT id, 'category ' || id AS name,
       (ARRAY['fashion', 'electronics', 'home', 'books', 'toys', 'sport', 'garden', 'beauty', 'food', 'tools'])[1 + (id - 1) / 30] AS department
FROM generate_series(1, 300) id;

CREATE TABLE brands AS
SELECT id, 'brand ' || id AS name, pick(300, 2) AS main_category_id, random() < 0.08 AS is_premium
FROM generate_series(1, 3000) id;

-- A brand keeps to its category, and both set the price.
CREATE TABLE products AS
SELECT drawn.id, 'product ' || md5(drawn.id::text) AS title, brand_id, pick(scaled(10000), 3) AS seller_id,
       CASE WHEN random() < 0.85 THEN main_category_id ELSE pick(300, 1) END AS category_id,
       ((500 + 6000 * power(random(), 2)) * CASE WHEN is_premium THEN 6 ELSE 1 END
           * CASE WHEN main_category_id BETWEEN 31 AND 60 THEN 5 ELSE 1 END)::int AS price_cents
FROM (SELECT id, pick(3000, 2.5) AS brand_id FROM generate_series(1, scaled(100000)) id) drawn
JOIN brands ON brands.id = brand_id ORDER BY drawn.id;

CREATE TABLE campaigns AS
SELECT id, 'campaign ' || id AS name, (ARRAY['email', 'search', 'social', 'partner'])[pick(4, 2)] AS medium
FROM generate_series(1, 105) id;

-- Ids follow the date. A campaign lasts a week, the app gains ground, and only recent orders are open.
CREATE TABLE orders AS
SELECT id, scatter(pick(scaled(200000), 2), scaled(200000)) AS customer_id, date '2023-01-01' + day AS placed_on,
       CASE WHEN day > 715 AND random() < 0.7 THEN 'open' WHEN random() < 0.03 THEN 'cancelled' ELSE 'delivered' END AS status,
       CASE WHEN random() < 0.1 + day / 1000.0 THEN 'app' ELSE 'web' END AS channel,
       CASE WHEN random() < 0.2 THEN 1 + day / 7 END AS campaign_id
FROM (SELECT id, (730 * power(id::float8 / scaled(600000), 0.8))::int AS day FROM generate_series(1, scaled(600000)) id) dated;

-- Businesses order more lines, and more of each.
CREATE TABLE order_items AS
SELECT (row_number() OVER (ORDER BY order_id, line))::int AS id, order_id, product_id, quantity, quantity * price_cents AS amount_cents
FROM (SELECT order_id, line, scatter(pick(scaled(100000), 3), scaled(100000)) AS product_id,
             pick(CASE kind WHEN 'business' THEN 20 ELSE 2 END, 3) AS quantity
      FROM (SELECT orders.id AS order_id, kind, pick(CASE kind WHEN 'business' THEN 12 ELSE 4 END, 2) AS lines
            FROM orders JOIN customers ON customers.id = customer_id ORDER BY 1) sized,
           generate_series(1, lines) line) drawn
JOIN products ON products.id = product_id ORDER BY 1;

CREATE TEMP TABLE destinations AS
SELECT orders.id AS order_id, status, placed_on, kind, country_id
FROM orders JOIN customers ON customers.id = customer_id JOIN cities ON cities.id = city_id ORDER BY 1;

-- Each country has its favourite method, and invoices are for businesses.
CREATE TABLE payments AS
SELECT order_id,
       CASE WHEN kind = 'business' AND random() < 0.7 THEN 'invoice'
            ELSE (ARRAY['card', 'wallet', 'transfer'])[CASE WHEN random() < 0.75 THEN 1 + country_id % 3 ELSE pick(3, 2) END] END AS method,
       CASE WHEN status = 'cancelled' AND random() < 0.6 THEN 'failed' WHEN random() < 0.004 THEN 'disputed' ELSE 'settled' END AS state,
       md5('payment' || order_id) AS reference
FROM destinations;

CREATE TABLE carriers AS SELECT id, 'carrier ' || id AS name, id <= 3 AS is_express FROM generate_series(1, 12) id;

-- A country has its main carrier. Far countries and December are late.
CREATE TABLE shipments AS
SELECT order_id, CASE WHEN random() < 0.8 THEN 1 + country_id % 12 ELSE pick(12, 2) END AS carrier_id,
       placed_on + pick(3, 2) AS shipped_on,
       CASE WHEN random() < 0.03 + country_id / 120.0 + CASE extract(month FROM placed_on) WHEN 12 THEN 0.2 ELSE 0 END
            THEN pick(14, 2) ELSE 0 END AS days_late
FROM destinations WHERE status = 'delivered';

CREATE TEMP TABLE received AS
SELECT order_items.id AS item_id, order_id, product_id, category_id, days_late, shipped_on
FROM order_items JOIN shipments USING (order_id) JOIN products ON products.id = product_id ORDER BY 1;

-- Fashion comes back for its size, and late parcels for being late.
CREATE TABLE returns AS
SELECT item_id, shipped_on + 3 + pick(25, 2) AS returned_on,
       CASE WHEN days_late > 3 THEN 'late' WHEN category_id <= 30 AND random() < 0.8 THEN 'size'
            WHEN random() < 0.4 THEN 'damaged' ELSE 'unwanted' END AS reason
FROM received WHERE random() < 0.02 + CASE WHEN category_id <= 30 THEN 0.15 ELSE 0 END + days_late / 50.0;

-- Late parcels get more reviews, and worse ones.
CREATE TABLE reviews AS
SELECT item_id, product_id, customer_id, shipped_on + 2 + pick(30, 2) AS written_on,
       CASE WHEN days_late > 2 THEN pick(4, 2) ELSE 6 - pick(5, 3) END AS stars, repeat(md5(item_id::text), pick(5, 2)) AS body
FROM (SELECT * FROM received WHERE random() < 0.18 + days_late / 30.0) reviewed JOIN orders ON orders.id = order_id ORDER BY 1;

-- Each primary key, each foreign key, and the orders' date.
ALTER TABLE countries ADD PRIMARY KEY (id);
ALTER TABLE cities ADD PRIMARY KEY (id);
ALTER TABLE customers ADD PRIMARY KEY (id);
ALTER TABLE sellers ADD PRIMARY KEY (id);
ALTER TABLE categories ADD PRIMARY KEY (id);
ALTER TABLE brands ADD PRIMARY KEY (id);
ALTER TABLE products ADD PRIMARY KEY (id);
ALTER TABLE campaigns ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE order_items ADD PRIMARY KEY (id);
ALTER TABLE payments ADD PRIMARY KEY (order_id);
ALTER TABLE carriers ADD PRIMARY KEY (id);
ALTER TABLE shipments ADD PRIMARY KEY (order_id);
ALTER TABLE returns ADD PRIMARY KEY (item_id);
ALTER TABLE reviews ADD PRIMARY KEY (item_id);
CREATE INDEX ON cities (country_id);
CREATE INDEX ON customers (city_id);
CREATE INDEX ON sellers (city_id);
CREATE INDEX ON products (brand_id);
CREATE INDEX ON products (seller_id);
CREATE INDEX ON products (category_id);
CREATE INDEX ON orders (customer_id);
CREATE INDEX ON orders (campaign_id);
CREATE INDEX ON orders (placed_on);
CREATE INDEX ON order_items (order_id);
CREATE INDEX ON order_items (product_id);
CREATE INDEX ON shipments (carrier_id);
CREATE INDEX ON reviews (product_id);
CREATE INDEX ON reviews (customer_id);
