-- One end of a link. The subquery is subject to that table's own policies.
-- <junction>_default_edge_read needs both ends. <junction>_default_edge_write_<operation> needs the
-- end that declares the relation, with its update rules as the condition.
EXISTS (SELECT FROM {table} "_end" WHERE "_end".{key} = {link} AND {condition})
