-- This is the synthetic warehouse of a road freight carrier, drawn from a fixed seed.
-- At `bench.scale` 1 it has 500,000 orders from 2023 and 2024, and about 1,400,000 each of their pieces, legs and charges.
-- The facts are wide, and a document's lines lie side by side while its number says nothing of where they lie.
-- Popularity is skewed everywhere, and the comments name what depends on what.
CREATE SCHEMA warehouse;
SET search_path = warehouse;
SELECT setseed(0.41);
-- These speed up the load, and end with its transaction.
SET LOCAL jit = off;
SET LOCAL work_mem = '256MB';
SET LOCAL maintenance_work_mem = '256MB';

CREATE FUNCTION scaled(at_scale_1 int) RETURNS int STABLE
RETURN greatest(10, at_scale_1 * current_setting('bench.scale')::float8)::int;
-- This picks from 1 to n. At a skew of 2, the first hundredth gets a tenth of the picks.
CREATE FUNCTION pick(n int, skew float8) RETURNS int VOLATILE
RETURN 1 + floor(n * power(random(), skew))::int;
CREATE FUNCTION chance(percent int) RETURNS bool VOLATILE
RETURN random() * 100 < percent;
-- This scatters ranks over the ids, so that the popular rows are not neighbours.
CREATE FUNCTION scatter(rank int, n int) RETURNS int IMMUTABLE
RETURN 1 + (rank * 15485863::int8 % n)::int;
-- These numbers are the same at every scale, and follow neither time nor popularity.
CREATE FUNCTION account_number(rank int) RETURNS int IMMUTABLE
RETURN (rank * 48271::int8 % 999983)::int;
CREATE FUNCTION document_number(n int8) RETURNS int IMMUTABLE
RETURN (10000000 + n * 15485863 % 89999999)::int;
CREATE FUNCTION hundredths(n int8) RETURNS numeric IMMUTABLE
RETURN n * 0.01;

CREATE TABLE calendar AS
SELECT day, extract(year FROM day)::int AS year, extract(quarter FROM day)::int AS quarter,
       date_trunc('month', day::timestamp)::date AS month, date_trunc('week', day::timestamp)::date AS week,
       extract(isodow FROM day)::int AS weekday, to_char(day, 'MM-DD') BETWEEN '11-15' AND '12-22' AS is_peak,
       to_char(day, 'MM-DD') IN ('01-01', '05-01', '10-03', '12-25', '12-26') AS is_holiday
FROM (SELECT date '2023-01-01' + n AS day FROM generate_series(0, 820) n) days;

-- The first regions are the industrial ones, and the last are abroad.
CREATE TABLE regions AS
SELECT id, 'region ' || id AS name, (ARRAY['central', 'west', 'east', 'south', 'north', 'abroad'])[1 + (id - 1) / 3] AS division
FROM generate_series(1, 18) id;

-- Each region has ten depots, of which the first is its hub. Large depots are the automated ones.
CREATE TABLE depots AS
SELECT id, 'depot ' || id AS name, 1 + (id - 1) / 10 AS region_id,
       CASE WHEN id % 10 = 1 THEN 'hub' WHEN (id - 1) % 10 < 7 THEN 'branch' ELSE 'agent' END AS kind,
       (10 - (id - 1) % 10) * 6 + pick(12, 1) AS docks, (id - 1) % 10 < 3 AND chance(95 - id / 3) AS is_automated
FROM generate_series(1, 180) id;

-- Each depot serves 200 postcodes, of which the first are urban.
CREATE TABLE places AS
SELECT id, lpad((10000 + id * 2)::text, 5, '0') AS postcode, 'town ' || 1 + (id - 1) / 8 AS town, 1 + (id - 1) / 200 AS depot_id,
       CASE WHEN (id - 1) % 200 < 30 THEN 'urban' WHEN (id - 1) % 200 < 110 THEN 'suburban'
            WHEN chance(4 + id / 2000) THEN 'remote' ELSE 'rural' END AS density,
       2 + (id - 1) % 200 / 3 + pick(10, 1) AS km_from_depot
FROM generate_series(1, 36000) id;

CREATE TABLE industries AS
SELECT id, 'industry ' || id AS name,
       (ARRAY['machinery', 'food', 'electronics', 'furniture', 'chemicals', 'pharma'])[1 + (id - 1) / 6] AS sector
FROM generate_series(1, 36) id;

-- Each sector has 150 commodities, and sets their hazard, their need of cold and their value.
CREATE TABLE commodities AS
SELECT id, 'commodity ' || id AS name, (ARRAY['parts', 'groceries', 'devices', 'furnishings', 'compounds', 'medicines'])[kind] AS category,
       CASE WHEN kind = 5 AND chance(70) THEN 1 + pick(7, 2) WHEN kind = 3 AND chance(12) THEN 9 END AS hazard_class,
       kind IN (2, 6) AND chance(55) AS needs_cold, chance(CASE WHEN kind IN (3, 4) THEN 65 ELSE 5 END) AS is_fragile,
       (ARRAY[900, 250, 9000, 700, 400, 15000])[kind] * (4 + pick(12, 2)) / 8 AS cents_per_kg
FROM (SELECT id, 1 + (id - 1) / 150 AS kind FROM generate_series(1, 900) id) sorted;

-- The family sets the promise and the rate.
CREATE TABLE services AS
SELECT id, 'service ' || id AS name, (ARRAY['standard', 'economy', 'express', 'chilled'])[1 + (id - 1) / 6] AS family,
       (ARRAY[3, 5, 1, 2])[1 + (id - 1) / 6] + (id - 1) % 6 / 4 AS promised_days,
       (ARRAY[22, 15, 48, 39])[1 + (id - 1) / 6] + (id - 1) % 6 AS cents_per_kg, id > 12 AND id % 2 = 1 AS is_guaranteed
FROM generate_series(1, 24) id;

CREATE TABLE charge_types AS
SELECT id::int, name, CASE WHEN id = 1 THEN 'freight' WHEN id <= 4 THEN 'surcharge' WHEN id <= 12 THEN 'accessorial' ELSE 'penalty' END AS class,
       id IN (2, 3, 12) AS is_passed_on
FROM unnest(ARRAY['freight', 'fuel', 'toll', 'peak season', 'tail lift', 'timed delivery', 'insurance', 'remote area',
                  'cooling', 'dangerous goods', 'storage', 'customs', 'waiting time', 'reweigh', 'redelivery', 'address change'])
     WITH ORDINALITY named (name, id);

-- The first haulier is the carrier's own fleet, and the small ones are rated worse.
CREATE TABLE hauliers AS
SELECT id, 'haulier ' || id AS name, CASE WHEN id = 1 THEN 'own' WHEN id <= 40 THEN 'contract' ELSE 'spot' END AS terms,
       CASE WHEN id <= 40 THEN 6 - pick(3, 2) ELSE pick(5, 1) END AS rating, 90 + id / 4 + pick(20, 1) AS cents_per_km
FROM generate_series(1, 240) id;

-- Each depot has 20 local vehicles and 10 for the long haul. The own fleet is newer, and only new vans are electric.
CREATE TABLE vehicles AS
SELECT id, upper(left(md5('plate' || id), 8)) AS plate, 1 + (id - 1) / 30 AS depot_id, haulier_id, body, built_in,
       CASE WHEN body = 'van' AND built_in >= 2021 AND chance(60) THEN 'electric' WHEN chance(8) THEN 'gas' ELSE 'diesel' END AS fuel,
       CASE body WHEN 'van' THEN 1400 WHEN 'rigid' THEN 9000 ELSE 24000 END AS payload_kg
FROM (SELECT *, 2023 - pick(CASE WHEN haulier_id = 1 THEN 6 ELSE 15 END, 1.3) AS built_in
      FROM (SELECT id, CASE WHEN chance(65 - id / 100) THEN 1 ELSE 1 + pick(239, 3) END AS haulier_id,
                   CASE WHEN (id - 1) % 30 >= 20 THEN 'trailer' WHEN chance(45) THEN 'van' ELSE 'rigid' END AS body
            FROM generate_series(1, 5400) id) owned) drawn;

-- Each depot has 50 drivers. The first are the long-serving ones, who more often may carry dangerous goods.
CREATE TABLE drivers AS
SELECT id, 'driver ' || left(md5('driver' || id), 12) AS name, 1 + (id - 1) / 50 AS depot_id,
       date '2022-12-31' - pick(200 + (50 - (id - 1) % 50) * 120, 1) AS hired_on,
       CASE WHEN chance(5 + (id - 1) % 50) THEN 'agency' ELSE 'staff' END AS employment, chance(90 - (id - 1) % 50) AS has_hazard_licence
FROM generate_series(1, 9000) id;

-- The oldest accounts ship the most. Size sets the tier, the discount and the terms, and the region leans to a sector.
CREATE TABLE shippers AS
SELECT account_number(rank) AS id, 'shipper ' || rank AS name, 'VAT' || upper(left(md5('shipper' || rank), 11)) AS tax_number, place_id,
       CASE WHEN chance(40) THEN (place_id - 1) / 2000 % 6 * 6 + pick(6, 1.5) ELSE pick(36, 1.4) END AS industry_id,
       CASE WHEN rank <= 40 THEN 'strategic' WHEN rank <= n / 40 THEN 'key' WHEN rank <= n / 4 THEN 'regular' ELSE 'casual' END AS tier,
       CASE WHEN rank <= 40 THEN 20 WHEN rank <= n / 40 THEN 10 ELSE 0 END + pick(8, 2) - 1 AS discount_percent,
       CASE WHEN rank <= 40 THEN 60 WHEN rank <= n / 4 THEN 30 ELSE 14 END AS payment_days,
       (ARRAY['A', 'B', 'C', 'D'])[pick(4, CASE WHEN rank <= n / 40 THEN 5 ELSE 1.5 END)] AS credit_grade,
       CASE WHEN rank > 40 AND chance(15) THEN account_number(pick(rank / 20, 2)) END AS parent_id,
       'manager ' || (place_id - 1) / 2000 * 8 + pick(8, 1.5) AS manager, date '2005-01-01' + (6500.0 * rank / n)::int AS opened_on
FROM (SELECT rank, n, (pick(15, 1.7) - 1) * 2000 + (pick(10, 1.6) - 1) * 200 + pick(200, 2) AS place_id
      FROM scaled(40000) n, generate_series(1, scaled(40000)) rank) placed ORDER BY 1;

-- Homes lie further out than businesses, and have no dock.
CREATE TABLE consignees AS
SELECT id, 'consignee ' || left(md5('consignee' || id), 16) AS name, pick(180, 2) || ' street ' || pick(9000, 1) AS address,
       (pick(18, 1.5) - 1) * 2000 + (pick(10, 1.4) - 1) * 200 + pick(200, CASE kind WHEN 'home' THEN 1 ELSE 2.5 END) AS place_id, kind,
       kind = 'plant' OR kind <> 'home' AND chance(30) AS has_dock,
       CASE WHEN chance(70) THEN '+0' || 100000000 + pick(899999999, 1) END AS phone
FROM (SELECT id, (ARRAY['shop', 'home', 'plant', 'building site', 'clinic'])[pick(5, 1.7)] AS kind
      FROM generate_series(1, scaled(250000)) id) drawn;

-- Orders arrive in time order, and one shipper books about 7% of them. Half go to a shipper's few regular consignees.
-- The sector sets the service and the commodity, the tier sets the channel, and the two ends set the distance.
-- Far, remote and winter deliveries are late more often, and so were those of one region during three weeks of 2024.
CREATE TABLE orders AS
SELECT document_number(n) AS id, booked_at, booked_on, shipper_id, consignee_id, service_id, commodity_id,
       origin_depot_id, destination_depot_id, destination_place_id, channel,
       CASE WHEN is_cancelled THEN 'cancelled' WHEN NOT is_over THEN 'in transit'
            WHEN delay > 2 AND chance(12) THEN 'returned' ELSE 'delivered' END AS status,
       booked_on + promised_days AS promised_on, CASE WHEN is_over THEN booked_on + promised_days + delay END AS delivered_on,
       piece_count, hundredths(piece_count * piece_kg * 100) AS weight_kg, hundredths(piece_count * piece_kg * (3 + pick(5, 1)) / 10 + 1) AS volume_m3,
       distance_km, CASE WHEN chance(CASE WHEN value_cents > 3000 THEN 80 ELSE 15 END)
                         THEN hundredths(piece_count::int8 * piece_kg * value_cents) END AS declared_value,
       hundredths(1500 + piece_count::int8 * piece_kg * rate_cents * (300 + distance_km) / 600) AS quoted_price, discount_percent,
       CASE WHEN destination_depot_id > 150 THEN 'export' WHEN chance(90) THEN 'prepaid' ELSE 'collect' END AS terms,
       CASE WHEN kind = 'home' AND chance(12) THEN hundredths(2000 + pick(90000, 2)) END AS cash_on_delivery,
       NOT has_dock AND piece_kg > 40 AS needs_tail_lift, 'REF-' || upper(to_hex(n * 2654435761)) AS shipper_reference,
       CASE WHEN chance(35) THEN (ARRAY['Call the consignee an hour before arrival', 'Deliver to the rear gate, mornings only',
                                        'Do not stack, and keep upright', 'Narrow access, no trailers',
                                        'Book a slot with the gatehouse and bring safety boots'])[pick(5, 2)] END AS instructions,
       CASE WHEN is_over THEN 'signed ' || to_hex(consignee_id * 40503::int8 + pick(3, 2)) END AS signature,
       CASE WHEN is_over AND chance(20) THEN CASE WHEN delay > 0 THEN pick(5, 2) ELSE 6 - pick(5, 3) END END AS rating
FROM (SELECT *, NOT is_cancelled AND booked_on + promised_days + delay <= '2024-12-31' AS is_over
      FROM (SELECT sold.*, promised_days, services.cents_per_kg AS rate_cents, commodities.cents_per_kg AS value_cents, chance(2) AS is_cancelled,
                   CASE WHEN chance(CASE WHEN destination_depot_id BETWEEN 31 AND 40 AND booked_on BETWEEN '2024-02-05' AND '2024-02-25' THEN 70
                                         ELSE 3 + distance_km / 150 + 15 * (density = 'remote')::int
                                              + 8 * (date_part('month', booked_on) IN (1, 12))::int END)
                        THEN pick(9, 2.5) ELSE 0 END AS delay
            FROM (SELECT *, booked_at::date AS booked_on,
                         CASE WHEN sector IN (1, 5) AND chance(60) THEN 18 WHEN chance(CASE sector WHEN 2 THEN 55 ELSE 10 END) THEN 12
                              WHEN chance(CASE sector WHEN 3 THEN 70 ELSE 20 END) THEN 6 ELSE 0 END + pick(6, 2) AS service_id,
                         CASE WHEN chance(92) THEN sector * 150 + 1 + (shipper_id + pick(150, 4)) % 150 ELSE pick(900, 1) END AS commodity_id,
                         CASE WHEN chance(CASE tier WHEN 'strategic' THEN 97 WHEN 'key' THEN 65 ELSE 4 END) THEN 'edi'
                              WHEN chance(75) THEN 'portal' ELSE 'phone' END AS channel,
                         CASE WHEN chance(1) THEN 12 + pick(48, 2) ELSE pick(CASE kind WHEN 'home' THEN 2 ELSE 7 END, 2.2) END AS piece_count,
                         4 + pick(CASE WHEN kind = 'home' OR sector IN (2, 5) THEN 60 ELSE 600 END, 2) AS piece_kg,
                         20 + abs(origin_depot_id - destination_depot_id) * 7 + km_from_depot AS distance_km
                  FROM (SELECT drawn.*, tier, discount_percent, (industry_id - 1) / 6 AS sector, 1 + (shippers.place_id - 1) / 200 AS origin_depot_id,
                               kind, has_dock, places.id AS destination_place_id, depot_id AS destination_depot_id, density, km_from_depot
                        FROM (SELECT n, booked_at, account_number(rank) AS shipper_id,
                                     scatter(CASE WHEN chance(50) THEN rank * 5 + pick(12, 2) ELSE pick(consignee_count, 1.5) END, consignee_count) AS consignee_id
                              FROM (SELECT n, consignee_count, pick(shipper_count, 4) AS rank,
                                           timestamp '2023-01-02' + (day + (day % 7 = 6)::int) * interval '1 day'
                                                                  + (21600 + pick(46800, 0.8)) * interval '1 second' AS booked_at
                                    FROM (SELECT n, shipper_count, consignee_count, floor(729.9 * power(n::float8 / total, 0.9))::int AS day
                                          FROM scaled(500000) total, scaled(40000) shipper_count, scaled(250000) consignee_count,
                                               generate_series(1, scaled(500000)) n) days) timed) drawn
                        JOIN shippers ON shippers.id = shipper_id JOIN consignees ON consignees.id = consignee_id
                        JOIN places ON places.id = consignees.place_id ORDER BY n) addressed) sold
            JOIN services ON services.id = service_id JOIN commodities ON commodities.id = commodity_id ORDER BY booked_at, n) moved) ended;

-- An order's pieces lie together, and mostly hold its commodity. Weight sets the packaging and the size.
-- Fragile goods are damaged more often, and some shippers declare too little weight.
CREATE TABLE pieces AS
SELECT order_id, piece_no, '00' || order_id || 1000 + piece_no || 100000 + commodity_id AS barcode, received_on, shipper_id, depot_id, commodity_id,
       CASE WHEN kg < 30 THEN 'carton' WHEN hazard_class IS NOT NULL THEN 'drum' WHEN is_fragile THEN 'crate'
            WHEN chance(92) THEN 'pallet' ELSE 'loose' END AS packaging,
       hundredths(kg * 100) AS declared_kg,
       CASE WHEN chance(CASE WHEN depot_id % 10 BETWEEN 1 AND 3 THEN 95 ELSE 40 END)
            THEN hundredths(kg * (96 + pick(CASE WHEN shipper_id % 23 = 0 THEN 60 ELSE 8 END, 1))) END AS measured_kg,
       length_cm, width_cm, height_cm, hundredths(length_cm * width_cm * height_cm / 10000 + 1) AS volume_m3,
       pick(kg, 2) AS units, hundredths(kg::int8 * cents_per_kg) AS goods_value, NOT is_fragile AND chance(75) AS is_stackable,
       hazard_class, CASE WHEN hazard_class IS NOT NULL THEN 'UN' || 1000 + commodity_id * 2 END AS hazard_code,
       CASE WHEN needs_cold THEN hundredths(200 + CASE WHEN chance(3) THEN 600 + pick(900, 2) ELSE pick(600, 1) END) END AS highest_celsius,
       CASE WHEN is_damaged THEN (ARRAY['dented', 'crushed', 'wet', 'missing'])[pick(4, 1.8)] ELSE 'sound' END AS condition,
       CASE WHEN is_damaged THEN (ARRAY['Corner hit by a forklift', 'Load shifted under braking', 'Wrapping torn on arrival',
                                        'Seal broken, contents to be counted'])[pick(4, 1.5)] END AS damage_note,
       name || (ARRAY[', new goods in the maker''s packing', ', mixed lot', ', spares for repair', ', samples of no sale value'])[pick(4, 3)] AS description,
       CASE WHEN needs_cold OR hazard_class IS NOT NULL THEN 'LOT' || to_hex(order_id * 31::int8 + piece_no / 4) END AS batch,
       received_on + (50400 + order_id % 25000 + piece_no * 20) * interval '1 second' AS scanned_at
FROM (SELECT listed.*, name, hazard_class, needs_cold, is_fragile, cents_per_kg,
             random() * 1000 < CASE WHEN is_fragile THEN 35 ELSE 6 END AS is_damaged,
             CASE WHEN kg < 30 THEN 20 + pick(60, 1) WHEN chance(96) THEN 120 ELSE 120 + pick(280, 2) END AS length_cm,
             CASE WHEN kg < 30 THEN 15 + pick(40, 1) WHEN chance(80) THEN 80 ELSE 100 END AS width_cm, 15 + kg / 5 + pick(40, 1) AS height_cm
      FROM (SELECT id AS order_id, booked_at, piece_no, booked_on AS received_on, shipper_id, origin_depot_id AS depot_id,
                   CASE WHEN chance(85) THEN commodity_id ELSE (commodity_id - 1) / 150 * 150 + pick(150, 2) END AS commodity_id,
                   weight_kg::int / piece_count * (79 + pick(41, 1)) / 100 AS kg
            FROM orders, generate_series(1, piece_count) piece_no WHERE status <> 'cancelled' ORDER BY booked_at, id, piece_no) listed
      JOIN commodities ON commodities.id = commodity_id ORDER BY booked_at, order_id, piece_no) drawn;

-- A leg is one order on one trip. An order is collected, hauled unless it stays with its depot, and delivered.
-- A trip's legs lie together and share its vehicle and driver, so those of one order lie apart.
-- Late orders, old vehicles and spot hauliers have the delays, and deliveries to homes fail most.
CREATE TABLE legs AS
SELECT trip_id, (row_number() OVER (PARTITION BY run_on, trip_id ORDER BY order_id, leg_no))::int AS stop_no, order_id, leg_no, kind, run_on,
       from_depot_id, to_depot_id, vehicle_id, driver_id, haulier_id, planned_at, planned_at + delay_minutes * interval '1 minute' AS arrived_at,
       delay_minutes, 4 + piece_count * 2 + pick(40, 4) AS dwell_minutes, km, piece_count, weight_kg,
       hundredths(300 + km::int8 * cents_per_km * (kg + 60) / 9000) AS cost,
       CASE WHEN fuel <> 'electric' THEN hundredths(5 + km::int8 * (kg + 60) / 300) END AS fuel_litres,
       CASE WHEN kind = 'linehaul' THEN hundredths(km::int8 * (kg + 60) / 700) END AS toll,
       hundredths(CASE fuel WHEN 'electric' THEN 2 WHEN 'gas' THEN 7 ELSE 9 END * km::int8 * (kg + 60) / 1000) AS co2_kg,
       CASE WHEN has_failed THEN 'failed' ELSE 'done' END AS outcome,
       CASE WHEN has_failed THEN (ARRAY['nobody at the address', 'refused by the consignee', 'no access', 'wrong address'])[pick(4, 2)]
            WHEN delay_minutes > 60 THEN (ARRAY['traffic', 'late departure', 'weather', 'breakdown'])[pick(4, 2)] END AS exception,
       CASE WHEN kind = 'linehaul' THEN 'SEAL' || to_hex(trip_id * 977::int8) END AS seal, 'handheld-' || 100000 + driver_id AS device
FROM (SELECT manifested.*, haulier_id, fuel, cents_per_km, weight_kg::int AS kg,
             run_on + (CASE kind WHEN 'pickup' THEN 840 WHEN 'linehaul' THEN 1140 ELSE 420 END + order_id % 240) * interval '1 minute' AS planned_at,
             CASE WHEN chance(2026 - built_in + 10 * (terms = 'spot')::int + 45 * is_late::int) THEN 15 + pick(400, 3) ELSE pick(25, 1) - 10 END AS delay_minutes,
             kind = 'delivery' AND (is_returned OR chance(CASE WHEN is_home THEN 9 ELSE 1 END)) AS has_failed
      FROM (SELECT *, document_number((run_on - date '2023-01-01') * 5400 + vehicle_id) AS trip_id,
                   (from_depot_id - 1) * 50 + 1 + (vehicle_id * 7 + (run_on - date '2023-01-01') / 7 % 4) % 50 AS driver_id
            FROM (SELECT *, (from_depot_id - 1) * 30
                            + CASE WHEN kind = 'linehaul' THEN 21 + to_depot_id / 10 % 10
                                   ELSE 1 + ((run_on - date '2023-01-01') * 3 + leg_no * 3 + pick(3, 4)) % 20 END AS vehicle_id
                  FROM (SELECT orders.id AS order_id, leg_no, (ARRAY['pickup', 'linehaul', 'delivery'])[leg_no] AS kind, piece_count, weight_kg,
                               CASE leg_no WHEN 1 THEN booked_on WHEN 2 THEN booked_on + (promised_on - booked_on) / 2 ELSE delivered_on END AS run_on,
                               CASE leg_no WHEN 3 THEN destination_depot_id ELSE origin_depot_id END AS from_depot_id,
                               CASE leg_no WHEN 2 THEN destination_depot_id END AS to_depot_id,
                               CASE leg_no WHEN 1 THEN 5 + shipper_id % 30 WHEN 2 THEN abs(origin_depot_id - destination_depot_id) * 7
                                           ELSE distance_km - abs(origin_depot_id - destination_depot_id) * 7 - 18 END AS km,
                               coalesce(delivered_on > promised_on, false) AS is_late, status = 'returned' AS is_returned, consignees.kind = 'home' AS is_home
                        FROM orders JOIN consignees ON consignees.id = consignee_id CROSS JOIN generate_series(1, 3) leg_no
                        WHERE status <> 'cancelled' AND (leg_no <> 2 OR origin_depot_id <> destination_depot_id)) routed
                  WHERE run_on <= '2024-12-31' ORDER BY order_id, leg_no) assigned) manifested
      JOIN vehicles ON vehicles.id = vehicle_id JOIN hauliers ON hauliers.id = haulier_id
      ORDER BY run_on, trip_id, order_id, leg_no) driven;

-- Each shipper gets one invoice for a week's deliveries, and a few orders are never billed.
-- An invoice's lines lie together, and within it an order's. The order sets which charges apply.
-- A poor credit grade pays late or never, and penalties are disputed most.
CREATE TABLE charges AS
SELECT invoice_id, (row_number() OVER (PARTITION BY invoiced_on, invoice_id ORDER BY order_id, charge_type_id))::int AS line_no,
       order_id, shipper_id, charge_type_id, service_id, depot_id, delivered_on, invoiced_on, invoiced_on + payment_days AS due_on,
       CASE WHEN NOT is_disputed AND settled_on <= '2024-12-31' THEN settled_on END AS paid_on,
       CASE WHEN is_disputed THEN 'disputed' WHEN settled_on <= '2024-12-31' THEN 'paid'
            WHEN invoiced_on + payment_days < '2024-12-31' THEN 'overdue' ELSE 'open' END AS status,
       CASE WHEN charge_type_id = 1 THEN weight_kg ELSE 1 END AS quantity, CASE WHEN charge_type_id = 1 THEN 'kg' ELSE 'each' END AS unit,
       hundredths(cents) AS list_amount, CASE WHEN rebate > 0 THEN hundredths(rebate) END AS rebate,
       hundredths(cents - rebate) AS net_amount, hundredths(tax_percent) AS tax_rate,
       hundredths((cents - rebate) * tax_percent / 100) AS tax_amount, hundredths((cents - rebate) * (100 + tax_percent) / 100) AS total_amount,
       CASE WHEN tax_percent = 0 AND shipper_id % 3 = 0 THEN 'CHF' ELSE 'EUR' END AS currency,
       'GL-' || 4000 + charge_type_id * 10 + (service_id - 1) / 6 AS ledger_account, name || ' for waybill ' || order_id AS narrative,
       CASE WHEN is_disputed THEN (ARRAY['not agreed', 'wrong weight', 'billed twice', 'service not given'])[pick(4, 2)] END AS dispute_reason,
       CASE WHEN charge_type_id > 12 THEN 'clerk ' || (depot_id - 1) / 10 * 4 + pick(4, 2) END AS entered_by
FROM (SELECT *, CASE WHEN charge_type_id = 1 THEN cents * discount_percent / 100 ELSE 0 END AS rebate,
             chance(CASE WHEN charge_type_id > 12 THEN 18 ELSE 1 END) AND invoice_id % 3 > 0 AS is_disputed,
             CASE WHEN invoice_id % 199 >= grade * grade THEN invoiced_on + payment_days - 8 + invoice_id % (12 * grade) END AS settled_on
      FROM (SELECT billed.*, name,
                   CASE charge_type_id WHEN 1 THEN quoted_cents WHEN 2 THEN quoted_cents * (9 + (invoiced_on - date '2023-01-01') / 120) / 100
                        WHEN 3 THEN quoted_cents / 25 ELSE 500 * (1 + charge_type_id % 5) + 250 * pick(20, 3) END AS cents
            FROM (SELECT *, document_number((invoiced_on - date '2023-01-02') / 7 * 800000 + rank) AS invoice_id, unnest(types) AS charge_type_id
                  FROM (SELECT orders.id AS order_id, shipper_id, substr(shippers.name, 9)::int AS rank, service_id, origin_depot_id AS depot_id, delivered_on,
                               delivered_on + 7 - (delivered_on - date '2023-01-02') % 7 AS invoiced_on, payment_days, ascii(credit_grade) - 64 AS grade,
                               weight_kg, (quoted_price * 100)::int8 AS quoted_cents, orders.discount_percent, CASE terms WHEN 'export' THEN 0 ELSE 19 END AS tax_percent,
                               array_remove(ARRAY[1, CASE WHEN tier <> 'strategic' THEN 2 END, CASE WHEN distance_km > 600 THEN 3 END,
                                                  CASE WHEN date_part('month', booked_on) = 12 THEN 4 END, CASE WHEN needs_tail_lift AND chance(60) THEN 5 END,
                                                  CASE WHEN service_id BETWEEN 13 AND 18 AND chance(25) THEN 6 END, CASE WHEN declared_value > 20000 THEN 7 END,
                                                  CASE WHEN density = 'remote' THEN 8 END, CASE WHEN service_id > 18 THEN 9 END,
                                                  CASE WHEN hazard_class IS NOT NULL THEN 10 END, CASE WHEN delivered_on > promised_on + 4 THEN 11 END,
                                                  CASE WHEN terms = 'export' THEN 12 END,
                                                  CASE WHEN shipper_id % 23 = 0 AND chance(30) THEN 14 WHEN chance(6) THEN 12 + pick(4, 2) END], NULL) AS types
                        FROM orders JOIN shippers ON shippers.id = shipper_id JOIN places ON places.id = destination_place_id
                        JOIN commodities ON commodities.id = commodity_id
                        WHERE delivered_on < '2024-12-30' AND orders.id % 211 > 0 ORDER BY orders.id) rated) billed
            JOIN charge_types ON charge_types.id = charge_type_id ORDER BY invoiced_on, invoice_id, order_id, charge_type_id) priced) settled;

-- Claims follow damaged pieces and very late orders. Those with a declared value are upheld more often.
CREATE TABLE claims AS
SELECT (row_number() OVER (ORDER BY filed_on, order_id, piece_no))::int AS id, order_id, piece_no, shipper_id, depot_id, filed_on, cause, claimed_amount,
       CASE WHEN filed_on + days > '2024-12-31' THEN 'open' WHEN is_upheld THEN 'settled' ELSE 'rejected' END AS status,
       CASE WHEN filed_on + days <= '2024-12-31' THEN filed_on + days END AS closed_on,
       CASE WHEN filed_on + days <= '2024-12-31' AND is_upheld THEN round(claimed_amount * hundredths(101 - pick(70, 2)), 2) END AS paid_amount,
       repeat(md5('claim' || order_id), pick(8, 2)) AS statement
FROM (SELECT *, pick(120, 2) AS days, chance(CASE WHEN declared_value IS NULL THEN 45 ELSE 85 END) AS is_upheld
      FROM (SELECT order_id, piece_no, orders.shipper_id, destination_depot_id AS depot_id, delivered_on + order_id % 15 AS filed_on,
                   CASE condition WHEN 'missing' THEN 'loss' ELSE 'damage' END AS cause, goods_value AS claimed_amount, declared_value
            FROM pieces JOIN orders ON orders.id = order_id WHERE condition <> 'sound' AND order_id % 10 < 7
            UNION ALL
            SELECT id, NULL, shipper_id, destination_depot_id, delivered_on + id % 15, 'delay', quoted_price, declared_value
            FROM orders WHERE delivered_on > promised_on + 2 AND id % 5 < 3) raised
      WHERE filed_on <= '2024-12-31' ORDER BY filed_on, order_id, piece_no) judged;

-- The indexes cover each primary key, the selective foreign keys and the facts' dates.
ALTER TABLE calendar ADD PRIMARY KEY (day);
ALTER TABLE regions ADD PRIMARY KEY (id);
ALTER TABLE depots ADD PRIMARY KEY (id);
ALTER TABLE places ADD PRIMARY KEY (id);
ALTER TABLE industries ADD PRIMARY KEY (id);
ALTER TABLE commodities ADD PRIMARY KEY (id);
ALTER TABLE services ADD PRIMARY KEY (id);
ALTER TABLE charge_types ADD PRIMARY KEY (id);
ALTER TABLE hauliers ADD PRIMARY KEY (id);
ALTER TABLE vehicles ADD PRIMARY KEY (id);
ALTER TABLE drivers ADD PRIMARY KEY (id);
ALTER TABLE shippers ADD PRIMARY KEY (id);
ALTER TABLE consignees ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE pieces ADD PRIMARY KEY (order_id, piece_no);
ALTER TABLE legs ADD PRIMARY KEY (trip_id, stop_no);
ALTER TABLE charges ADD PRIMARY KEY (invoice_id, line_no);
ALTER TABLE claims ADD PRIMARY KEY (id);
CREATE INDEX ON places (depot_id);
CREATE INDEX ON vehicles (haulier_id);
CREATE INDEX ON shippers (place_id);
CREATE INDEX ON shippers (parent_id);
CREATE INDEX ON consignees (place_id);
CREATE INDEX ON orders (booked_on);
CREATE INDEX ON orders (shipper_id, booked_on);
CREATE INDEX ON orders (consignee_id);
CREATE INDEX ON orders (origin_depot_id);
CREATE INDEX ON orders (destination_depot_id);
CREATE INDEX ON pieces (received_on);
CREATE INDEX ON pieces (shipper_id);
CREATE INDEX ON pieces (commodity_id);
CREATE INDEX ON legs (order_id);
CREATE INDEX ON legs (run_on);
CREATE INDEX ON legs (from_depot_id, run_on);
CREATE INDEX ON legs (vehicle_id);
CREATE INDEX ON legs (driver_id);
CREATE INDEX ON charges (order_id);
CREATE INDEX ON charges (shipper_id);
CREATE INDEX ON charges (invoiced_on);
CREATE INDEX ON claims (order_id);
CREATE INDEX ON claims (shipper_id);
