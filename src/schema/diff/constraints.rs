//! Keys, unique columns, foreign keys and indexes. Each is matched by what it does, and dropped
//! only if it has the name that we would have given it.

use super::{Diff, Kind, Verdict};
use crate::model::{Collection, Field, ForeignKey, TableName, identifier, identifiers};
use crate::schema::live::{Constraint, ConstraintKind, Index, Reference, Table};

impl Diff<'_> {
    pub(super) fn constraints(&mut self, collection: &Collection, table: Option<&Table>) {
        if let Some(table) = table {
            self.key(collection, table);
        }
        for field in &collection.fields {
            self.unique(collection, table, field);
            self.foreign_key(collection, table, field);
        }
        self.indexes(collection, table);
    }

    fn key(&mut self, collection: &Collection, table: &Table) {
        if has_declared_key(collection, table) {
            return;
        }
        let columns: Vec<_> = collection.key().map(|field| field.column.as_str()).collect();
        if let Some(key) = table.key() {
            let detail =
                format!("change the key from {} to {}", key.columns.join(", "), columns.join(", "));
            self.drop_constraint(Kind::DropKey, collection, key, detail).verdict =
                Verdict::Destructive;
        }
        let action = format!("ADD PRIMARY KEY ({})", identifiers(&columns));
        self.alter(
            Kind::AddKey,
            collection,
            format!("make {} the key", columns.join(", ")),
            &action,
        );
    }

    fn unique(&mut self, collection: &Collection, table: Option<&Table>, field: &Field) {
        let name = fitted(&collection.table, &field.column, "_key");
        let is_wanted = field.property.is_unique
            && collection.sole_key().is_none_or(|key| key.column != field.column);
        let is_ours = |own: &&Constraint| {
            own.name == name
                && own.kind == ConstraintKind::Unique
                && own.columns == [field.column.clone()]
        };
        let ours = table.and_then(|table| table.constraints.iter().find(is_ours));
        // The present key's index may be about to go, and so may one of ours.
        let is_lasting = |table: &Table, index: &Index| {
            !index.is_ours() && table.key().is_none_or(|key| key.name != index.name)
        };
        let is_present = table.is_some_and(|table| {
            table
                .indexes
                .iter()
                .any(|index| index.makes_unique(&field.column) && is_lasting(table, index))
        });
        if is_wanted && !is_present {
            let action =
                format!("ADD CONSTRAINT {} UNIQUE ({})", identifier(&name), field.quoted_column());
            self.alter(
                Kind::AddIndex,
                collection,
                format!("make {} unique", field.column),
                &action,
            );
        } else if let Some(ours) = ours.filter(|_| !is_wanted) {
            self.drop_constraint(
                Kind::DropIndex,
                collection,
                ours,
                format!("let {} repeat", field.column),
            );
        }
    }

    fn foreign_key(&mut self, collection: &Collection, table: Option<&Table>, field: &Field) {
        let name = fitted(&collection.table, &field.column, "_fkey");
        let (mut is_present, mut outdated) = (false, Vec::new());
        let on_column = table
            .iter()
            .flat_map(|table| &table.constraints)
            .filter(|own| own.columns == [field.column.clone()]);
        for (constraint, reference) in
            on_column.filter_map(|own| Some((own, own.reference.as_ref()?)))
        {
            let target =
                self.model.on_table(&reference.table).zip(self.live.table(&reference.table));
            let is_to_key = target.is_some_and(|(_, live)| {
                live.key().is_some_and(|key| key.columns == reference.columns)
            });
            let is_shaken = table.is_some_and(|table| self.is_disturbed(table, &field.column))
                || target.is_some_and(|(declared, live)| {
                    !has_declared_key(declared, live)
                        || self.is_disturbed(live, &reference.columns[0])
                });
            let is_declared =
                field.foreign_key.as_ref().is_some_and(|key| key.table == reference.table);
            if field.foreign_key.as_ref().is_some_and(|key| is_alike(key, reference)) && !is_shaken
            {
                is_present = true;
            } else if is_declared
                || constraint.name == name && (is_to_key || field.foreign_key.is_some())
            {
                outdated.push((constraint, is_declared));
            }
        }
        // Beside the declared one, a second to the same table is somebody's own.
        for (constraint, _) in
            outdated.into_iter().filter(|(_, is_declared)| !(is_present && *is_declared))
        {
            self.drop_constraint(
                Kind::DropForeignKey,
                collection,
                constraint,
                format!("drop the foreign key {}", constraint.name),
            );
        }
        if let Some(ForeignKey { table, column, on_delete, on_update }) =
            field.foreign_key.as_ref().filter(|_| !is_present)
        {
            let action = format!(
                "ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}) ON DELETE {} ON UPDATE {}",
                identifier(&name),
                field.quoted_column(),
                table.sql(),
                identifier(column),
                on_delete.to_uppercase(),
                on_update.to_uppercase(),
            );
            self.alter(
                Kind::AddForeignKey,
                collection,
                format!("link {} to {table}", field.column),
                &action,
            );
        }
    }

    fn indexes(&mut self, collection: &Collection, table: Option<&Table>) {
        let mut lasting = Vec::new();
        for (table, index) in
            table.iter().flat_map(|table| table.indexes.iter().map(move |index| (table, index)))
        {
            let is_shaken = index.uses.iter().any(|column| self.is_disturbed(table, column));
            if index.is_ours()
                && (is_shaken || collection.indexes.iter().all(|wanted| wanted.name != index.name))
            {
                let statement =
                    format!("DROP INDEX {}", TableName::new(&table.name.schema, &index.name).sql());
                self.add(
                    Kind::DropIndex,
                    &collection.slug,
                    format!("drop the index {}", index.name),
                    [statement],
                );
            } else if !is_shaken
                && table
                    .constraints
                    .iter()
                    .all(|own| own.name != index.name || !self.drops(collection, own))
            {
                lasting.push(index);
            }
        }
        for wanted in &collection.indexes {
            let serves = |index: &&Index| {
                index.name == wanted.name
                    || wanted.is_implied
                        && index.predicate.is_none()
                        && index.method == wanted.method
                        && index.columns[0] == wanted.keys[0].column
            };
            if !lasting.iter().any(serves) {
                self.add(
                    Kind::AddIndex,
                    &collection.slug,
                    format!("add the index {}", wanted.name),
                    [wanted.create(&collection.table)],
                );
            }
        }
    }

    fn drop_constraint(
        &mut self,
        kind: Kind,
        collection: &Collection,
        constraint: &Constraint,
        detail: String,
    ) -> &mut super::Change {
        self.alter(kind, collection, detail, &dropping(constraint))
    }

    fn drops(&self, collection: &Collection, constraint: &Constraint) -> bool {
        let of_table = self
            .plan
            .changes
            .iter()
            .rev()
            .take_while(|change| change.collection == collection.slug);
        of_table
            .flat_map(|change| &change.statements)
            .any(|statement| statement.ends_with(&dropping(constraint)))
    }
}

fn dropping(constraint: &Constraint) -> String {
    format!("DROP CONSTRAINT {}", identifier(&constraint.name))
}

fn has_declared_key(collection: &Collection, table: &Table) -> bool {
    table.key().is_some_and(|key| {
        key.columns.len() == collection.key().count()
            && collection.key().all(|field| key.columns.contains(&field.column))
    })
}

fn is_alike(key: &ForeignKey, reference: &Reference) -> bool {
    (&key.table, &key.column, key.on_delete, key.on_update)
        == (&reference.table, &reference.columns[0], &*reference.on_delete, &*reference.on_update)
}

/// Where the cut to 63 bytes would take the suffix, two names could be alike, so a hash parts them.
pub(super) fn fitted(table: &TableName, column: &str, suffix: &str) -> String {
    use crate::model::names::{NAME_BYTES, digest, start_of};

    let name = format!("{}_{column}{suffix}", table.name);
    if name.len() <= NAME_BYTES {
        return name;
    }
    format!("{}_{}{suffix}", start_of(&name, NAME_BYTES - suffix.len() - 8), digest(&name, 7))
}
