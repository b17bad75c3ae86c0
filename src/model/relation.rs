//! The five kinds of relation, as joins; and the foreign keys and junction tables that they imply.

use std::sync::Arc;

use serde_json::Value;

use super::names::{camel_case, cut, foreign_key, snake_case};
use super::node::{Node, Result};
use super::{Collection, Field, ForeignKey, Model, Property, Purpose, SqlType, TableName};
use crate::limits;

const KINDS: [&str; 5] = ["belongsTo", "hasOne", "hasMany", "manyToMany", "via"];
const ACTIONS: [&str; 5] = ["cascade", "restrict", "no action", "set null", "set default"];
const KEYS: [&str; 14] = [
    "kind",
    "target",
    "relationName",
    "localKey",
    "foreignKeyOnTarget",
    "sourceKey",
    "through",
    "cardinality",
    "joinPath",
    "onDelete",
    "onUpdate",
    "index",
    "validation",
    "overrides",
];

#[derive(Debug)]
pub(crate) struct Relation {
    pub name: String,
    pub kind: RelationKind,
    pub is_to_many: bool,
    pub hops: Vec<Hop>,
    pub property: Arc<Property>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RelationKind {
    BelongsTo,
    HasOne,
    HasMany,
    ManyToMany,
    Via,
}

/// A join to the next table.
#[derive(Debug)]
pub(crate) struct Hop {
    pub table: TableName,
    /// Alternatives, each of pairs of columns: in the table we come from, and in this one.
    pub on: Vec<Vec<(String, String)>>,
}

impl Relation {
    /// The foreign key of a `belongsTo`.
    pub fn own_column(&self) -> Option<&str> {
        (self.kind == RelationKind::BelongsTo).then(|| self.hops[0].columns().0)
    }

    pub fn target(&self) -> &TableName {
        &self.hops[self.hops.len() - 1].table
    }
}

impl Hop {
    fn new(table: &TableName, from: &str, to: &str) -> Self {
        Self { table: table.clone(), on: vec![vec![(from.to_owned(), to.to_owned())]] }
    }

    /// The first pair, which outside `via` is the only one.
    pub fn columns(&self) -> (&str, &str) {
        let (from, to) = &self.on[0][0];
        (from, to)
    }
}

/// A relation as it is declared.
struct Declared<'a> {
    name: String,
    kind: &'static str,
    /// Positions in the model.
    source: usize,
    target: usize,
    node: Node<'a>,
    /// The property that holds it, or else the relation itself.
    holder: Node<'a>,
    property: Arc<Property>,
}

/// Reads the relations of `nodes`, which are the model's collections in order.
pub(super) fn link(model: &mut Model, nodes: &[Node<'_>]) -> Result<()> {
    let mut all = Vec::new();
    for (source, node) in nodes.iter().enumerate() {
        for (key, holder) in node.get("properties").members()? {
            match holder.get("type").value().as_str() {
                Some("relation") => all.push(Declared::read(
                    model,
                    source,
                    holder.get("relation"),
                    Some((key, holder)),
                )?),
                Some("reference") => link_reference(model, source, key, &holder),
                _ => {}
            }
        }
        for relation in node.get("relations").items()? {
            all.push(Declared::read(model, source, relation, None)?);
        }
    }
    // The other kinds need the columns that `belongsTo` adds, and first of all those that are keys.
    all.sort_by_key(|declared| {
        (declared.kind != "belongsTo", declared.holder.get("isId").value() != true)
    });
    for declared in all {
        let (kind, hops) = match declared.kind {
            "belongsTo" => (RelationKind::BelongsTo, declared.belongs_to(model)?),
            "hasOne" => (RelationKind::HasOne, declared.has(model)?),
            "hasMany" => (RelationKind::HasMany, declared.has(model)?),
            "manyToMany" => (RelationKind::ManyToMany, declared.many_to_many(model)?),
            _ => (RelationKind::Via, declared.via(model)?),
        };
        let is_to_many = match kind {
            RelationKind::Via => {
                declared.node.get("cardinality").required_choice(&["one", "many"])? == "many"
            }
            _ => matches!(kind, RelationKind::HasMany | RelationKind::ManyToMany),
        };
        if declared.property.is_required && kind != RelationKind::BelongsTo {
            declared
                .holder
                .warn("is required, which has no effect on a relation other than belongsTo.");
        }
        let Declared { name, property, source, .. } = declared;
        let collection = &mut model.collections[source];
        collection.has_stray_callbacks |= !property.hooks.is_empty();
        if !hops.is_empty() {
            collection.relations.push(Relation { name, kind, is_to_many, hops, property });
        }
    }
    Ok(())
}

/// A `reference` to one of these collections is a foreign key with no relation.
fn link_reference(model: &mut Model, source: usize, name: &str, node: &Node<'_>) {
    let target = model.named_by(&node.get("path")).ok();
    if let Some((sql_type, key)) =
        target.and_then(|target| key_of(&model.collections[target], node).ok())
        && let Some(field) =
            model.collections[source].fields.iter_mut().find(|field| field.name == name)
    {
        let on_delete = if field.is_not_null { "restrict" } else { "set null" };
        (field.sql_type, field.foreign_key) = (sql_type, Some(ForeignKey { on_delete, ..key }));
    }
}

/// The type of a collection's key, and a foreign key to it.
fn key_of(collection: &Collection, node: &Node<'_>) -> Result<(SqlType, ForeignKey)> {
    let key = collection.sole_key().ok_or_else(|| {
        node.fault(format!(
            "needs {:?} to have a key of one field. For any other join, use kind: \"via\".",
            collection.slug
        ))
    })?;
    let (table, column) = (collection.table.clone(), key.column.clone());
    Ok((
        key.sql_type.clone(),
        ForeignKey { table, column, on_delete: "cascade", on_update: "no action" },
    ))
}

impl<'a> Declared<'a> {
    fn read(
        model: &Model,
        source: usize,
        node: Node<'a>,
        holder: Option<(&str, Node<'a>)>,
    ) -> Result<Self> {
        let property = match &holder {
            Some((_, holder)) => Property::read(holder)?,
            None => Property {
                is_required: node.get("validation").get("required").flag()?,
                ..Property::default()
            },
        };
        node.expect_keys(&KEYS)?;
        let kind = node.get("kind").required_choice(&KINDS)?;
        let target = model.named_by(&node.get("target"))?;
        let name =
            node.get("relationName").optional_text()?.or(holder.as_ref().map(|(key, _)| *key));
        let name = name.map_or_else(|| snake_case(&model.collections[target].slug), str::to_owned);
        let holder = holder.map_or_else(|| node.clone(), |(_, holder)| holder);
        Ok(Self { name, kind, source, target, node, holder, property: Arc::new(property) })
    }

    fn belongs_to(&self, model: &mut Model) -> Result<Vec<Hop>> {
        let (sql_type, key) = key_of(&model.collections[self.target], &self.node)?;
        let named = self
            .node
            .get("localKey")
            .optional_text()?
            .or(self.holder.get("columnName").optional_text()?);
        let column = named.map_or_else(|| foreign_key(&self.name), cut);
        let hop = |column: &str| vec![Hop::new(&key.table, column, &key.column)];

        let fields = &mut model.collections[self.source].fields;
        let position = fields
            .iter()
            .position(|f| f.column == column)
            .or_else(|| fields.iter().position(|f| f.name == column));
        let position = position.unwrap_or_else(|| {
            fields.push(Field {
                property: Arc::clone(&self.property),
                ..Field::implied(&camel_case(&column), &column, sql_type, Property::default())
            });
            fields.len() - 1
        });
        let field = &mut fields[position];
        let is_restricted =
            self.property.is_read_restricted() || self.property.access.write.is_some();
        if field.foreign_key.is_some()
            || is_restricted && !Arc::ptr_eq(&field.property, &self.property)
        {
            return Err(self.holder.fault(format!(
                "shares the column {column:?} with another property. Give one its own."
            )));
        }
        field.is_key |= self.holder.get("isId").value() == true;
        field.is_not_null |= field.is_key || self.property.is_required;
        field.wants_index =
            [&self.node, &self.holder].iter().all(|node| node.get("index").value() != false);
        let if_deleted = if field.is_not_null { "restrict" } else { "set null" };
        field.foreign_key = Some(ForeignKey {
            on_delete: self.node.get("onDelete").choice(&ACTIONS)?.unwrap_or(if_deleted),
            on_update: self.node.get("onUpdate").choice(&ACTIONS)?.unwrap_or(key.on_update),
            ..key.clone()
        });
        Ok(hop(&field.column))
    }

    fn has(&self, model: &Model) -> Result<Vec<Hop>> {
        let (source, target) = (&model.collections[self.source], &model.collections[self.target]);
        let own = match self.node.get("sourceKey").given() {
            Some(node) => source.named_by(&node)?.column.clone(),
            None => key_of(source, &self.node)?.1.column,
        };
        let named = self.node.get("foreignKeyOnTarget").optional_text()?;
        let theirs = named.map_or_else(|| foreign_key(&source.slug), str::to_owned);
        let Some(theirs) = target.field(&theirs) else {
            self.node.warn(format!(
                "is left out, as {:?} has no column {theirs:?}. Give that a belongsTo, or correct foreignKeyOnTarget.",
                target.slug
            ));
            return Ok(Vec::new());
        };
        Ok(vec![Hop::new(&target.table, &own, &theirs.column)])
    }

    fn many_to_many(&self, model: &mut Model) -> Result<Vec<Hop>> {
        let through = self.node.get("through");
        through.expect_keys(&["table", "sourceColumn", "targetColumn", "properties"])?;
        let (source, target) = (&model.collections[self.source], &model.collections[self.target]);
        let named =
            |key, default: String| Ok(through.get(key).optional_text()?.map_or(default, cut));
        let mut tables = [source.table.name.as_str(), &target.table.name];
        tables.sort_unstable();
        let table = TableName::new("public", &named("table", tables.join("_"))?);
        let ends = [
            (named("sourceColumn", foreign_key(&source.slug))?, key_of(source, &self.node)?),
            (named("targetColumn", foreign_key(&self.name))?, key_of(target, &self.node)?),
        ];
        let [(near, (_, source_key)), (far, (_, target_key))] = &ends;
        let hops = vec![
            Hop::new(&table, &source_key.column, near),
            Hop::new(&target.table, far, &target_key.column),
        ];
        if near == far {
            return Err(self.node.fault(format!("would have {near:?} at both ends. Name them in through.sourceColumn and through.targetColumn.")));
        }

        let position = *model.by_table.entry(table.clone()).or_insert_with(|| {
            let mut junction = Collection::empty(
                &table.name,
                self.node.file().to_owned(),
                table.clone(),
                Purpose::Junction,
            );
            junction.fields.extend(ends.iter().map(|(column, (sql_type, key))| Field {
                is_key: true,
                is_not_null: true,
                foreign_key: Some(key.clone()),
                ..Field::implied(&camel_case(column), column, sql_type.clone(), Property::default())
            }));
            model.collections.push(junction);
            model.collections.len() - 1
        });
        let junction = &mut model.collections[position];
        for (column, (_, key)) in &ends {
            let fits =
                |field: &Field| field.foreign_key.as_ref().is_none_or(|own| own.table == key.table);
            if !junction.on_column(column).is_some_and(fits) {
                return Err(self.node.fault(format!(
                    "goes through {:?}, which is declared elsewhere with no column {column:?} for {}. Spell out `through` on both sides.",
                    table.name, key.table
                )));
            }
        }
        for (key, node) in through.get("properties").members()? {
            let field = Field::read(key, &node, &table, false)?;
            junction.has_stray_callbacks |= !field.property.hooks.is_empty();
            match junction.on_column(&field.column) {
                None => junction.fields.push(field),
                Some(_)
                    if field.property.is_read_restricted()
                        || field.property.access.write.is_some() =>
                {
                    return Err(node.fault(
                        "is restricted here, and declared elsewhere too. Declare it once.",
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(hops)
    }

    fn via(&self, model: &Model) -> Result<Vec<Hop>> {
        let (path, target) = (self.node.get("joinPath"), &model.collections[self.target]);
        let mut hops = Vec::new();
        for step in path.items()? {
            step.allow_only(&["table", "on"])?;
            let name = step.get("table").text()?;
            let (schema, bare) = name.split_once('.').unwrap_or(("public", name));
            let declared =
                std::iter::once(target).chain(&model.collections).find(|c| c.table.name == name);
            let table = declared.map_or_else(
                || TableName::new(schema, bare),
                |collection| collection.table.clone(),
            );
            let on = step
                .get("on")
                .one_or_more()?
                .iter()
                .map(column_pairs)
                .collect::<Result<Vec<_>>>()?;
            if on.is_empty() {
                return Err(step.get("on").expected("{from, to}, or a list of those"));
            }
            hops.push(Hop { table, on });
        }
        if hops.last().is_none_or(|last| last.table != target.table)
            || hops.len() > limits::JOIN_STEPS
        {
            return Err(path.fault(format!(
                "must end at the table {:?}, in at most {} steps.",
                target.table.name,
                limits::JOIN_STEPS
            )));
        }
        Ok(hops)
    }
}

/// Reads `{from, to}`, each a column or a list of them, with or without their table's name.
fn column_pairs(on: &Node<'_>) -> Result<Vec<(String, String)>> {
    let columns = |key| {
        let column =
            |node: &Node<'_>| Ok(node.text()?.rsplit('.').next().unwrap_or_default().to_owned());
        on.get(key).one_or_more()?.iter().map(column).collect::<Result<Vec<_>>>()
    };
    let (from, to) = (columns("from")?, columns("to")?);
    if from.len() != to.len() || *on.get("from").value() == Value::Array(Vec::new()) {
        return Err(on.fault("must have as many columns in `from` as in `to`."));
    }
    Ok(std::iter::zip(from, to).collect())
}
