-- Who is setting which database up, and which of the schemas $1 are missing.
SELECT json_build_object(
  'name', rolname,
  'is_superuser', rolsuper,
  'can_create_roles', rolsuper OR rolcreaterole,
  'has_grant_options', current_setting('server_version_num')::int >= 160000,
  'database_oid', (SELECT oid::bigint FROM pg_database WHERE datname = current_database()),
  'missing_schemas', ARRAY(SELECT unnest($1::text[]) EXCEPT SELECT nspname FROM pg_namespace)
)
FROM pg_roles
WHERE rolname = session_user
