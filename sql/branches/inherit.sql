-- The statements that give the copy $2 what a template does not pass on from $1: who may connect,
-- and its settings, which policies may read.
SELECT coalesce(json_agg(statement), '[]')
FROM pg_database source, LATERAL (
  SELECT format('REVOKE ALL ON DATABASE %I FROM PUBLIC', $2::text)
  UNION ALL
  SELECT format(
    'GRANT %s ON DATABASE %I TO %s',
    privilege_type, $2::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
  )
  FROM aclexplode(coalesce(source.datacl, acldefault('d', source.datdba)))
  UNION ALL
  -- Going through the current value keeps a list, such as a search path, a list.
  SELECT format(
    'SELECT pg_catalog.set_config(%1$L, %2$L, true); ALTER %3$s DATABASE %4$I SET %1$I FROM CURRENT',
    option_name, option_value, CASE WHEN setrole <> 0 THEN format('ROLE %s IN', setrole::regrole) END, $2::text
  )
  FROM pg_db_role_setting, pg_options_to_table(setconfig)
  -- These two would change the transaction that copies them, and every call sets its own role.
  WHERE setdatabase = source.oid AND option_name NOT IN ('role', 'session_authorization')
) AS copied(statement)
WHERE source.datname = $1::text
