-- Moves each counter past the ids that rows were given by hand, so that a new row gets a free one.
DO $$
DECLARE
  counter record;
BEGIN
  FOR counter IN
    SELECT d.objid::regclass AS sequence, d.refobjid::regclass AS owner, a.attname, s.seqstart
    FROM pg_sequence s
    JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = s.seqrelid AND d.refclassid = 'pg_class'::regclass
    JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
    WHERE s.seqincrement > 0 AND a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
      AND pg_relation_size(d.refobjid) + (SELECT count(*) FROM pg_inherits WHERE inhparent = d.refobjid) > 0
  LOOP
    EXECUTE format('SELECT setval($1, max(%I)) FROM %s HAVING max(%1$I) >= $2', counter.attname, counter.owner)
      USING counter.sequence, counter.seqstart;
  END LOOP;
END $$
