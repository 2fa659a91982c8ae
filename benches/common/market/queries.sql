-- department_sales
SELECT co.region, ca.department, sum(i.amount_cents), count(*)
FROM orders o
JOIN order_items i ON i.order_id = o.id
JOIN products p ON p.id = i.product_id
JOIN categories ca ON ca.id = p.category_id
JOIN customers c ON c.id = o.customer_id
JOIN cities ci ON ci.id = c.city_id
JOIN countries co ON co.id = ci.country_id
WHERE o.placed_on >= '2024-10-01' AND o.placed_on < '2024-11-01' AND o.status = 'delivered'
GROUP BY 1, 2 ORDER BY 1, 2;

-- premium_to_business
SELECT b.name, sum(i.amount_cents) AS cents
FROM brands b
JOIN products p ON p.brand_id = b.id
JOIN order_items i ON i.product_id = p.id
JOIN orders o ON o.id = i.order_id
JOIN customers c ON c.id = o.customer_id
JOIN payments pay ON pay.order_id = o.id
WHERE b.is_premium AND p.price_cents > 20000 AND c.kind = 'business' AND pay.method = 'invoice'
GROUP BY 1 ORDER BY cents DESC, 1 LIMIT 20;

-- late_and_panned
SELECT k.name, co.name, count(*), avg(s.days_late)
FROM shipments s
JOIN carriers k ON k.id = s.carrier_id
JOIN orders o ON o.id = s.order_id
JOIN order_items i ON i.order_id = o.id
JOIN reviews r ON r.item_id = i.id
JOIN customers c ON c.id = o.customer_id
JOIN cities ci ON ci.id = c.city_id
JOIN countries co ON co.id = ci.country_id
WHERE s.days_late > 3 AND r.stars <= 2 AND o.placed_on >= '2023-12-01' AND o.placed_on < '2024-01-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- wrong_size
SELECT b.name, se.name, count(*) AS returned
FROM returns t
JOIN order_items i ON i.id = t.item_id
JOIN products p ON p.id = i.product_id
JOIN categories ca ON ca.id = p.category_id
JOIN brands b ON b.id = p.brand_id
JOIN sellers se ON se.id = p.seller_id
WHERE t.reason = 'size' AND ca.department = 'fashion' AND t.returned_on >= '2024-07-01'
GROUP BY 1, 2 ORDER BY returned DESC, 1, 2 LIMIT 50;

-- campaign_yield
SELECT m.name, ca.department, count(DISTINCT c.id), sum(i.amount_cents)
FROM campaigns m
JOIN orders o ON o.campaign_id = m.id
JOIN customers c ON c.id = o.customer_id
JOIN order_items i ON i.order_id = o.id
JOIN products p ON p.id = i.product_id
JOIN categories ca ON ca.id = p.category_id
WHERE m.medium = 'email' AND o.channel = 'app' AND o.placed_on >= '2024-06-01' AND c.is_subscriber
GROUP BY 1, 2 ORDER BY 1, 2;

-- exports
SELECT origin.name, destination.region, sum(i.amount_cents)
FROM sellers se
JOIN cities sc ON sc.id = se.city_id
JOIN countries origin ON origin.id = sc.country_id
JOIN products p ON p.seller_id = se.id
JOIN order_items i ON i.product_id = p.id
JOIN orders o ON o.id = i.order_id
JOIN customers c ON c.id = o.customer_id
JOIN cities cc ON cc.id = c.city_id
JOIN countries destination ON destination.id = cc.country_id
WHERE origin.region = 'south' AND destination.id <> origin.id AND se.is_verified AND o.placed_on >= '2024-01-01'
GROUP BY 1, 2 ORDER BY 1, 2;

-- disputes
SELECT se.name, k.name, count(*) AS disputed, sum(i.amount_cents)
FROM payments pay
JOIN orders o ON o.id = pay.order_id
JOIN shipments s ON s.order_id = o.id
JOIN carriers k ON k.id = s.carrier_id
JOIN order_items i ON i.order_id = o.id
JOIN products p ON p.id = i.product_id
JOIN sellers se ON se.id = p.seller_id
WHERE pay.state = 'disputed' AND NOT se.is_verified
GROUP BY 1, 2 ORDER BY disputed DESC, 1, 2 LIMIT 50;

-- bought_together
SELECT other_category.name, count(*) AS together
FROM categories ca
JOIN products p ON p.category_id = ca.id
JOIN order_items i ON i.product_id = p.id
JOIN order_items other ON other.order_id = i.order_id AND other.id <> i.id
JOIN products other_product ON other_product.id = other.product_id
JOIN categories other_category ON other_category.id = other_product.category_id
WHERE ca.name = 'category 31'
GROUP BY 1 ORDER BY together DESC, 1 LIMIT 10;

-- backlog
SELECT ci.name, se.name, count(*) AS lines, min(o.placed_on)
FROM orders o
JOIN payments pay ON pay.order_id = o.id
JOIN customers c ON c.id = o.customer_id
JOIN cities ci ON ci.id = c.city_id
JOIN order_items i ON i.order_id = o.id
JOIN products p ON p.id = i.product_id
JOIN sellers se ON se.id = p.seller_id
WHERE o.status = 'open' AND o.placed_on >= '2024-12-01' AND pay.state = 'settled' AND ci.population > 500000
GROUP BY 1, 2 ORDER BY lines DESC, 1, 2 LIMIT 100;

-- lapsed_critics
SELECT co.name, count(DISTINCT c.id)
FROM reviews r
JOIN products p ON p.id = r.product_id
JOIN categories ca ON ca.id = p.category_id
JOIN customers c ON c.id = r.customer_id
JOIN cities ci ON ci.id = c.city_id
JOIN countries co ON co.id = ci.country_id
WHERE r.stars = 1 AND ca.department = 'electronics' AND p.price_cents > 10000
  AND NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id AND o.placed_on > r.written_on)
GROUP BY 1 ORDER BY 1;

-- seller_scorecard
SELECT se.name, count(*), count(t.item_id), avg(r.stars), avg(s.days_late)
FROM sellers se
JOIN products p ON p.seller_id = se.id
JOIN order_items i ON i.product_id = p.id
JOIN shipments s ON s.order_id = i.order_id
LEFT JOIN returns t ON t.item_id = i.id
LEFT JOIN reviews r ON r.item_id = i.id
WHERE se.id BETWEEN 4 AND 10 AND s.shipped_on >= '2024-07-01'
GROUP BY 1 ORDER BY 1;

-- damaged_far_away
SELECT k.name, ca.department, count(*), sum(i.amount_cents)
FROM countries co
JOIN cities ci ON ci.country_id = co.id
JOIN customers c ON c.city_id = ci.id
JOIN orders o ON o.customer_id = c.id
JOIN shipments s ON s.order_id = o.id
JOIN carriers k ON k.id = s.carrier_id
JOIN order_items i ON i.order_id = o.id
JOIN returns t ON t.item_id = i.id
JOIN products p ON p.id = i.product_id
JOIN categories ca ON ca.id = p.category_id
WHERE co.region IN ('west', 'islands') AND t.reason IN ('damaged', 'late') AND NOT k.is_express
GROUP BY 1, 2 ORDER BY 1, 2;
