-- Whether using the roles $1 here would give some login a way into a database that is not its own.
-- Roles belong to the whole server, and whoever can switch to one can claim any uid.
WITH roles AS (
  SELECT oid FROM pg_roles WHERE rolname = ANY ($1::text[])
), databases AS (
  SELECT datdba
  FROM pg_database
  WHERE datname = current_database() OR oid IN (
    SELECT dbid FROM pg_shdepend
    WHERE refclassid = 'pg_authid'::regclass AND deptype = 'a' AND refobjid IN (SELECT oid FROM roles)
  )
), logins AS (
  SELECT oid, rolname, rolcreaterole
  FROM pg_roles login
  WHERE rolcanlogin AND NOT rolsuper AND (
    rolname = session_user OR EXISTS (SELECT FROM roles WHERE pg_has_role(login.oid, roles.oid, 'MEMBER'))
  )
)
SELECT to_json(EXISTS (
  SELECT FROM logins, databases
  WHERE NOT pg_has_role(logins.oid, databases.datdba, 'MEMBER')
    -- If no other database uses the roles, a member was put there for this one, unless it is
    -- left over from a set-up of its own.
    AND ((SELECT count(*) FROM databases) > 1 OR logins.rolcreaterole AND logins.rolname <> session_user)
))
