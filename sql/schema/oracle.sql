-- Whether two queries are the same once Postgres has parsed them, or null if one of them is wrong.
-- Neither is planned or run. `stored` has been printed once already, which can respell it, so
-- `declared` may be printed twice.
CREATE FUNCTION pg_temp.is_same(declared text, stored text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  verdict boolean;
BEGIN
  EXECUTE 'CREATE TEMP VIEW _stored AS ' || stored;
  EXECUTE 'CREATE TEMP VIEW _declared AS ' || declared;
  stored := pg_get_viewdef('pg_temp._stored');
  declared := pg_get_viewdef('pg_temp._declared');
  IF declared <> stored THEN
    EXECUTE 'CREATE TEMP VIEW _again AS ' || declared;
    declared := pg_get_viewdef('pg_temp._again');
  END IF;
  verdict := declared = stored;
  -- This takes the views away again.
  RAISE no_data_found;
EXCEPTION
  WHEN insufficient_privilege THEN RAISE;
  WHEN no_data_found OR syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    RETURN verdict;
END $$;
