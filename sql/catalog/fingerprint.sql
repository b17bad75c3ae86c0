-- A number that changes whenever anything that the other catalog queries read has changed.
-- Every change to a catalog row gives it a new xmin; objects from 16384 up are the user's.
WITH relations AS (
  SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
), versions(version) AS (
  SELECT concat(oid, ':', xmin) FROM relations
  UNION ALL SELECT concat(attrelid, ':', attnum, ':', xmin) FROM pg_attribute
    WHERE attrelid >= 16384 AND attnum > 0 AND attrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_constraint WHERE oid >= 16384
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_rewrite WHERE oid >= 16384
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_policy
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_trigger WHERE NOT tgisinternal
  UNION ALL SELECT concat(inhrelid, ':', xmin) FROM pg_inherits
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_enum
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_namespace
  UNION ALL SELECT concat(oid, ':', xmin) FROM pg_proc WHERE oid >= 16384
  UNION ALL SELECT concat(indexrelid, ':', xmin) FROM pg_index
    WHERE indexrelid >= 16384 AND indrelid IN (SELECT oid FROM relations)
  UNION ALL SELECT concat(objoid, ':', objsubid, ':', xmin) FROM pg_description WHERE objoid >= 16384
  UNION ALL SELECT concat(roleid, ':', member, ':', xmin) FROM pg_auth_members
  UNION ALL SELECT concat(oid, rolname, rolsuper, rolbypassrls, rolinherit) FROM pg_roles
)
SELECT to_json(coalesce(sum(hashtextextended(version, 0)), 0)::text) FROM versions
