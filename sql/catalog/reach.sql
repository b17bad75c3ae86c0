-- For each policy of the table $1, what its verdict can depend on: the tables whose other rows it may
-- read, however indirectly, and the columns that it or their policies name. `is_elevated` is for
-- what it reaches with somebody else's rights.
WITH RECURSIVE reached(policy, is_elevated, class, oid, number, is_read) AS (
  SELECT polname, false, 'pg_policy'::regclass::oid, oid, 0, false FROM pg_policy WHERE polrelid = $1::oid
  UNION
  SELECT reached.policy, reached.is_elevated OR CASE reached.class
    WHEN 'pg_proc'::regclass THEN (SELECT prosecdef FROM pg_proc WHERE oid = reached.oid)
    WHEN 'pg_class'::regclass THEN (
      SELECT relkind IN ('v', 'm') AND NOT coalesce(reloptions && '{security_invoker=true,security_invoker=on}', false)
      FROM pg_class WHERE oid = reached.oid
    )
    ELSE false
  END, next.*
  FROM reached, LATERAL (
    -- A policy depends on its own table even if it looks only at the row in hand.
    SELECT d.refclassid, d.refobjid, d.refobjsubid,
      d.refobjid <> p.polrelid OR concat(p.polqual, p.polwithcheck) ~ (':relid ' || p.polrelid || ' ')
    FROM pg_policy p JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid
    WHERE reached.class = 'pg_policy'::regclass AND p.oid = reached.oid
    UNION ALL
    SELECT 'pg_policy'::regclass, oid, 0, false FROM pg_policy
    WHERE reached.class = 'pg_class'::regclass AND reached.is_read AND polrelid = reached.oid AND polcmd IN ('r', '*')
    UNION ALL
    SELECT d.refclassid, d.refobjid, d.refobjsubid, true
    FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE reached.class = 'pg_class'::regclass AND reached.is_read AND r.ev_class = reached.oid
    UNION ALL
    -- A whole row, as in `is_fine(docs)`, is every column.
    SELECT d.refclassid, a.attrelid, a.attnum, false
    FROM pg_policy p
    JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass
    JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum > 0 AND NOT a.attisdropped
    WHERE reached.class = 'pg_policy'::regclass AND p.oid = reached.oid AND concat(p.polqual, p.polwithcheck) ~ ':varattno 0 '
    UNION ALL
    -- Postgres records nothing about a function's body, so that is read for names.
    SELECT named.class, named.oid, named.number, true
    FROM pg_proc f, lower(coalesce(pg_get_function_sqlbody(f.oid), f.prosrc)) AS body, LATERAL (
      SELECT 'pg_proc'::regclass, oid, 0 FROM pg_proc WHERE oid >= 16384 AND strpos(body, lower(proname)) > 0
      UNION ALL
      SELECT 'pg_class'::regclass, c.oid, a.attnum FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
      WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT a.attisdropped
        AND (strpos(body, lower(c.relname)) > 0 OR body ~ '\mexecute\M')
    ) AS named(class, oid, number)
    WHERE reached.class = 'pg_proc'::regclass AND f.oid = reached.oid AND f.pronamespace IS DISTINCT FROM to_regnamespace('rebase')
  ) AS next(class, oid, number, is_read)
)
SELECT coalesce(json_agg(DISTINCT jsonb_build_object(
  'policy', policy,
  'table', reached.oid::bigint,
  'is_read', is_read,
  'is_elevated', is_elevated,
  'column', (SELECT attname FROM pg_attribute WHERE attrelid = reached.oid AND attnum = number)
)), '[]')
FROM reached
WHERE class = 'pg_class'::regclass
