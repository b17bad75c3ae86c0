//! Which tenant a new row belongs to. The statement itself checks that, so it costs no round trip.

use sea_query::Expr;

use crate::model::Tenant;

/// Settings that never exist, so that reading one raises an error.
pub(crate) const REQUIRED: &str = "rebase.tenant_required";
pub(crate) const MISMATCH: &str = "rebase.tenant_mismatch";

/// The caller's only tenant, and the condition that there is just one.
pub(super) fn the_only(tenant: &Tenant) -> (Expr, Expr) {
    let is_one = Expr::cust(format!("(SELECT count(*) FROM ({}) own) = 1", tenant.own));
    (Expr::cust(format!("({} LIMIT 1)", tenant.own)), raising_unless(is_one, REQUIRED))
}

/// The condition that `value` is one of the caller's tenants.
pub(super) fn owns(tenant: &Tenant, value: Expr) -> Expr {
    let own = Expr::cust(format!("ANY (ARRAY({}))", tenant.own));
    raising_unless(Expr::cust_with_exprs("$1 = $2", [value, own]), MISMATCH)
}

fn raising_unless(condition: Expr, tripwire: &str) -> Expr {
    let raise = Expr::cust(format!("current_setting('{tripwire}') IS NULL"));
    Expr::case(condition, Expr::cust("true")).finally(raise).into()
}
