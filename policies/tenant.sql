-- <table>_tenant_scope: restrictive, so whatever other policies allow stays within the caller's tenants.
(SELECT rebase.uid() IS NULL OR {holds_bypass_role}) OR {is_own_tenant}
