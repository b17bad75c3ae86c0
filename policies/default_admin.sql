-- <table>_default_admin_read and <table>_default_admin_write_<operation>: admins may do anything.
-- They are for a role of their own: as policies for everybody, their OR would cost each owner's
-- query its index. On the users' table it is also restrictive, as <table>_require_admin_write_<operation>.
(SELECT rebase.uid() IS NULL OR string_to_array(rebase.roles(), ',') && ARRAY['admin'])
