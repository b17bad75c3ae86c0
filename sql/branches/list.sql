-- The recorded branches, and any database that is marked $1 but has lost its record.
SELECT coalesce(json_agg(json_build_object(
  'name', coalesce(b.name, substr(d.datname, 4)),
  'database', coalesce(b.db_name, d.datname),
  'parent', b.parent_db,
  'ageSeconds', greatest(extract(epoch FROM now() - b.created_at)::bigint, 0),
  'bytes', CASE WHEN has_database_privilege(d.oid, 'CONNECT') THEN pg_database_size(d.oid) END,
  'isOrphan', b.name IS NULL OR d.oid IS NULL,
  'exists', d.oid IS NOT NULL
) ORDER BY b.created_at, d.datname), '[]')
FROM rebase.branches b
FULL JOIN (
  -- A database with another mark belongs to another project, whatever its name.
  SELECT oid, datname::text
  FROM pg_database, shobj_description(oid, 'pg_database') AS mark
  WHERE starts_with(datname, 'rb_') AND datname <> current_database()
    AND (mark = $1 OR mark IS NULL AND datname IN (SELECT db_name FROM rebase.branches))
) AS d ON d.datname = b.db_name
