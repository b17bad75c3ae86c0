-- Takes out the rows that came after `mark.sql`, and puts the counters back. It fails if an older
-- row was changed or deleted, which it cannot undo.
DO $$
DECLARE
  marked record;
BEGIN
  SET LOCAL session_replication_role = replica;
  FOR marked IN SELECT * FROM pg_temp.mark LEFT JOIN pg_sequence ON seqrelid = relation LOOP
    IF marked.relkind = 'S' THEN
      PERFORM setval(marked.relation, coalesce(marked.number, marked.seqstart), marked.number IS NOT NULL);
    ELSIF pg_relation_size(marked.relation) > 0 THEN
      EXECUTE format('DELETE FROM ONLY %s WHERE age(xmin) <= age($1)', marked.relation) USING marked.first_new;
      IF pg_temp.rows_of(marked.relation) <> marked.number THEN
        RAISE 'A row of the template has changed';
      END IF;
    END IF;
  END LOOP;
END $$
