//! Row-level security, the policies, and the triggers that stamp rows.

use super::constraints::fitted;
use super::{Diff, Kind, Verdict};
use crate::error::listed;
use crate::model::policy::{Policy, is_generated_name};
use crate::model::sql_text::literal;
use crate::model::{Auto, Collection, TableName, identifier};
use crate::schema::live::{self, Table};

/// Marks a policy whose name its rule gave. Without it, removing the rule would leave the policy.
const MARK: &str = "From the collection's securityRules";

impl Diff<'_> {
    pub(super) fn policies(&mut self, collection: &Collection, table: Option<&Table>) {
        let (slug, name) = (&collection.slug, &collection.table);
        if let Some(Table { has_rls: false, other_users, .. }) = table {
            let change = self.alter(
                Kind::EnableRls,
                collection,
                "turn row-level security on".to_owned(),
                "ENABLE ROW LEVEL SECURITY",
            );
            if !other_users.is_empty() {
                change.verdict = Verdict::Destructive;
                change.detail += ", which hides its rows from the roles that use it now: ";
                change.detail += &listed(other_users);
            }
        }
        let present = table.map_or(&[][..], |table| &table.policies);
        for wanted in &collection.policies {
            let mark = (!is_generated_name(&wanted.name)).then(|| {
                format!(
                    "COMMENT ON POLICY {} ON {} IS {}",
                    identifier(&wanted.name),
                    name.sql(),
                    literal(MARK)
                )
            });
            match present.iter().find(|policy| policy.name == wanted.name) {
                Some(policy) if self.is_alike(name, wanted, policy) && !self.is_shaken(policy) => {
                    if mark.is_some() && !is_ours(policy) {
                        let kept =
                            policy.comment.as_ref().map(|own| literal(&format!("{own}\n{MARK}")));
                        let mark = mark.map(|sql| {
                            kept.map_or(sql.clone(), |kept| sql.replace(&literal(MARK), &kept))
                        });
                        self.add(
                            Kind::AddPolicy,
                            slug,
                            format!("adopt the policy {}", wanted.name),
                            mark,
                        );
                    }
                }
                outdated => {
                    if let Some(policy) = outdated {
                        self.drop_policy(slug, name, policy, "outdated ");
                    }
                    let statements = std::iter::once(wanted.create(name, self.targets)).chain(mark);
                    self.add(
                        Kind::AddPolicy,
                        slug,
                        format!("add the policy {}", wanted.name),
                        statements,
                    );
                }
            }
        }
        for policy in present
            .iter()
            .filter(|policy| collection.policies.iter().all(|wanted| wanted.name != policy.name))
        {
            if is_ours(policy) {
                self.drop_policy(slug, name, policy, "");
            } else {
                self.plan.notes.push(format!(
                    "{slug}: the policy {} comes from no rule, and still applies",
                    policy.name
                ));
            }
        }
    }

    /// A table that is no longer declared keeps its policies, but for those that are in the way.
    pub(super) fn abandoned_policies(&mut self) {
        for table in
            self.live.tables.iter().filter(|table| self.model.on_table(&table.name).is_none())
        {
            let is_in_the_way = |policy: &&live::Policy| {
                !policy.is_restrictive && is_ours(policy) && self.is_shaken(policy)
            };
            for policy in table.policies.iter().filter(is_in_the_way).collect::<Vec<_>>() {
                self.drop_policy(&table.name.to_string(), &table.name, policy, "abandoned ");
            }
        }
    }

    pub(super) fn stamps(&mut self, collection: &Collection, table: Option<&Table>) {
        let (slug, name) = (&collection.slug, collection.table.sql());
        let present = table.map_or(&[][..], |table| &table.stamps);
        let wanted = || {
            collection
                .fields
                .iter()
                .filter(|field| field.property.auto == Some(Auto::OnUpdate))
                .map(|field| &field.column)
        };
        for (trigger, column) in
            present.iter().filter(|(_, column)| wanted().all(|own| own != column))
        {
            self.add(
                Kind::DropTrigger,
                slug,
                format!("stop stamping {column}"),
                [format!("DROP TRIGGER {} ON {name}", identifier(trigger))],
            );
        }
        for column in
            wanted().filter(|column| present.iter().all(|(_, stamped)| stamped != *column))
        {
            let trigger = identifier(&fitted(&collection.table, column, "_stamp"));
            let statement = format!(
                "CREATE TRIGGER {trigger} BEFORE UPDATE ON {name}\n  FOR EACH ROW EXECUTE FUNCTION rebase.stamp_column({})",
                literal(column)
            );
            self.add(Kind::AddTrigger, slug, format!("stamp {column} on each update"), [statement]);
        }
    }

    fn drop_policy(&mut self, slug: &str, table: &TableName, policy: &live::Policy, state: &str) {
        let statement = format!("DROP POLICY {} ON {}", identifier(&policy.name), table.sql());
        self.add(
            Kind::DropPolicy,
            slug,
            format!("drop the {state}policy {}", policy.name),
            [statement],
        );
    }

    fn is_alike(&self, table: &TableName, wanted: &Policy, present: &live::Policy) -> bool {
        let is_same = |declared: &Option<String>, stored| {
            declared.as_ref().is_none_or(|sql| self.oracle.is_same(table, sql, stored))
        };
        (wanted.operation, wanted.is_restrictive) == (present.operation, present.is_restrictive)
            && wanted.roles(self.targets) == present.roles
            && is_same(&wanted.using, present.using())
            && is_same(&wanted.check, present.check())
    }

    fn is_shaken(&self, policy: &live::Policy) -> bool {
        policy.uses.iter().any(|column| self.disturbed.contains(column))
    }
}

fn is_ours(policy: &live::Policy) -> bool {
    is_generated_name(&policy.name)
        || policy.comment.as_ref().is_some_and(|comment| comment.ends_with(MARK))
}
