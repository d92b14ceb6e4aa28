CREATE TABLE orders (region TEXT, cents INTEGER);
INSERT INTO orders VALUES
  ('north', 12000), ('north', 8000), ('north', 4500), ('south', 30000), ('south', 2500), ('west', 99000);

CREATE TABLE refunds (region TEXT, cents INTEGER);
INSERT INTO refunds VALUES ('north', 4500), ('south', 1000);

-- Restricted.
CREATE TABLE customers (region TEXT, email TEXT, tax_id TEXT);
INSERT INTO customers VALUES
  ('north', 'n1@example.test', 'T-SYNTHETIC-101'), ('north', 'n2@example.test', 'T-SYNTHETIC-102'),
  ('north', 'n3@example.test', 'T-SYNTHETIC-103'), ('south', 's1@example.test', 'T-SYNTHETIC-201'),
  ('south', 's2@example.test', 'T-SYNTHETIC-202'), ('west', 'w1@example.test', 'T-SYNTHETIC-301');
