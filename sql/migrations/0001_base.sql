CREATE SCHEMA IF NOT EXISTS rebase;

CREATE TABLE IF NOT EXISTS rebase.schema_meta (key text PRIMARY KEY, value text NOT NULL);

CREATE TABLE IF NOT EXISTS rebase.branches (
  name       text PRIMARY KEY,
  db_name    text NOT NULL UNIQUE,
  parent_db  text NOT NULL,
  created_at timestamptz NOT NULL DEFAULT now(),
  metadata   jsonb
);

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

-- A number that a double would spoil is read as a string. This returns `sent`, with such a string
-- a number again if `stored` has that number in the same place, or `whole` has it only as a number.
CREATE OR REPLACE FUNCTION rebase.restore_numbers(stored jsonb, sent jsonb, whole jsonb DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  whole := coalesce(whole, stored);
  IF jsonb_typeof(sent) = 'object' THEN
    RETURN (
      SELECT coalesce(jsonb_object_agg(key, rebase.restore_numbers(stored -> key, value, whole)), '{}')
      FROM jsonb_each(sent)
    );
  ELSIF jsonb_typeof(sent) = 'array' THEN
    RETURN (
      SELECT coalesce(jsonb_agg(rebase.restore_numbers(stored -> (place::int - 1), item, whole) ORDER BY place), '[]')
      FROM jsonb_array_elements(sent) WITH ORDINALITY AS items(item, place)
    );
  ELSIF jsonb_typeof(sent) <> 'string' OR sent #>> '{}' !~ '^-?[0-9]+(\.[0-9]+)?$'
    OR length(sent #>> '{}') < 16
  THEN
    RETURN sent;
  ELSIF stored #>> '{}' = sent #>> '{}' THEN
    RETURN stored;
  END IF;
  RETURN (
    SELECT CASE WHEN bool_and(jsonb_typeof(twin) = 'number') THEN to_jsonb((sent #>> '{}')::numeric) ELSE sent END
    FROM jsonb_path_query(
      whole, 'strict $.** ? (@ == $text || @ == $number)',
      jsonb_build_object('text', sent, 'number', (sent #>> '{}')::numeric)
    ) AS twin
  );
END $$;

GRANT EXECUTE ON FUNCTION
  rebase.uid, rebase.roles, rebase.jwt, rebase.is_anonymous, rebase.restore_numbers
TO PUBLIC;
