-- revenue_by_division
SELECT r.division, v.family, count(DISTINCT c.invoice_id) AS invoices, sum(c.net_amount) AS revenue
FROM charges c
JOIN calendar k ON k.day = c.invoiced_on
JOIN depots d ON d.id = c.depot_id
JOIN regions r ON r.id = d.region_id
JOIN services v ON v.id = c.service_id
WHERE k.year = 2024 AND k.quarter = 2
GROUP BY ROLLUP (r.division, v.family) ORDER BY 1, 2;

-- ledger_balances
SELECT ledger_account, currency, count(*), sum(list_amount), sum(rebate), sum(net_amount), sum(tax_amount)
FROM charges
WHERE invoiced_on >= '2024-01-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- punctuality_by_month
SELECT k.month, v.family, count(*), round(avg((o.delivered_on <= o.promised_on)::int), 4) AS on_time
FROM orders o
JOIN calendar k ON k.day = o.delivered_on
JOIN services v ON v.id = o.service_id
WHERE o.status = 'delivered'
GROUP BY 1, 2 ORDER BY 1, 2;

-- busiest_lanes
SELECT a.name AS origin, b.name AS destination, count(*), sum(o.weight_kg) AS kg, round(sum(o.quoted_price) / sum(o.weight_kg), 3) AS per_kg
FROM orders o
JOIN depots a ON a.id = o.origin_depot_id
JOIN depots b ON b.id = o.destination_depot_id
WHERE o.status <> 'cancelled' AND a.region_id <> b.region_id
GROUP BY 1, 2 ORDER BY kg DESC, 1, 2 LIMIT 40;

-- largest_shipper_spend
SELECT t.name, date_trunc('quarter', c.invoiced_on::timestamp) AS quarter, count(*), sum(c.net_amount)
FROM charges c
JOIN charge_types t ON t.id = c.charge_type_id
WHERE c.shipper_id = 48271
GROUP BY 1, 2 ORDER BY 1, 2;

-- largest_shipper_goods
SELECT m.category, p.packaging, count(*), sum(p.declared_kg), sum(p.goods_value)
FROM shippers s
JOIN orders o ON o.shipper_id = s.id
JOIN pieces p ON p.order_id = o.id
JOIN commodities m ON m.id = p.commodity_id
WHERE s.name = 'shipper 1' AND o.status = 'delivered'
GROUP BY 1, 2 ORDER BY 1, 2;

-- small_shipper_tracking
SELECT o.id, o.shipper_reference, n.name AS consignee, l.kind, l.arrived_at, d.name AS depot, w.name AS driver, l.outcome
FROM shippers s
JOIN orders o ON o.shipper_id = s.id
JOIN consignees n ON n.id = o.consignee_id
JOIN legs l ON l.order_id = o.id
JOIN depots d ON d.id = l.from_depot_id
JOIN drivers w ON w.id = l.driver_id
WHERE s.name = 'shipper 300'
ORDER BY o.booked_at, o.id, l.leg_no;

-- group_statement
SELECT s.name, c.status, count(DISTINCT c.invoice_id) AS invoices, sum(c.total_amount)
FROM shippers s
JOIN charges c ON c.shipper_id = s.id
WHERE s.id = 96542 OR s.parent_id = 96542
GROUP BY 1, 2 ORDER BY 1, 2;

-- aged_debt
SELECT s.tier, s.credit_grade,
       sum(c.total_amount) FILTER (WHERE c.due_on >= '2024-12-01') AS under_a_month,
       sum(c.total_amount) FILTER (WHERE c.due_on < '2024-12-01' AND c.due_on >= '2024-10-01') AS under_a_quarter,
       sum(c.total_amount) FILTER (WHERE c.due_on < '2024-10-01') AS older
FROM charges c
JOIN shippers s ON s.id = c.shipper_id
WHERE c.status = 'overdue' AND c.paid_on IS NULL
GROUP BY ROLLUP (s.tier, s.credit_grade) ORDER BY 1, 2;

-- largest_invoices
SELECT i.invoice_id, s.name, i.invoiced_on, i.lines, i.total
FROM (SELECT invoice_id, shipper_id, invoiced_on, count(*) AS lines, sum(total_amount) AS total
      FROM charges GROUP BY 1, 2, 3) i
JOIN shippers s ON s.id = i.shipper_id
WHERE s.tier <> 'strategic'
ORDER BY i.total DESC, i.invoice_id LIMIT 50;

-- unbilled_deliveries
SELECT d.name, count(*), sum(o.quoted_price) AS missed
FROM orders o
JOIN depots d ON d.id = o.origin_depot_id
WHERE o.status = 'delivered' AND o.delivered_on BETWEEN '2024-07-01' AND '2024-11-30'
  AND NOT EXISTS (SELECT 1 FROM charges c WHERE c.order_id = o.id)
GROUP BY 1 ORDER BY missed DESC, 1;

-- margin_by_service
WITH revenue AS (SELECT order_id, sum(net_amount) AS amount FROM charges WHERE delivered_on >= '2024-09-01' GROUP BY 1),
     spent AS (SELECT order_id, sum(cost + coalesce(toll, 0)) AS amount FROM legs WHERE run_on >= '2024-09-01' GROUP BY 1)
SELECT v.name, count(*), sum(r.amount) AS revenue, sum(r.amount - x.amount) AS margin
FROM orders o
JOIN revenue r ON r.order_id = o.id
JOIN spent x ON x.order_id = o.id
JOIN services v ON v.id = o.service_id
WHERE o.booked_on BETWEEN '2024-09-01' AND '2024-10-31'
GROUP BY 1 ORDER BY margin DESC, 1;

-- thinnest_export_margins
SELECT id, booked_on, revenue, spent
FROM (SELECT o.id, o.booked_on,
             (SELECT sum(c.net_amount) FROM charges c WHERE c.order_id = o.id) AS revenue,
             (SELECT sum(l.cost) FROM legs l WHERE l.order_id = o.id) AS spent
      FROM orders o
      WHERE o.terms = 'export' AND o.status = 'delivered' AND o.booked_on BETWEEN '2024-04-01' AND '2024-06-30') exported
ORDER BY revenue - spent, id LIMIT 30;

-- underdeclared_weight
SELECT s.name, s.manager, count(*) AS pieces, sum(p.measured_kg - p.declared_kg) AS extra_kg
FROM pieces p
JOIN shippers s ON s.id = p.shipper_id
WHERE p.measured_kg > p.declared_kg * 1.15
GROUP BY 1, 2 HAVING count(*) >= 5 ORDER BY extra_kg DESC, 1 LIMIT 25;

-- missed_reweigh_fees
SELECT o.channel, count(*), sum(o.quoted_price)
FROM orders o
WHERE o.booked_on >= '2024-06-01' AND o.status = 'delivered'
  AND EXISTS (SELECT 1 FROM pieces p WHERE p.order_id = o.id AND p.measured_kg > p.declared_kg * 1.25)
  AND NOT EXISTS (SELECT 1 FROM charges c JOIN charge_types t ON t.id = c.charge_type_id WHERE c.order_id = o.id AND t.name = 'reweigh')
GROUP BY 1 ORDER BY 1;

-- unlicensed_hazard_trips
SELECT d.name AS depot, w.employment, count(DISTINCT l.trip_id) AS trips, sum(p.declared_kg) AS kg
FROM pieces p
JOIN legs l ON l.order_id = p.order_id
JOIN drivers w ON w.id = l.driver_id
JOIN depots d ON d.id = w.depot_id
WHERE p.hazard_class IN (2, 3) AND p.packaging = 'drum' AND NOT w.has_hazard_licence AND l.run_on >= '2024-01-01'
GROUP BY 1, 2 ORDER BY trips DESC, 1, 2 LIMIT 30;

-- cold_chain_breaches
SELECT h.terms, e.body, count(*) AS pieces, max(p.highest_celsius), sum(p.goods_value)
FROM pieces p
JOIN commodities m ON m.id = p.commodity_id
JOIN orders o ON o.id = p.order_id
JOIN services v ON v.id = o.service_id
JOIN legs l ON l.order_id = o.id
JOIN vehicles e ON e.id = l.vehicle_id
JOIN hauliers h ON h.id = e.haulier_id
WHERE m.category = 'medicines' AND m.needs_cold AND v.family = 'chilled' AND p.highest_celsius > 8
GROUP BY 1, 2 ORDER BY 1, 2;

-- february_disruption
SELECT s.tier, v.family, count(*) AS late, round(avg(o.delivered_on - o.promised_on), 2) AS days, count(x.id) AS claims, sum(x.paid_amount)
FROM orders o
JOIN depots d ON d.id = o.destination_depot_id
JOIN regions r ON r.id = d.region_id
JOIN shippers s ON s.id = o.shipper_id
JOIN services v ON v.id = o.service_id
LEFT JOIN claims x ON x.order_id = o.id AND x.cause = 'delay'
WHERE r.name = 'region 4' AND o.booked_on BETWEEN '2024-02-05' AND '2024-02-25' AND o.delivered_on > o.promised_on
GROUP BY 1, 2 ORDER BY 1, 2;

-- haulier_scorecard
SELECT h.name, h.rating, count(*) AS legs, round(avg((l.delay_minutes > 30)::int), 4) AS late_share, sum(l.cost) AS cost, sum(l.km) AS km
FROM legs l
JOIN hauliers h ON h.id = l.haulier_id
WHERE h.terms <> 'own'
GROUP BY 1, 2 ORDER BY cost DESC, 1;

-- one_haulier_settlement
SELECT e.plate, k.month, count(DISTINCT l.trip_id) AS trips, sum(l.cost), sum(l.toll)
FROM hauliers h
JOIN vehicles e ON e.haulier_id = h.id
JOIN legs l ON l.vehicle_id = e.id
JOIN calendar k ON k.day = l.run_on
WHERE h.name = 'haulier 3' AND k.year = 2024
GROUP BY 1, 2 ORDER BY 1, 2;

-- emissions_by_fleet
SELECT k.year, e.body, e.fuel, sum(l.co2_kg) AS co2, sum(l.fuel_litres) AS litres, sum(l.weight_kg * l.km) / 1000 AS tonne_km
FROM legs l
JOIN vehicles e ON e.id = l.vehicle_id
JOIN calendar k ON k.day = l.run_on
GROUP BY ROLLUP (k.year, e.body, e.fuel) ORDER BY 1, 2, 3;

-- strategic_emissions
SELECT s.name, l.kind, sum(l.co2_kg) AS co2, count(*)
FROM shippers s
JOIN orders o ON o.shipper_id = s.id
JOIN legs l ON l.order_id = o.id
WHERE s.tier = 'strategic' AND o.booked_on >= '2024-01-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- trailer_load_factor
WITH trips AS (SELECT trip_id, vehicle_id, sum(weight_kg) AS kg FROM legs
               WHERE kind = 'linehaul' AND run_on BETWEEN '2024-01-01' AND '2024-06-30' GROUP BY 1, 2)
SELECT r.name, count(*) AS trips, round(avg(t.kg / e.payload_kg), 4) AS load_factor
FROM trips t
JOIN vehicles e ON e.id = t.vehicle_id
JOIN depots d ON d.id = e.depot_id
JOIN regions r ON r.id = d.region_id
GROUP BY 1 ORDER BY load_factor, 1;

-- overloaded_vans
SELECT l.trip_id, l.run_on, e.plate, w.name, sum(l.weight_kg) - e.payload_kg AS excess_kg
FROM legs l
JOIN vehicles e ON e.id = l.vehicle_id
JOIN drivers w ON w.id = l.driver_id
WHERE e.body = 'van' AND e.fuel = 'electric'
GROUP BY l.trip_id, l.run_on, e.id, w.id HAVING sum(l.weight_kg) > e.payload_kg
ORDER BY excess_kg DESC, l.trip_id LIMIT 50;

-- depot_week_manifest
SELECT l.run_on, l.trip_id, l.stop_no, n.name, n.address, a.postcode, p.barcode, p.packaging, p.declared_kg, o.instructions
FROM legs l
JOIN orders o ON o.id = l.order_id
JOIN pieces p ON p.order_id = o.id
JOIN consignees n ON n.id = o.consignee_id
JOIN places a ON a.id = n.place_id
WHERE l.from_depot_id = 1 AND l.kind = 'delivery' AND l.run_on BETWEEN '2024-11-18' AND '2024-11-24'
ORDER BY l.run_on, l.trip_id, l.stop_no, p.piece_no;

-- failed_deliveries
SELECT n.kind, a.density, l.exception, count(*), sum(l.cost)
FROM legs l
JOIN orders o ON o.id = l.order_id
JOIN consignees n ON n.id = o.consignee_id
JOIN places a ON a.id = n.place_id
WHERE l.kind = 'delivery' AND l.outcome = 'failed'
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- best_drivers_of_each_region
SELECT * FROM (
    SELECT r.name AS region, w.name, count(*) AS stops, round(avg(l.delay_minutes), 2) AS delay,
           row_number() OVER (PARTITION BY r.name ORDER BY avg(l.delay_minutes), w.id) AS place
    FROM legs l
    JOIN drivers w ON w.id = l.driver_id
    JOIN depots d ON d.id = w.depot_id
    JOIN regions r ON r.id = d.region_id
    WHERE l.kind = 'delivery' AND l.run_on >= '2024-01-01'
    GROUP BY r.name, w.id HAVING count(*) >= 10) ranked
WHERE place <= 3 ORDER BY region, place;

-- ratings_of_new_agency_drivers
SELECT o.rating, count(*), round(avg(l.dwell_minutes), 1)
FROM drivers w
JOIN legs l ON l.driver_id = w.id
JOIN orders o ON o.id = l.order_id
WHERE w.employment = 'agency' AND w.hired_on >= '2022-06-01' AND l.kind = 'delivery' AND o.rating IS NOT NULL
GROUP BY 1 ORDER BY 1;

-- hours_between_legs
SELECT d.kind, d.is_automated, count(*), avg(t.waited)
FROM (SELECT from_depot_id, arrived_at - lag(arrived_at) OVER (PARTITION BY order_id ORDER BY leg_no) AS waited
      FROM legs WHERE run_on BETWEEN '2024-08-01' AND '2024-10-31') t
JOIN depots d ON d.id = t.from_depot_id
WHERE t.waited IS NOT NULL
GROUP BY 1, 2 ORDER BY 1, 2;

-- knock_on_delays
SELECT h.exception, count(*), round(avg(f.delay_minutes), 1) AS delivery_delay, count(*) FILTER (WHERE f.outcome = 'failed') AS failed
FROM legs h
JOIN legs f ON f.order_id = h.order_id AND f.kind = 'delivery'
WHERE h.kind = 'linehaul' AND h.delay_minutes > 120
GROUP BY 1 ORDER BY 1;

-- idle_vehicles
SELECT d.name, e.body, count(*)
FROM vehicles e
JOIN depots d ON d.id = e.depot_id
WHERE e.haulier_id = 1 AND NOT EXISTS (SELECT 1 FROM legs l WHERE l.vehicle_id = e.id AND l.run_on >= '2024-12-01')
GROUP BY 1, 2 ORDER BY 1, 2;

-- last_trip_of_old_vehicles
SELECT e.plate, e.built_in, t.run_on, t.trip_id
FROM vehicles e
CROSS JOIN LATERAL (SELECT l.run_on, l.trip_id FROM legs l WHERE l.vehicle_id = e.id ORDER BY l.run_on DESC, l.trip_id LIMIT 1) t
WHERE e.built_in <= 2009 AND e.depot_id <= 20
ORDER BY t.run_on, e.id;

-- damage_by_packaging
SELECT m.category, p.packaging, count(*), round(avg((p.condition <> 'sound')::int), 4) AS damaged
FROM pieces p
JOIN commodities m ON m.id = p.commodity_id
GROUP BY CUBE (m.category, p.packaging) ORDER BY 1, 2;

-- forklift_damage
SELECT d.name, d.is_automated, count(*), sum(p.goods_value) AS value, sum(x.paid_amount) AS paid
FROM pieces p
JOIN depots d ON d.id = p.depot_id
LEFT JOIN claims x ON x.order_id = p.order_id AND x.piece_no = p.piece_no
WHERE p.damage_note ILIKE '%forklift%'
GROUP BY 1, 2 ORDER BY value DESC, 1 LIMIT 20;

-- claims_to_recover
SELECT h.name, i.sector, count(*), sum(x.paid_amount) AS paid
FROM claims x
JOIN pieces p ON p.order_id = x.order_id AND p.piece_no = x.piece_no
JOIN commodities m ON m.id = p.commodity_id
JOIN orders o ON o.id = x.order_id
JOIN shippers s ON s.id = o.shipper_id
JOIN industries i ON i.id = s.industry_id
JOIN legs l ON l.order_id = o.id
JOIN vehicles e ON e.id = l.vehicle_id
JOIN hauliers h ON h.id = e.haulier_id
WHERE x.status = 'settled' AND m.is_fragile AND l.kind = 'linehaul' AND h.terms <> 'own' AND o.declared_value IS NOT NULL
GROUP BY 1, 2 ORDER BY paid DESC, 1, 2 LIMIT 30;

-- claims_against_revenue
WITH paid AS (SELECT shipper_id, count(*) AS claims, sum(paid_amount) AS amount FROM claims WHERE status = 'settled' GROUP BY 1 HAVING count(*) >= 3)
SELECT s.name, p.claims, p.amount, sum(c.net_amount) AS revenue
FROM paid p
JOIN shippers s ON s.id = p.shipper_id
JOIN charges c ON c.shipper_id = s.id
GROUP BY 1, 2, 3 ORDER BY p.amount / sum(c.net_amount) DESC, 1 LIMIT 25;

-- outsized_claims
SELECT x.id, x.cause, x.claimed_amount, s.name, o.booked_on
FROM claims x
JOIN shippers s ON s.id = x.shipper_id
JOIN orders o ON o.id = x.order_id
WHERE x.status = 'open' AND x.claimed_amount > 3 * (SELECT avg(y.claimed_amount) FROM claims y WHERE y.shipper_id = x.shipper_id)
ORDER BY x.claimed_amount DESC, x.id LIMIT 40;

-- unpaid_while_claiming
SELECT t.class, c.status, count(*), sum(c.total_amount)
FROM charges c
JOIN charge_types t ON t.id = c.charge_type_id
WHERE c.paid_on IS NULL AND c.order_id IN (SELECT order_id FROM claims WHERE status IN ('open', 'rejected'))
GROUP BY 1, 2 ORDER BY 1, 2;

-- disputed_penalties
SELECT c.entered_by, t.name, count(*) AS entered, count(c.dispute_reason) AS disputed, sum(c.net_amount) FILTER (WHERE c.status = 'disputed') AS amount
FROM charges c
JOIN charge_types t ON t.id = c.charge_type_id
WHERE t.class = 'penalty'
GROUP BY 1, 2 ORDER BY disputed DESC, 1, 2 LIMIT 30;

-- invoices_held_by_a_dispute
SELECT s.manager, count(DISTINCT c.invoice_id) AS invoices, sum(c.total_amount) AS amount
FROM charges c
JOIN shippers s ON s.id = c.shipper_id
WHERE c.invoice_id IN (SELECT invoice_id FROM charges WHERE dispute_reason = 'billed twice' AND invoiced_on >= '2024-10-01')
GROUP BY 1 ORDER BY amount DESC, 1;

-- waiting_time_evidence
SELECT width_bucket(l.dwell_minutes, 0, 120, 8) AS band, count(*), sum(c.net_amount), count(c.dispute_reason) AS disputed
FROM charges c
JOIN charge_types t ON t.id = c.charge_type_id
JOIN legs l ON l.order_id = c.order_id AND l.run_on = c.delivered_on
WHERE t.name = 'waiting time' AND l.kind = 'delivery'
GROUP BY 1 ORDER BY 1;

-- fuel_share_of_freight
SELECT f.invoiced_on, round(sum(u.net_amount) / sum(f.net_amount), 4) AS share
FROM charges f
JOIN charges u ON u.invoice_id = f.invoice_id AND u.order_id = f.order_id
WHERE f.charge_type_id = 1 AND u.charge_type_id = 2 AND f.invoiced_on >= '2024-07-01'
GROUP BY 1 ORDER BY 1;

-- days_to_pay
SELECT i.sector, s.credit_grade, percentile_cont(ARRAY[0.5, 0.9]) WITHIN GROUP (ORDER BY c.paid_on - c.invoiced_on) AS days
FROM charges c
JOIN shippers s ON s.id = c.shipper_id
JOIN industries i ON i.id = s.industry_id
WHERE c.status = 'paid' AND c.line_no = 1
GROUP BY 1, 2 ORDER BY 1, 2;

-- revenue_concentration
WITH ranked AS (SELECT sum(net_amount) AS revenue, ntile(20) OVER (ORDER BY sum(net_amount) DESC, shipper_id) AS band
                FROM charges WHERE invoiced_on >= '2024-01-01' GROUP BY shipper_id)
SELECT band, count(*), sum(revenue), round(sum(sum(revenue)) OVER (ORDER BY band) / sum(sum(revenue)) OVER (), 4) AS share_so_far
FROM ranked GROUP BY 1 ORDER BY 1;

-- shrinking_key_accounts
WITH yearly AS (SELECT o.shipper_id, k.year, sum(o.weight_kg) AS kg
                FROM orders o JOIN calendar k ON k.day = o.booked_on WHERE o.status <> 'cancelled' GROUP BY 1, 2)
SELECT s.name, s.manager, a.kg AS before, b.kg AS after
FROM shippers s
JOIN yearly a ON a.shipper_id = s.id AND a.year = 2023
JOIN yearly b ON b.shipper_id = s.id AND b.year = 2024
WHERE s.tier = 'key' AND b.kg < 0.7 * a.kg
ORDER BY a.kg - b.kg DESC, s.id LIMIT 30;

-- lapsed_after_a_claim
SELECT s.manager, count(*)
FROM shippers s
WHERE s.tier IN ('regular', 'casual')
  AND EXISTS (SELECT 1 FROM claims x WHERE x.shipper_id = s.id AND x.status = 'rejected' AND x.filed_on < '2024-07-01')
  AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.shipper_id = s.id AND o.booked_on >= '2024-07-01')
GROUP BY 1 ORDER BY 2 DESC, 1;

-- manager_portfolio
SELECT s.name, s.tier,
       (SELECT max(o.booked_on) FROM orders o WHERE o.shipper_id = s.id) AS last_order,
       (SELECT sum(c.total_amount) FROM charges c WHERE c.shipper_id = s.id AND c.paid_on IS NULL) AS owed,
       (SELECT count(*) FROM claims x WHERE x.shipper_id = s.id AND x.status = 'open') AS open_claims
FROM shippers s
WHERE s.manager = 'manager 10'
ORDER BY 1;

-- booking_gaps
SELECT s.tier, count(*), round(avg(g.days), 2), max(g.days)
FROM (SELECT shipper_id, booked_on - lag(booked_on) OVER (PARTITION BY shipper_id ORDER BY booked_on) AS days FROM orders) g
JOIN shippers s ON s.id = g.shipper_id
WHERE g.days > 0
GROUP BY 1 ORDER BY 1;

-- hub_daily_intake
SELECT d.name, p.received_on, count(*) AS pieces,
       round(avg(count(*)) OVER (PARTITION BY d.name ORDER BY p.received_on RANGE interval '6 days' PRECEDING), 1) AS weekly_mean
FROM pieces p
JOIN depots d ON d.id = p.depot_id
WHERE d.kind = 'hub' AND p.received_on >= '2024-10-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- depot_profit_and_loss
SELECT r.division, e.item, sum(e.amount)
FROM (SELECT depot_id, invoiced_on AS day, 'revenue' AS item, net_amount AS amount FROM charges
      UNION ALL
      SELECT from_depot_id, run_on, 'haulage', -cost FROM legs
      UNION ALL
      SELECT depot_id, closed_on, 'claims', -paid_amount FROM claims WHERE status = 'settled') e
JOIN calendar k ON k.day = e.day
JOIN depots d ON d.id = e.depot_id
JOIN regions r ON r.id = d.region_id
WHERE k.month = '2024-10-01'
GROUP BY ROLLUP (r.division, e.item) ORDER BY 1, 2;

-- shipper_activity_feed
SELECT e.day, e.event, e.order_id, e.item, e.amount
FROM (SELECT shipper_id, booked_on AS day, 'booked' AS event, id AS order_id, 0 AS item, quoted_price AS amount FROM orders
      UNION ALL
      SELECT shipper_id, received_on, 'damaged', order_id, piece_no, goods_value FROM pieces WHERE condition <> 'sound'
      UNION ALL
      SELECT shipper_id, invoiced_on, 'billed', order_id, line_no, total_amount FROM charges) e
JOIN shippers s ON s.id = e.shipper_id
WHERE s.name = 'shipper 7'
ORDER BY e.day DESC, e.event, e.order_id, e.item LIMIT 100;

-- lane_imbalance
WITH flows AS (SELECT a.region_id AS origin, b.region_id AS destination, sum(l.weight_kg) AS kg
               FROM legs l JOIN depots a ON a.id = l.from_depot_id JOIN depots b ON b.id = l.to_depot_id
               WHERE l.kind = 'linehaul' GROUP BY 1, 2)
SELECT f.origin, f.destination, f.kg, coalesce(r.kg, 0) AS return_kg
FROM flows f
LEFT JOIN flows r ON r.origin = f.destination AND r.destination = f.origin
ORDER BY f.kg - coalesce(r.kg, 0) DESC, 1, 2 LIMIT 20;

-- pharma_to_clinics
SELECT ra.division AS origin, b.density, count(*), sum(o.quoted_price), round(avg(o.delivered_on - o.booked_on), 2) AS days
FROM orders o
JOIN shippers s ON s.id = o.shipper_id
JOIN industries i ON i.id = s.industry_id
JOIN places a ON a.id = s.place_id
JOIN depots da ON da.id = a.depot_id
JOIN regions ra ON ra.id = da.region_id
JOIN consignees n ON n.id = o.consignee_id
JOIN places b ON b.id = n.place_id
JOIN services v ON v.id = o.service_id
WHERE i.sector = 'pharma' AND n.kind = 'clinic' AND v.family = 'chilled'
GROUP BY 1, 2 ORDER BY 1, 2;

-- customs_declarations
SELECT r.name, m.name AS commodity, count(*), sum(p.units), sum(p.declared_kg), sum(p.goods_value)
FROM orders o
JOIN depots d ON d.id = o.destination_depot_id
JOIN regions r ON r.id = d.region_id
JOIN pieces p ON p.order_id = o.id
JOIN commodities m ON m.id = p.commodity_id
JOIN calendar k ON k.day = o.booked_on
WHERE r.division = 'abroad' AND o.terms = 'export' AND k.year = 2024 AND k.quarter = 3
GROUP BY 1, 2 ORDER BY 1, 2;

-- commodity_recall
SELECT n.name, n.phone, a.town, count(*) AS pieces, min(p.barcode), max(o.delivered_on)
FROM commodities m
JOIN pieces p ON p.commodity_id = m.id
JOIN orders o ON o.id = p.order_id
JOIN consignees n ON n.id = o.consignee_id
JOIN places a ON a.id = n.place_id
WHERE m.name IN ('commodity 151', 'commodity 207', 'commodity 288') AND p.received_on >= '2024-03-01'
GROUP BY n.id, a.town ORDER BY pieces DESC, n.id;

-- barcode_search
SELECT p.barcode, p.description, p.condition, o.status, s.name
FROM pieces p
JOIN orders o ON o.id = p.order_id
JOIN shippers s ON s.id = o.shipper_id
WHERE p.barcode LIKE '%586317%'
ORDER BY p.barcode LIMIT 50;

-- bulky_light_orders
SELECT o.id, s.name, o.weight_kg, sum(p.volume_m3) * 250 AS chargeable_kg
FROM orders o
JOIN pieces p ON p.order_id = o.id
JOIN shippers s ON s.id = o.shipper_id
WHERE o.booked_on >= '2024-05-01'
GROUP BY o.id, s.name HAVING sum(p.volume_m3) * 250 > 2 * o.weight_kg
ORDER BY sum(p.volume_m3) * 250 - o.weight_kg DESC, o.id LIMIT 100;

-- most_valuable_uninsured_pieces
SELECT p.barcode, p.description, p.goods_value, o.booked_on, o.channel
FROM pieces p
JOIN orders o ON o.id = p.order_id
WHERE o.declared_value IS NULL
ORDER BY p.goods_value DESC, p.order_id, p.piece_no LIMIT 50;

-- hazards_with_food
SELECT l.from_depot_id, count(DISTINCT l.trip_id) AS trips
FROM legs l
JOIN pieces p ON p.order_id = l.order_id
WHERE l.kind = 'linehaul' AND l.run_on BETWEEN '2024-09-01' AND '2024-09-30' AND p.hazard_class IN (6, 8)
  AND EXISTS (SELECT 1 FROM legs f JOIN orders o ON o.id = f.order_id JOIN commodities m ON m.id = o.commodity_id
              WHERE f.trip_id = l.trip_id AND f.order_id <> l.order_id AND m.category = 'groceries')
GROUP BY 1 ORDER BY trips DESC, 1;

-- possible_double_bookings
SELECT a.shipper_id, count(*), sum(b.quoted_price) AS amount
FROM orders a
JOIN orders b ON b.shipper_id = a.shipper_id AND b.consignee_id = a.consignee_id AND b.booked_on = a.booked_on
             AND b.commodity_id = a.commodity_id AND b.piece_count = a.piece_count AND b.id > a.id
WHERE a.booked_on >= '2024-10-01' AND a.status <> 'cancelled' AND b.status <> 'cancelled'
GROUP BY 1 ORDER BY amount DESC, 1 LIMIT 20;

-- consignees_to_win_as_customers
SELECT n.name, n.kind, a.town, count(DISTINCT o.shipper_id) AS shippers, sum(o.weight_kg) AS kg
FROM orders o
JOIN consignees n ON n.id = o.consignee_id
JOIN places a ON a.id = n.place_id
WHERE n.kind <> 'home' AND n.has_dock
GROUP BY n.id, a.town HAVING count(DISTINCT o.shipper_id) >= 3 ORDER BY kg DESC, n.id LIMIT 100;

-- one_town_deliveries
SELECT a.postcode, l.outcome, count(*), round(avg(l.delay_minutes), 1), sum(l.cost)
FROM places a
JOIN consignees n ON n.place_id = a.id
JOIN orders o ON o.consignee_id = n.id
JOIN legs l ON l.order_id = o.id
WHERE a.town = 'town 1' AND l.kind = 'delivery'
GROUP BY 1, 2 ORDER BY 1, 2;

-- remote_area_recovery
SELECT r.name, count(*), sum(l.cost) AS cost, sum(c.net_amount) AS surcharge
FROM places a
JOIN depots d ON d.id = a.depot_id
JOIN regions r ON r.id = d.region_id
JOIN orders o ON o.destination_place_id = a.id
JOIN legs l ON l.order_id = o.id AND l.kind = 'delivery'
LEFT JOIN charges c ON c.order_id = o.id AND c.charge_type_id = 8
WHERE a.density = 'remote'
GROUP BY 1 ORDER BY 1;

-- guarantee_refunds
SELECT k.month, s.tier, count(*), sum(c.net_amount) AS refundable
FROM orders o
JOIN services v ON v.id = o.service_id
JOIN shippers s ON s.id = o.shipper_id
JOIN charges c ON c.order_id = o.id
JOIN charge_types t ON t.id = c.charge_type_id
JOIN calendar k ON k.day = o.promised_on
WHERE v.is_guaranteed AND o.delivered_on > o.promised_on AND t.class = 'freight' AND NOT k.is_holiday
  AND NOT EXISTS (SELECT 1 FROM legs l WHERE l.order_id = o.id AND l.exception = 'weather')
GROUP BY 1, 2 ORDER BY 1, 2;

-- backlog_by_depot
SELECT d.name, count(*) AS pieces, sum(p.volume_m3), min(o.booked_on)
FROM orders o
JOIN pieces p ON p.order_id = o.id
JOIN depots d ON d.id = o.destination_depot_id
WHERE o.status = 'in transit' AND o.delivered_on IS NULL
GROUP BY 1 ORDER BY pieces DESC, 1;

-- latest_troubled_orders
SELECT o.id, o.booked_at, s.name, o.status
FROM orders o
JOIN shippers s ON s.id = o.shipper_id
WHERE s.tier = 'key' AND EXISTS (SELECT 1 FROM legs l WHERE l.order_id = o.id AND l.exception = 'breakdown')
ORDER BY o.booked_on DESC, o.id LIMIT 50;

-- cash_carried_by_drivers
SELECT w.name, k.week, count(*), sum(o.cash_on_delivery) AS cash
FROM orders o
JOIN legs l ON l.order_id = o.id
JOIN drivers w ON w.id = l.driver_id
JOIN calendar k ON k.day = l.run_on
WHERE o.cash_on_delivery IS NOT NULL AND l.kind = 'delivery' AND l.outcome = 'done' AND k.is_peak
GROUP BY 1, 2 ORDER BY cash DESC, 1, 2 LIMIT 25;

-- ignored_access_notes
SELECT e.body, l.outcome, count(*)
FROM orders o
JOIN legs l ON l.order_id = o.id
JOIN vehicles e ON e.id = l.vehicle_id
WHERE (lower(o.instructions) LIKE '%narrow%' OR o.needs_tail_lift AND o.piece_count > 10) AND l.kind = 'delivery'
GROUP BY 1, 2 ORDER BY 1, 2;

-- quotes_far_below_the_lane
SELECT id, shipper_id, per_kg, round(lane_per_kg, 4)
FROM (SELECT id, shipper_id, round(quoted_price / weight_kg, 4) AS per_kg,
             avg(quoted_price / weight_kg) OVER (PARTITION BY origin_depot_id, destination_depot_id) AS lane_per_kg
      FROM orders WHERE booked_on >= '2024-07-01' AND weight_kg >= 100) priced
WHERE per_kg < 0.5 * lane_per_kg
ORDER BY per_kg / lane_per_kg, id LIMIT 50;

-- dashboard_yield
SELECT "t0"."sector", "t0"."channel", sum("t0"."net_amount") AS "revenue", count(DISTINCT "t0"."order_id") AS "orders"
FROM (SELECT c.order_id, c.net_amount, o.channel, i.sector, t.class, k.year, k.quarter, r.division, v.family
      FROM charges c
      LEFT JOIN orders o ON o.id = c.order_id
      LEFT JOIN shippers s ON s.id = c.shipper_id
      LEFT JOIN industries i ON i.id = s.industry_id
      LEFT JOIN charge_types t ON t.id = c.charge_type_id
      LEFT JOIN calendar k ON k.day = c.invoiced_on
      LEFT JOIN depots d ON d.id = c.depot_id
      LEFT JOIN regions r ON r.id = d.region_id
      LEFT JOIN services v ON v.id = c.service_id) "t0"
WHERE "t0"."year" = 2024 AND "t0"."division" IN ('west', 'south') AND "t0"."class" IN ('freight', 'surcharge')
GROUP BY 1, 2 ORDER BY 1, 2;

-- last_invoice_run_export
SELECT c.invoice_id, c.line_no, s.name, s.tax_number, c.narrative, o.shipper_reference, c.ledger_account, c.net_amount, c.tax_amount, c.currency
FROM charges c
JOIN shippers s ON s.id = c.shipper_id
JOIN orders o ON o.id = c.order_id
WHERE c.invoiced_on = (SELECT max(invoiced_on) FROM charges)
ORDER BY s.name, c.invoice_id, c.line_no;

-- billed_against_quoted
SELECT k.quarter, o.channel, count(*), sum(o.quoted_price) AS quoted, sum(c.net_amount) AS billed
FROM orders o
JOIN charges c ON c.order_id = o.id AND c.shipper_id = o.shipper_id
JOIN calendar k ON k.day = o.booked_on
WHERE c.unit = 'kg' AND k.year = 2023
GROUP BY GROUPING SETS ((k.quarter, o.channel), (o.channel), ()) ORDER BY 1, 2;
