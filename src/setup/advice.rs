//! What set-up tells a person: the tables and policies that will not work as they are.

use std::collections::BTreeMap;

use crate::caller::Caller;
use crate::error::listed;
use crate::introspect::facts::{Policy, Table, policies_of};

pub(crate) const FOR_ADMINS_ONLY: &str = "Served to admins only";

/// One sentence for each finding, naming everything that it applies to.
pub(super) fn on_tables(tables: &[Table], policies: &[Policy], role: &str) -> Vec<String> {
    let caller = Caller::service();
    let mut findings = BTreeMap::<String, Vec<String>>::new();
    let mut note =
        |finding: String, subject: String| findings.entry(finding).or_default().push(subject);

    for table in tables {
        let name = table.sql_name();
        if table.unguarded_because().is_some() {
            let finding = if table.is_view {
                "as row-level security cannot guard them (a view needs security_invoker, over guarded tables)"
            } else {
                "until row-level security is on for them"
            };
            note(format!("{FOR_ADMINS_ONLY}, {finding}"), name.to_owned());
            continue;
        }
        let own = policies_of(policies, table.oid);
        if !table.is_view && own.is_empty() {
            note(
                "No policy lets anybody in, admins included; add one, or use --admin-policies"
                    .to_owned(),
                name.to_owned(),
            );
        }
        for policy in own {
            let subject = || format!("{} on {name}", policy.name);
            if !policy.binds_role {
                let theirs = policy.roles.join(" or ");
                note(
                    format!(
                        "Policies for {theirs} do not apply to {role}; to run as that role, set REBASE_RLS_REQUEST_ROLE"
                    ),
                    subject(),
                );
                continue;
            }
            if policy.names_database_user {
                note(
                    format!(
                        "Every caller is {role} to policies that ask for the database user; they can use rebase.uid() instead"
                    ),
                    subject(),
                );
            }
            let flags: Vec<_> = caller
                .lacking(&policy.settings)
                .iter()
                .map(|name| format!("--set {name}=VALUE"))
                .collect();
            if !flags.is_empty() {
                note(
                    format!("Pass {}, which these policies read", flags.join(" and/or ")),
                    subject(),
                );
            }
        }
    }
    findings
        .into_iter()
        .map(|(finding, subjects)| format!("{finding}: {}.", listed(&subjects)))
        .collect()
}

pub(super) fn on_ungranted(tables: &[&Table], role: &str) -> Option<String> {
    let names: Vec<_> =
        tables.iter().filter(|t| !t.is_granted).map(|t| t.sql_name().to_owned()).collect();
    (!names.is_empty()).then(|| {
        format!(
            "The grants of {role} are left as they are; set REBASE_RLS_GRANTS=managed to have these granted to it: {}.",
            listed(&names)
        )
    })
}
