-- <table>_default_self_read: each user reads their own account.
{key} = {uid}
