-- traffic_by_territory
SELECT r.territory, s.technology, count(*), sum(c.seconds) / 60 AS minutes
FROM calls c
JOIN calendar d ON d.day = c.day
JOIN sites s ON s.id = c.site_id
JOIN regions r ON r.id = s.region_id
WHERE d.quarter = 3
GROUP BY ROLLUP (r.territory, s.technology) ORDER BY 1, 2;

-- worst_rural_sites
SELECT s.name, s.vendor, count(*) AS calls, round(avg((c.outcome = 'dropped')::int), 4) AS drop_rate
FROM calls c
JOIN sites s ON s.id = c.site_id
WHERE s.terrain = 'rural' AND s.technology = '3g'
GROUP BY 1, 2 HAVING count(*) >= 20 ORDER BY drop_rate DESC, 1 LIMIT 25;

-- outage_victims
SELECT a.segment, p.family, count(DISTINCT l.id) AS lines, count(*) AS dropped
FROM calls c
JOIN sites s ON s.id = c.site_id
JOIN regions r ON r.id = s.region_id
JOIN lines l ON l.id = c.line_id
JOIN accounts a ON a.id = l.account_id
JOIN plans p ON p.id = l.plan_id
WHERE r.name = 'region 5' AND c.day BETWEEN '2024-06-10' AND '2024-06-16' AND c.outcome = 'dropped'
GROUP BY 1, 2 ORDER BY 1, 2;

-- corporate_calls_abroad
SELECT t.zone, d.quarter, count(*), sum(c.charge_cents)
FROM calls c
JOIN destinations t ON t.id = c.destination_id
JOIN calendar d ON d.day = c.day
JOIN lines l ON l.id = c.line_id
JOIN plans p ON p.id = l.plan_id
JOIN accounts a ON a.id = l.account_id
WHERE t.zone <> 'home' AND p.family = 'corporate' AND a.segment = 'business'
GROUP BY CUBE (t.zone, d.quarter) ORDER BY 1, 2;

-- satellite_spenders
SELECT a.name, a.segment, count(*), sum(c.charge_cents) AS cents
FROM calls c
JOIN destinations t ON t.id = c.destination_id
JOIN lines l ON l.id = c.line_id
JOIN accounts a ON a.id = l.account_id
WHERE t.zone = 'satellite'
GROUP BY 1, 2 ORDER BY cents DESC, 1 LIMIT 20;

-- holiday_calling
SELECT d.day, p.family, count(*), round(avg(c.seconds), 1)
FROM calendar d
JOIN calls c ON c.day = d.day
JOIN lines l ON l.id = c.line_id
JOIN plans p ON p.id = l.plan_id
WHERE d.is_holiday
GROUP BY 1, 2 ORDER BY 1, 2;

-- weekly_drop_trend
WITH weekly AS (
    SELECT d.week, count(*) AS calls, count(*) FILTER (WHERE c.outcome = 'dropped') AS dropped
    FROM calls c
    JOIN calendar d ON d.day = c.day
    GROUP BY 1)
SELECT week, calls, dropped, round(sum(dropped) OVER recent / sum(calls) OVER recent, 4) AS four_week_rate
FROM weekly WINDOW recent AS (ORDER BY week ROWS 3 PRECEDING) ORDER BY 1;

-- fastest_growing_sites
WITH monthly AS (
    SELECT c.site_id, d.month, sum(c.seconds) AS seconds
    FROM calls c
    JOIN calendar d ON d.day = c.day
    WHERE d.month IN ('2024-10-01', '2024-11-01')
    GROUP BY 1, 2)
SELECT s.name, s.technology, oct.seconds, nov.seconds - oct.seconds AS growth
FROM monthly oct
JOIN monthly nov ON nov.site_id = oct.site_id
JOIN sites s ON s.id = oct.site_id
WHERE oct.month = '2024-10-01' AND nov.month = '2024-11-01'
ORDER BY growth DESC, 1 LIMIT 20;

-- returned_calls
SELECT p.family, count(DISTINCT c.id)
FROM calls c
JOIN calls back ON back.line_id = c.peer_line_id AND back.peer_line_id = c.line_id
JOIN lines l ON l.id = c.line_id
JOIN plans p ON p.id = l.plan_id
WHERE c.day BETWEEN '2024-09-02' AND '2024-09-08' AND back.started_at > c.started_at AND back.day <= c.day + 30
GROUP BY 1 ORDER BY 1;

-- redial_after_drop
SELECT s.technology, count(*) AS dropped,
       count(*) FILTER (WHERE EXISTS (
           SELECT 1 FROM calls again
           WHERE again.line_id = c.line_id AND again.day = c.day AND again.started_at > c.started_at)) AS redialled
FROM calls c
JOIN sites s ON s.id = c.site_id
WHERE c.outcome = 'dropped' AND c.day BETWEEN '2024-03-04' AND '2024-03-17'
GROUP BY 1 ORDER BY 1;

-- one_day_between_territories
SELECT ra.territory, rb.territory, count(*), sum(c.seconds)
FROM calls c
JOIN lines la ON la.id = c.line_id
JOIN accounts a ON a.id = la.account_id
JOIN regions ra ON ra.id = a.region_id
JOIN lines lb ON lb.id = c.peer_line_id
JOIN accounts b ON b.id = lb.account_id
JOIN regions rb ON rb.id = b.region_id
WHERE c.day = '2024-05-15'
GROUP BY 1, 2 ORDER BY 1, 2;

-- new_phones_on_old_sites
SELECT r.name, count(*) AS calls, round(avg(c.signal_dbm), 1)
FROM calls c
JOIN lines l ON l.id = c.line_id
JOIN handsets h ON h.id = l.handset_id
JOIN sites s ON s.id = c.site_id
JOIN regions r ON r.id = s.region_id
WHERE h.has_5g AND h.tier = 'flagship' AND h.released_in >= 2023 AND s.technology = '3g' AND c.day >= '2024-07-01'
GROUP BY 1 ORDER BY calls DESC, 1;

-- visitors_to_highlands
SELECT home.name, d.is_weekend, count(DISTINCT c.line_id) AS visitors
FROM calls c
JOIN calendar d ON d.day = c.day
JOIN sites s ON s.id = c.site_id
JOIN regions r ON r.id = s.region_id
JOIN lines l ON l.id = c.line_id
JOIN sites hs ON hs.id = l.home_site_id
JOIN regions home ON home.id = hs.region_id
WHERE r.territory = 'highlands' AND home.territory <> 'highlands' AND d.month IN ('2024-07-01', '2024-08-01')
GROUP BY 1, 2 ORDER BY visitors DESC, 1, 2 LIMIT 20;

-- largest_accounts_usage
WITH largest AS (
    SELECT l.account_id, count(*) AS lines
    FROM lines l
    JOIN accounts a ON a.id = l.account_id
    WHERE a.segment = 'business'
    GROUP BY 1 ORDER BY lines DESC, 1 LIMIT 10)
SELECT g.account_id, g.lines, t.zone, count(*), sum(c.charge_cents)
FROM largest g
JOIN lines l ON l.account_id = g.account_id
JOIN calls c ON c.line_id = l.id
JOIN destinations t ON t.id = c.destination_id
GROUP BY 1, 2, 3 ORDER BY 1, 3;

-- silent_lines
SELECT p.family, p.is_retired, count(*)
FROM lines l
JOIN plans p ON p.id = l.plan_id
WHERE l.closed_on IS NULL
  AND NOT EXISTS (SELECT 1 FROM calls c WHERE c.line_id = l.id AND c.day >= '2024-10-01')
  AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.line_id = l.id AND o.ordered_on >= '2024-10-01')
GROUP BY 1, 2 ORDER BY 1, 2;

-- call_length_by_tier
SELECT h.tier, percentile_disc(ARRAY[0.5, 0.9, 0.99]) WITHIN GROUP (ORDER BY c.seconds)
FROM calls c
JOIN lines l ON l.id = c.line_id
JOIN handsets h ON h.id = l.handset_id
WHERE c.outcome = 'completed' AND c.day >= '2024-02-01' AND c.day < '2024-03-01'
GROUP BY 1 ORDER BY 1;

-- usage_deciles
WITH used AS (
    SELECT c.line_id, sum(c.seconds) AS seconds, sum(c.charge_cents) AS cents
    FROM calls c
    JOIN lines l ON l.id = c.line_id
    JOIN plans p ON p.id = l.plan_id
    WHERE p.family = 'prepaid' AND c.day >= '2024-12-01'
    GROUP BY 1)
SELECT decile, count(*), sum(seconds), sum(cents)
FROM (SELECT *, ntile(10) OVER (ORDER BY seconds, line_id) AS decile FROM used) ranked
GROUP BY 1 ORDER BY 1;

-- latest_costly_calls
SELECT c.started_at, l.number, t.name, c.charge_cents
FROM calls c
JOIN destinations t ON t.id = c.destination_id
JOIN lines l ON l.id = c.line_id
JOIN accounts a ON a.id = l.account_id
WHERE t.zone = 'far' AND c.charge_cents > 1500 AND a.credit_band >= 4 AND a.segment = 'contract'
ORDER BY c.day DESC, c.id DESC LIMIT 50;

-- billing_summary
SELECT d.month, a.segment, r.territory, count(*), sum(i.total_cents)
FROM invoices i
JOIN calendar d ON d.day = i.issued_on
JOIN accounts a ON a.id = i.account_id
JOIN regions r ON r.id = a.region_id
WHERE d.quarter = 4
GROUP BY ROLLUP (d.month, a.segment, r.territory) ORDER BY 1, 2, 3;

-- debt_ageing
SELECT a.credit_band, least((date '2024-12-31' - i.issued_on) / 30, 6) AS months, count(*), sum(i.total_cents)
FROM invoices i
JOIN accounts a ON a.id = i.account_id
WHERE i.status IN ('open', 'overdue') AND NOT a.has_autopay AND i.method <> 'debit'
GROUP BY 1, 2 ORDER BY 1, 2;

-- bill_shock
WITH billed AS (
    SELECT i.account_id, i.issued_on, i.total_cents,
           avg(i.total_cents) OVER (PARTITION BY i.account_id ORDER BY i.issued_on ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING) AS usual
    FROM invoices i
    JOIN accounts a ON a.id = i.account_id
    WHERE a.segment = 'business')
SELECT account_id, issued_on, total_cents, round(total_cents / usual, 2) AS ratio
FROM billed WHERE total_cents > 2 * usual ORDER BY ratio DESC, 1, 2 LIMIT 30;

-- overdue_twice_running
SELECT r.name, count(DISTINCT a.id) AS accounts, sum(later.total_cents)
FROM invoices i
JOIN invoices later ON later.account_id = i.account_id AND later.issued_on > i.issued_on AND later.issued_on <= i.issued_on + 31
JOIN accounts a ON a.id = i.account_id
JOIN regions r ON r.id = a.region_id
WHERE i.status = 'overdue' AND later.status = 'overdue'
GROUP BY 1 ORDER BY accounts DESC, 1;

-- slow_payers
WITH delays AS (
    SELECT a.id, a.region_id, avg(i.paid_on - i.issued_on) AS days
    FROM invoices i
    JOIN accounts a ON a.id = i.account_id
    WHERE i.status = 'paid' AND i.method IN ('card', 'cash', 'transfer')
    GROUP BY 1, 2)
SELECT r.name, round(usual.days, 1), count(*)
FROM delays x
JOIN (SELECT region_id, avg(days) AS days FROM delays GROUP BY 1) usual ON usual.region_id = x.region_id
JOIN regions r ON r.id = x.region_id
WHERE x.days > 2 * usual.days
GROUP BY 1, 2 ORDER BY 1;

-- extras_against_usage
WITH used AS (
    SELECT l.account_id, sum(c.charge_cents) AS cents
    FROM calls c
    JOIN lines l ON l.id = c.line_id
    WHERE c.day >= '2024-10-01' AND c.day < '2024-11-01'
    GROUP BY 1)
SELECT a.segment, sign(i.extra_cents - coalesce(u.cents, 0)) AS direction, count(*), sum(i.extra_cents - coalesce(u.cents, 0))
FROM invoices i
JOIN accounts a ON a.id = i.account_id
LEFT JOIN used u ON u.account_id = i.account_id
WHERE i.issued_on >= '2024-11-01' AND i.issued_on < '2024-12-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- flagships_sold_to_debtors
SELECT o.channel, a.credit_band, count(*), sum(o.amount_cents)
FROM orders o
JOIN handsets h ON h.id = o.handset_id
JOIN lines l ON l.id = o.line_id
JOIN accounts a ON a.id = l.account_id
WHERE o.kind = 'handset' AND h.tier = 'flagship' AND o.amount_cents > 80000
  AND EXISTS (SELECT 1 FROM invoices i WHERE i.account_id = a.id AND i.status = 'overdue' AND i.issued_on < o.ordered_on)
GROUP BY 1, 2 ORDER BY 1, 2;

-- best_stores
SELECT territory, place, name, cents
FROM (SELECT r.territory, s.name, sum(o.amount_cents) AS cents,
             rank() OVER (PARTITION BY r.territory ORDER BY sum(o.amount_cents) DESC) AS place
      FROM orders o
      JOIN stores s ON s.id = o.store_id
      JOIN regions r ON r.id = s.region_id
      WHERE o.channel = 'store' AND o.status = 'fulfilled'
      GROUP BY 1, 2) ranked
WHERE place <= 5 ORDER BY 1, 2, 3;

-- channel_mix
SELECT d.month, o.channel, count(*), round(100.0 * count(*) / sum(count(*)) OVER (PARTITION BY d.month), 1) AS share
FROM orders o
JOIN calendar d ON d.day = o.ordered_on
JOIN lines l ON l.id = o.line_id
JOIN accounts a ON a.id = l.account_id
WHERE a.segment <> 'business' AND o.status <> 'cancelled'
GROUP BY 1, 2 ORDER BY 1, 2;

-- maker_switching
SELECT owned.maker, bought.maker, count(*) AS orders
FROM orders o
JOIN handsets bought ON bought.id = o.handset_id
JOIN lines l ON l.id = o.line_id
JOIN handsets owned ON owned.id = l.handset_id
WHERE o.kind = 'handset' AND o.status = 'fulfilled' AND owned.maker <> bought.maker AND owned.released_in <= 2021 AND NOT owned.has_5g
GROUP BY 1, 2 ORDER BY orders DESC, 1, 2 LIMIT 25;

-- accessory_attach_rate
SELECT h.tier, s.format, count(DISTINCT o.id) AS handsets, count(DISTINCT extra.id) AS accessories
FROM orders o
JOIN handsets h ON h.id = o.handset_id
JOIN stores s ON s.id = o.store_id
LEFT JOIN orders extra ON extra.line_id = o.line_id AND extra.kind = 'accessory'
                      AND extra.ordered_on BETWEEN o.ordered_on AND o.ordered_on + 30
WHERE o.kind = 'handset' AND o.channel = 'store'
GROUP BY GROUPING SETS ((h.tier), (s.format), ()) ORDER BY 1, 2;

-- usage_around_plan_change
SELECT p.family, n.fee_cents > p.fee_cents AS is_upgrade,
       sum(c.seconds) FILTER (WHERE c.day < o.ordered_on) AS before, sum(c.seconds) FILTER (WHERE c.day >= o.ordered_on) AS after
FROM orders o
JOIN plans n ON n.id = o.new_plan_id
JOIN lines l ON l.id = o.line_id
JOIN plans p ON p.id = l.plan_id
JOIN calls c ON c.line_id = o.line_id AND c.day BETWEEN o.ordered_on - 30 AND o.ordered_on + 29
WHERE o.kind = 'plan change' AND o.status = 'fulfilled' AND o.ordered_on >= '2024-06-01' AND o.ordered_on < '2024-08-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- sim_swap_fraud
SELECT l.number, o.ordered_on, o.channel, count(*), sum(c.charge_cents) AS cents
FROM orders o
JOIN lines l ON l.id = o.line_id
JOIN calls c ON c.line_id = o.line_id AND c.day BETWEEN o.ordered_on AND o.ordered_on + 3
JOIN destinations t ON t.id = c.destination_id
WHERE o.kind = 'sim swap' AND t.zone IN ('far', 'satellite')
GROUP BY 1, 2, 3 ORDER BY cents DESC, 1, 2, 3 LIMIT 20;

-- days_between_orders
SELECT previous_kind, kind, count(*), round(avg(gap), 1)
FROM (SELECT o.kind, lag(o.kind) OVER history AS previous_kind, o.ordered_on - lag(o.ordered_on) OVER history AS gap
      FROM orders o
      JOIN lines l ON l.id = o.line_id
      JOIN plans p ON p.id = l.plan_id
      WHERE p.family IN ('basic', 'unlimited')
      WINDOW history AS (PARTITION BY o.line_id ORDER BY o.id)) steps
WHERE previous_kind IS NOT NULL
GROUP BY 1, 2 ORDER BY 1, 2;

-- upgrade_prospects
SELECT l.number, h.name, count(*) AS calls
FROM lines l
JOIN handsets h ON h.id = l.handset_id
JOIN sites s ON s.id = l.home_site_id
JOIN accounts a ON a.id = l.account_id
JOIN calls c ON c.line_id = l.id
WHERE NOT h.has_5g AND h.released_in <= 2018 AND s.technology = '5g' AND s.terrain = 'urban'
  AND a.segment = 'contract' AND a.credit_band <= 2 AND l.closed_on IS NULL
  AND NOT EXISTS (SELECT 1 FROM orders o WHERE o.line_id = l.id AND o.kind = 'handset')
GROUP BY 1, 2 ORDER BY calls DESC, 1 LIMIT 50;

-- franchise_complaints
SELECT s.name, count(DISTINCT o.id) AS orders, count(t.id) AS tickets, round(avg(t.rating), 2)
FROM stores s
JOIN regions r ON r.id = s.region_id
JOIN orders o ON o.store_id = s.id
LEFT JOIN tickets t ON t.order_id = o.id
WHERE s.format = 'franchise' AND r.territory IN ('plains', 'highlands')
GROUP BY 1 ORDER BY tickets DESC, 1 LIMIT 20;

-- resolution_times
SELECT t.topic, a.segment, count(*), round(avg(t.resolved_on - t.opened_on), 1), round(avg(t.rating), 2)
FROM tickets t
JOIN lines l ON l.id = t.line_id
JOIN accounts a ON a.id = l.account_id
WHERE t.resolved_on IS NOT NULL
GROUP BY ROLLUP (t.topic, a.segment) ORDER BY 1, 2;

-- disputed_invoices
SELECT r.territory, i.method, count(*), sum(i.extra_cents), round(avg(t.rating), 2)
FROM tickets t
JOIN invoices i ON i.id = t.invoice_id
JOIN accounts a ON a.id = i.account_id
JOIN regions r ON r.id = a.region_id
WHERE t.topic = 'billing' AND t.opened_on >= '2024-07-01' AND i.issued_on >= '2024-06-15' AND (i.status = 'disputed' OR i.extra_cents > 15000)
GROUP BY 1, 2 ORDER BY 1, 2;

-- signal_before_urgent_tickets
SELECT s.vendor, s.technology, count(DISTINCT t.id), round(avg(c.signal_dbm), 1)
FROM tickets t
JOIN sites s ON s.id = t.site_id
JOIN calls c ON c.site_id = t.site_id AND c.day BETWEEN t.opened_on - 7 AND t.opened_on
WHERE t.topic = 'coverage' AND t.priority = 'urgent' AND t.opened_on >= '2024-11-01' AND t.opened_on < '2024-12-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- repeat_contacts
SELECT t.topic, count(*) AS reopened, round(avg(t.rating), 2)
FROM tickets t
WHERE t.opened_on >= '2024-04-01' AND t.opened_on < '2024-10-01'
  AND EXISTS (SELECT 1 FROM tickets again
              WHERE again.line_id = t.line_id AND again.topic = t.topic AND again.opened_on > t.resolved_on AND again.opened_on <= t.resolved_on + 30)
GROUP BY 1 ORDER BY 1;

-- churn_by_dropped_calls
WITH experience AS (
    SELECT line_id, count(*) FILTER (WHERE outcome = 'dropped') AS dropped
    FROM calls WHERE day < '2024-04-01' GROUP BY 1)
SELECT p.family, least(e.dropped, 3) AS dropped, count(*), count(l.closed_on) AS closed
FROM experience e
JOIN lines l ON l.id = e.line_id
JOIN plans p ON p.id = l.plan_id
GROUP BY 1, 2 ORDER BY 1, 2;

-- lines_at_risk
SELECT p.family, count(*), sum(p.fee_cents)
FROM (SELECT line_id FROM calls WHERE outcome = 'dropped' AND day >= '2024-07-01'
      INTERSECT
      SELECT line_id FROM tickets WHERE rating <= 2
      EXCEPT
      SELECT line_id FROM orders WHERE kind IN ('handset', 'plan change') AND ordered_on >= '2024-07-01') risky
JOIN lines l ON l.id = risky.line_id
JOIN plans p ON p.id = l.plan_id
WHERE l.closed_on IS NULL
GROUP BY 1 ORDER BY 1;

-- stopped_calling_abroad
WITH abroad AS (
    SELECT l.account_id, d.quarter
    FROM calls c
    JOIN destinations t ON t.id = c.destination_id
    JOIN calendar d ON d.day = c.day
    JOIN lines l ON l.id = c.line_id
    WHERE t.zone IN ('near', 'far'))
SELECT r.territory, a.segment, count(*)
FROM (SELECT account_id FROM abroad WHERE quarter <= 2 EXCEPT SELECT account_id FROM abroad WHERE quarter > 2) lapsed
JOIN accounts a ON a.id = lapsed.account_id
JOIN regions r ON r.id = a.region_id
GROUP BY 1, 2 ORDER BY 1, 2;

-- revenue_by_source
WITH revenue AS (
    SELECT 'fees' AS source, account_id, issued_on AS day, fee_cents AS cents FROM invoices
    UNION ALL
    SELECT 'sales', l.account_id, o.ordered_on, o.amount_cents FROM orders o JOIN lines l ON l.id = o.line_id WHERE o.status = 'fulfilled'
    UNION ALL
    SELECT 'usage', l.account_id, c.day, c.charge_cents FROM calls c JOIN lines l ON l.id = c.line_id WHERE c.charge_cents > 0)
SELECT r.name, v.source, sum(v.cents)
FROM revenue v
JOIN accounts a ON a.id = v.account_id
JOIN regions r ON r.id = a.region_id
WHERE r.territory = 'coast' AND v.day >= '2024-10-01'
GROUP BY ROLLUP (r.name, v.source) ORDER BY 1, 2;

-- contacts_before_leaving
WITH leavers AS (
    SELECT l.id, l.closed_on
    FROM lines l
    JOIN plans p ON p.id = l.plan_id
    WHERE l.closed_on >= '2024-10-01' AND p.family <> 'prepaid')
SELECT contact, count(*)
FROM (SELECT v.id, 'ticket: ' || t.topic AS contact FROM leavers v JOIN tickets t ON t.line_id = v.id AND t.opened_on BETWEEN v.closed_on - 90 AND v.closed_on
      UNION
      SELECT v.id, 'order: ' || o.kind FROM leavers v JOIN orders o ON o.line_id = v.id AND o.ordered_on >= v.closed_on - 90) contacts
GROUP BY 1 ORDER BY 1;

-- top_billed_accounts
WITH top AS (
    SELECT account_id, sum(total_cents) AS cents
    FROM invoices WHERE issued_on >= '2024-07-01'
    GROUP BY 1 ORDER BY cents DESC, 1 LIMIT 25)
SELECT a.name, top.cents,
       (SELECT count(*) FROM lines l JOIN tickets t ON t.line_id = l.id WHERE l.account_id = a.id) AS tickets,
       (SELECT max(o.ordered_on) FROM lines l JOIN orders o ON o.line_id = l.id WHERE l.account_id = a.id) AS last_order
FROM top
JOIN accounts a ON a.id = top.account_id
ORDER BY top.cents DESC, 1;
