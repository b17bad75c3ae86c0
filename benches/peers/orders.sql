-- 1,000 owners with 1,000 orders each, a quarter of them paid. Owners take turns, as in a live
-- table, so no two of one owner's orders share a page. workload.rs relies on these numbers.
CREATE TABLE orders (
  id         bigint GENERATED ALWAYS AS IDENTITY,
  owner_id   text NOT NULL,
  status     text NOT NULL,
  total      numeric(10, 2) NOT NULL,
  created_at timestamptz NOT NULL DEFAULT now(),
  note       text,
  meta       jsonb
);

INSERT INTO orders (owner_id, status, total, created_at, note, meta)
SELECT
  format('u%s', n % 1000),
  CASE n / 1000 % 4 WHEN 0 THEN 'paid' WHEN 1 THEN 'pending' WHEN 2 THEN 'shipped' ELSE 'cancelled' END,
  n % 99991 * 0.01,
  '2024-01-01Z'::timestamptz + make_interval(secs => 30 * n),
  format('order note %s, ref %s', md5('note' || n), md5('ref' || n)),
  jsonb_build_object(
    'channel', CASE n % 3 WHEN 0 THEN 'web' WHEN 1 THEN 'ios' ELSE 'android' END,
    'items', n % 7 + 1,
    'gift', n % 11 = 0
  )
FROM generate_series(1, 1000000) AS n;

-- Built after the rows are in, which is several times faster.
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE INDEX ON orders (owner_id, created_at DESC, id DESC);

-- The peers connect as the table's owner, whom this does not bind.
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_orders ON orders USING (owner_id = (SELECT rebase.uid()));
