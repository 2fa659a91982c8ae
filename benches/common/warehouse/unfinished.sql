-- heavy_for_their_commodity
SELECT p.packaging, count(*)
FROM pieces p
WHERE p.received_on BETWEEN '2024-06-01' AND '2024-06-30'
  AND p.declared_kg > (SELECT 3 * avg(q.declared_kg) FROM pieces q WHERE q.commodity_id = p.commodity_id)
GROUP BY 1 ORDER BY 1;

-- long_stops_for_their_depot
SELECT d.kind, count(*), max(l.dwell_minutes)
FROM legs l JOIN depots d ON d.id = l.from_depot_id
WHERE l.run_on BETWEEN '2024-12-01' AND '2024-12-14'
  AND l.dwell_minutes > (SELECT avg(m.dwell_minutes) + 2 * stddev(m.dwell_minutes) FROM legs m
                         WHERE m.from_depot_id = l.from_depot_id AND m.run_on >= '2024-10-01')
GROUP BY 1 ORDER BY 1;

-- accounts_that_carry_a_depot
WITH billed AS (
    SELECT shipper_id, depot_id, sum(net_amount) AS net FROM charges WHERE invoiced_on >= '2024-07-01' GROUP BY 1, 2
)
SELECT b.depot_id, count(*), sum(b.net)
FROM billed b
WHERE b.net > (SELECT sum(c.net) / 20 FROM billed c WHERE c.depot_id = b.depot_id)
GROUP BY 1 ORDER BY 1;

-- accounts_that_grew_each_quarter
WITH booked AS (
    SELECT o.shipper_id, k.year, k.quarter, sum(o.quoted_price) AS price
    FROM orders o JOIN calendar k ON k.day = o.booked_on GROUP BY 1, 2, 3
)
SELECT count(*), sum(q3.price - q1.price)
FROM booked q1, booked q2, booked q3
WHERE (q1.year, q1.quarter, q2.year, q2.quarter, q3.year, q3.quarter) = (2024, 1, 2024, 2, 2024, 3)
  AND q2.shipper_id = q1.shipper_id AND q3.shipper_id = q1.shipper_id AND q1.price < q2.price AND q2.price < q3.price;
