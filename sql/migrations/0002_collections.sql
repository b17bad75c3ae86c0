-- The migrations that `rebase db migrate` has applied, in the columns that Atlas uses.
CREATE TABLE IF NOT EXISTS rebase.atlas_schema_revisions (
  version          varchar PRIMARY KEY,
  description      varchar NOT NULL,
  type             bigint NOT NULL DEFAULT 2,
  applied          bigint NOT NULL DEFAULT 0,
  total            bigint NOT NULL DEFAULT 0,
  executed_at      timestamptz NOT NULL,
  execution_time   bigint NOT NULL,
  error            text,
  error_stmt       text,
  hash             varchar NOT NULL,
  partial_hashes   jsonb,
  operator_version varchar NOT NULL
);

-- The trigger of an `on_update` property, whose column is its argument.
CREATE OR REPLACE FUNCTION rebase.stamp_column() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[0], now()::text));
END $$;

-- What a search block reads from an array and from JSON. A generated column needs them IMMUTABLE.
CREATE OR REPLACE FUNCTION rebase.search_words(items text[]) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN array_to_string(items, ' ');

CREATE OR REPLACE FUNCTION rebase.search_strings(document jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
  SELECT string_agg(item #>> '{}', ' ')
  FROM jsonb_path_query(document, 'strict $.** ? (@.type() == "string")') AS item
);

GRANT EXECUTE ON FUNCTION rebase.search_words, rebase.search_strings TO PUBLIC;
