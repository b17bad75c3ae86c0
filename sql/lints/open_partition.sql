-- Partitions of the guarded tables $1 that others may use directly, where the parent's policies do not apply.
SELECT
  c.oid::regclass::text AS subject,
  format('is a partition of %s that is granted by itself, and so is open past its policies', parent.oid::regclass) AS problem,
  format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', c.oid::regclass) AS fix
FROM pg_class c
JOIN pg_class parent ON parent.oid = pg_partition_root(c.oid) AND parent.relrowsecurity
WHERE c.relispartition AND NOT c.relrowsecurity AND parent.oid = ANY ($1::oid[])
  AND EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee <> c.relowner)
