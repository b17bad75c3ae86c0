-- Write policies of the tables $1 that let every caller through, with no restrictive one beside them.
SELECT
  format('%I on %s', p.polname, p.polrelid::regclass) AS subject,
  CASE WHEN pg_get_expr(p.polqual, p.polrelid) = 'true' THEN 'lets anybody change or delete any row'
    ELSE 'lets anybody store any row, in any name' END AS problem,
  format('ALTER POLICY %I ON %s %s', p.polname, p.polrelid::regclass, concat_ws(' ',
    CASE WHEN pg_get_expr(p.polqual, p.polrelid) = 'true' THEN 'USING (<who may>)' END,
    CASE WHEN pg_get_expr(p.polwithcheck, p.polrelid) = 'true' THEN 'WITH CHECK (<who may>)' END
  )) AS fix
FROM pg_policy p
WHERE p.polrelid = ANY ($1::oid[]) AND p.polpermissive AND p.polcmd <> 'r'
  AND 'true' IN (pg_get_expr(p.polqual, p.polrelid), pg_get_expr(p.polwithcheck, p.polrelid))
  AND NOT EXISTS (
    SELECT FROM pg_policy r
    WHERE r.polrelid = p.polrelid AND NOT r.polpermissive AND r.polcmd IN (p.polcmd, '*')
  )
  -- A role of its own is a condition too.
  AND (0 = ANY (p.polroles) OR EXISTS (
    SELECT FROM pg_roles WHERE oid = ANY (p.polroles) AND NOT rolbypassrls AND NOT rolsuper AND rolname !~ 'admin|service'
  ))
