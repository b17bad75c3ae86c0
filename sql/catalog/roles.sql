-- The roles named $1 that exist, as this login sees them.
SELECT coalesce(json_object_agg(r.rolname, json_build_object(
  'bypasses_rls', r.rolsuper OR r.rolbypassrls,
  'can_be_taken', pg_has_role(session_user, r.oid,
    CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END),
  'can_be_granted', pg_has_role(session_user, r.oid, 'MEMBER WITH ADMIN OPTION')
    OR current_setting('server_version_num')::int < 160000
      AND (SELECT rolcreaterole FROM pg_roles WHERE rolname = session_user),
  'inherits', ARRAY(
    SELECT rolname FROM pg_roles WHERE rolname = ANY ($1::text[]) AND pg_has_role(r.oid, oid, 'USAGE')
  )
)), '{}')
FROM pg_roles r
WHERE r.rolname = ANY ($1::text[])
