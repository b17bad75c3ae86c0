//! Which tenant a new row belongs to. The statement itself checks that, so it costs no round trip.

use sea_query::Expr;

use serde_json::Value;

use super::table::Table;
use crate::catalog::Field;
use crate::error::{Code, Error, Result};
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

/// The condition that a foreign key's new value is not another tenant's row. Postgres checks keys
/// past any policy, and so would allow that.
pub(super) fn keeps_within(table: Table<'_>, field: &Field, value: &Value) -> Result<Option<Expr>> {
    let Some((target, key)) = field.rules.tenant_target.filter(|_| !value.is_null() && value != "")
    else {
        return Ok(None);
    };
    let target = table.beside(target);
    let key = target.operand(&target.collection.fields[key]);
    let value = key.counterpart(table.operand(field).encode(value, Code::ValidationInvalidValue)?);
    Ok(Some(Expr::exists(target.select().and_where(key.compared("=", value)).take())))
}

pub(crate) fn mismatch(collection: &str) -> Error {
    Code::TenantMismatch.because(format!(
        "A row of {collection:?} must stay within this caller's tenants, and point only at rows there that they can see. Nothing changed."
    ))
}

pub(super) fn raising_unless(condition: Expr, tripwire: &str) -> Expr {
    let raise = Expr::cust(format!("current_setting('{tripwire}') IS NULL"));
    Expr::case(condition, Expr::cust("true")).finally(raise).into()
}
