-- Lets admins read and write every row. It is for a role of their own: as a policy for everybody,
-- its OR would cost each owner's query its index.
CREATE POLICY {name} ON {table} FOR {command} TO {admin_role}
{clause} ((SELECT rebase.uid() IS NULL OR string_to_array(rebase.roles(), ',') && ARRAY['admin']))
