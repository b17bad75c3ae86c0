CREATE SCHEMA IF NOT EXISTS rebase;

CREATE TABLE IF NOT EXISTS rebase.schema_meta (key text PRIMARY KEY, value text NOT NULL);

-- Who is calling. These must stay STABLE: were one IMMUTABLE, a cached plan would keep one
-- caller's answer for the next. A setting that has been reset reads as '', so that counts as unset.
CREATE OR REPLACE FUNCTION rebase.uid() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(
  nullif(current_setting('app.uid', true), ''),
  nullif(current_setting('app.user_id', true), '')
);

CREATE OR REPLACE FUNCTION rebase.roles() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(current_setting('app.user_roles', true), '');

CREATE OR REPLACE FUNCTION rebase.jwt() RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(nullif(current_setting('app.jwt', true), ''), '{}')::jsonb;

CREATE OR REPLACE FUNCTION rebase.is_anonymous() RETURNS boolean LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(nullif(current_setting('app.is_anonymous', true), '')::boolean, false);

-- A number that a double would spoil is read as a string. This returns `sent`, with each such
-- string a number again wherever `stored` has that number in the same place.
CREATE OR REPLACE FUNCTION rebase.restore_numbers(stored jsonb, sent jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN CASE jsonb_typeof(stored) || ' ' || jsonb_typeof(sent)
    WHEN 'number string' THEN
      CASE WHEN stored #>> '{}' = sent #>> '{}' THEN stored ELSE sent END
    WHEN 'object object' THEN (
      SELECT coalesce(jsonb_object_agg(key, rebase.restore_numbers(stored -> key, value)), '{}')
      FROM jsonb_each(sent)
    )
    WHEN 'array array' THEN (
      SELECT coalesce(jsonb_agg(rebase.restore_numbers(stored -> (place::int - 1), item) ORDER BY place), '[]')
      FROM jsonb_array_elements(sent) WITH ORDINALITY AS items(item, place)
    )
    ELSE sent
  END;
END $$;

GRANT EXECUTE ON FUNCTION
  rebase.uid, rebase.roles, rebase.jwt, rebase.is_anonymous, rebase.restore_numbers
TO PUBLIC;
