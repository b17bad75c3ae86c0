-- Roles outlive their database, so a build that was cut short would leave them in the next one's way.
DO $$
DECLARE
  name text;
BEGIN
  FOR name IN SELECT rolname FROM pg_roles WHERE oid >= 16384 LOOP
    EXECUTE format('DROP ROLE %I', name);
  END LOOP;
END $$
