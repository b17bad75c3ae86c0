-- Postgres applies a caller's condition before the policies, as an index would, only if all its
-- functions are leakproof. A policy's own conditions are exempt, and a unique index has another job.
SELECT
  i.indexrelid::regclass::text AS subject,
  'serves no caller''s filter, as row-level security keeps back functions and operators that are not leakproof' AS problem,
  CASE
    WHEN i.indkey[0] = 0 THEN 'store the expression in a generated column, and index and filter on that'
    WHEN am.amname = 'btree' THEN format('give %I a type such as text or bigint; or, unless the index is for sorting: DROP INDEX %s', a.attname, i.indexrelid::regclass)
    ELSE format('narrow each query by an indexed column too; and unless the table''s owner needs it: DROP INDEX %s', i.indexrelid::regclass)
  END AS fix
FROM pg_index i
JOIN pg_class t ON t.oid = i.indrelid AND t.relrowsecurity
JOIN pg_opclass c ON c.oid = i.indclass[0]
JOIN pg_am am ON am.oid = c.opcmethod AND am.amname IN ('btree', 'hash', 'gin', 'gist', 'spgist')
LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
WHERE i.indrelid = ANY ($1::oid[]) AND NOT i.indisunique AND NOT i.indisexclusion
  AND i.indexrelid NOT IN (SELECT oid FROM pg_class WHERE relname = ANY ($2::name[]))
  AND NOT EXISTS (SELECT FROM policy_columns WHERE attrelid = i.indrelid AND attnum = i.indkey[0])
  AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = i.indrelid AND contype = 'f' AND conkey[1] = i.indkey[0])
  -- A read policy that is plainly true is no barrier.
  AND (SELECT NOT bool_or(pg_get_expr(polqual, polrelid) = 'true') OR bool_or(NOT polpermissive)
       FROM pg_policy WHERE polrelid = i.indrelid AND polcmd IN ('r', '*'))
  AND (
    NOT EXISTS (
      SELECT FROM pg_amop o JOIN pg_operator op ON op.oid = o.amopopr JOIN pg_proc f ON f.oid = op.oprcode
      -- A trigram index has text's `=` too, but is not made for that.
      WHERE o.amopfamily = c.opcfamily AND f.proleakproof AND (op.oprname <> '=' OR am.amname = 'hash')
    )
    OR i.indkey[0] = 0 AND EXISTS (
      SELECT FROM regexp_matches(i.indexprs::text, ':(?:op)?funcid (\d+)', 'g') AS called
      JOIN pg_proc f ON f.oid = called[1]::oid AND NOT f.proleakproof
    )
  )
UNION ALL
SELECT DISTINCT
  format('%s.%I', attrelid::regclass, attname),
  format('is cast to text by %I, which no index on it can serve', polname),
  format('compare the bare column, and cast the other side to %s', atttypid::regtype)
FROM policy_columns JOIN pg_attribute USING (attrelid, attnum, attname)
WHERE is_cast AND is_looked_up AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = 0)
