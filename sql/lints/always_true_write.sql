-- Write policies of the tables $1 that let every caller through, with no restrictive one beside
-- them that asks who that is.
SELECT
  format('%I on %s', p.polname, p.polrelid::regclass) AS subject,
  CASE WHEN reaches_all THEN 'lets anybody change or delete any row' ELSE 'lets anybody store any row, in any name' END AS problem,
  format('ALTER POLICY %I ON %s %s', p.polname, p.polrelid::regclass, concat_ws(' ',
    CASE WHEN reaches_all THEN 'USING (<who may>)' END, CASE WHEN stores_all THEN 'WITH CHECK (<who may>)' END
  )) AS fix
FROM pg_policy p
CROSS JOIN LATERAL (
  SELECT pg_get_expr(p.polqual, p.polrelid) IN ('true', '(1 = 1)'), pg_get_expr(p.polwithcheck, p.polrelid) IN ('true', '(1 = 1)')
) AS clauses(reaches_all, stores_all)
WHERE p.polrelid = ANY ($1::oid[]) AND p.polpermissive AND p.polcmd <> 'r' AND (reaches_all OR stores_all)
  AND NOT EXISTS (
    SELECT FROM pg_policy r
    WHERE r.polrelid = p.polrelid AND NOT r.polpermissive AND r.polcmd IN (p.polcmd, '*')
      AND concat(r.polqual, r.polwithcheck) ~ '\{(FUNCEXPR|SUBLINK|SQLVALUEFUNCTION) '
  )
  -- A role of its own is a condition too.
  AND (0 = ANY (p.polroles) OR EXISTS (
    SELECT FROM pg_roles WHERE oid = ANY (p.polroles) AND NOT rolbypassrls AND NOT rolsuper AND rolname !~ 'admin|service'
  ))
