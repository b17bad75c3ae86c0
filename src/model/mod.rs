//! What a project's collection files declare, checked and with every default filled in: tables,
//! columns, relations, indexes and compiled policies. There is no I/O here.

mod accounts;
mod amendment;
mod check;
mod collection;
mod field;
mod hooks;
mod index;
pub(crate) mod names;
mod node;
mod overlay;
pub(crate) mod policy;
mod property;
mod relation;
mod search;
mod settings;
pub(crate) mod sql_text;
mod tenant;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::PathBuf;

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use accounts::{ACCOUNT_COLUMNS, Rights};
pub(crate) use amendment::{Addition, Amendment};
pub(crate) use check::{Check, Measure, Violation};
pub(crate) use collection::{Collection, Purpose};
pub(crate) use field::{Field, Filling, ForeignKey, SqlType};
pub(crate) use hooks::{Hook, Hooks};
pub(crate) use index::{Index, is_generated_index_name};
pub(crate) use node::{Fault, Node, Warnings};
pub(crate) use overlay::{Entry as OverlayEntry, FieldLook, Look, Overlay, is_colour};
pub(crate) use property::{Access, Auto, Kind, Property};
pub(crate) use relation::{Hop, Relation, RelationKind};
pub(crate) use search::Search;
pub(crate) use settings::{Overrides, Settings, checked_role, rls_variable};
pub(crate) use tenant::Tenant;

use node::Result;

/// What one file exported, as JSON.
#[derive(Debug, Clone)]
pub(crate) struct Declaration {
    pub file: PathBuf,
    pub value: Value,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Declarations {
    pub collections: Vec<Declaration>,
    /// The index's `defaultSecurityRules`, under that key.
    pub defaults: Option<Declaration>,
    /// The options of `database()` in `resources.ts`.
    pub database: Option<Declaration>,
    /// The engine, or null, of each `bucket()` there, by its key.
    pub buckets: serde_json::Value,
    pub overrides: Overrides,
}

#[derive(Debug)]
pub(crate) struct Model {
    /// The declared ones in order, and then the junctions that they imply.
    pub collections: Vec<Collection>,
    pub settings: Settings,
    pub rights: Rights,
    by_slug: HashMap<String, usize>,
    by_table: HashMap<TableName, usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub schema: String,
    pub name: String,
}

impl Model {
    pub fn build<'a>(declarations: &'a Declarations, warnings: &'a Warnings) -> Result<Self> {
        let root = |Declaration { file, value }: &'a Declaration| Node::root(file, value, warnings);
        let settings = Settings::read(declarations)?;
        let mut model = Self {
            collections: Vec::new(),
            settings,
            rights: Rights::default(),
            by_slug: HashMap::new(),
            by_table: HashMap::new(),
        };

        // Each step needs the one before it done for all collections, as they refer to each other.
        let mut nodes = Vec::new();
        for node in declarations.collections.iter().map(root) {
            if let Some(collection) = Collection::read(&node, &model.settings)? {
                model.add(collection, &node)?;
                nodes.push(node);
            }
        }
        relation::link(&mut model, &nodes)?;
        for (position, node) in nodes.iter().enumerate() {
            let collection = &mut model.collections[position];
            collection.check_names(node)?;
            collection.search = Search::read(&node.get("search"), collection)?;
            let tenant = Tenant::read(&node.get("tenant"), &model.collections[position], &model)?;
            let collection = &mut model.collections[position];
            collection.set_tenant(tenant);
            collection.indexes = index::read(&node.get("indexes"), collection)?;
            if collection.purpose == Purpose::Accounts {
                accounts::complete(collection);
                if model
                    .accounts()
                    .is_some_and(|first| first.table != model.collections[position].table)
                {
                    return Err(node
                        .get("auth")
                        .fault("is set on a second collection. Only one holds the accounts."));
                }
                model.rights = Rights::read(&node.get("auth"))?;
            }
        }
        model.check_enum_names(&nodes)?;
        for collection in &mut model.collections {
            index::add_implied(collection);
        }
        let defaults =
            declarations.defaults.as_ref().map(|index| root(index).get("defaultSecurityRules"));
        policy::compile(&mut model, &nodes, defaults.as_ref())?;
        Ok(model)
    }

    /// The collections that a file declares.
    pub fn declared(&self) -> impl Iterator<Item = &Collection> + Clone {
        self.collections.iter().filter(|collection| collection.purpose != Purpose::Junction)
    }

    /// Whether the index lists the collections, so that a file beside it would take its place.
    pub fn is_one_module(&self) -> bool {
        self.declared().any(|own| own.file.file_stem().is_some_and(|stem| stem == "index"))
    }

    pub fn accounts(&self) -> Option<&Collection> {
        self.collections.iter().find(|collection| collection.purpose == Purpose::Accounts)
    }

    pub fn on_table(&self, table: &TableName) -> Option<&Collection> {
        self.by_table.get(table).map(|&position| &self.collections[position])
    }

    /// Every table that is declared, or that a relation passes through.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        let hops = self.collections.iter().flat_map(|c| &c.relations).flat_map(|r| &r.hops);
        self.collections
            .iter()
            .map(|collection| &collection.table)
            .chain(hops.map(|hop| &hop.table))
    }

    /// The application roles that decide what a caller is served, apart from policies.
    pub fn roles(&self) -> BTreeSet<String> {
        let mut roles = BTreeSet::new();
        for collection in &self.collections {
            let of_relations = collection.relations.iter().map(|relation| &relation.property);
            for Property { access, .. } in collection
                .fields
                .iter()
                .map(|field| &field.property)
                .chain(of_relations)
                .map(|p| &**p)
            {
                roles.extend(access.read.iter().chain(&access.write).flatten().cloned());
            }
            roles.extend(collection.tenant.iter().flat_map(|tenant| tenant.bypass_roles.clone()));
        }
        roles
    }

    /// The position of the collection whose slug `node` holds.
    fn named_by(&self, node: &Node<'_>) -> Result<usize> {
        let slug = node.text()?;
        let slugs = self.declared().map(|collection| collection.slug.as_str());
        self.by_slug
            .get(slug)
            .copied()
            .ok_or_else(|| node.unknown("names no collection:", slug, slugs))
    }

    /// An enum is named after its table and column, and shares its schema with tables and other enums.
    fn check_enum_names(&self, nodes: &[Node<'_>]) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (collection, node) in std::iter::zip(&self.collections, nodes) {
            for field in collection.fields.iter().filter(|field| field.property.choices().is_some())
            {
                if let SqlType::Enum { name, .. } = &field.sql_type
                    && (!seen.insert(name) || self.by_table.contains_key(name))
                {
                    let fault = format!(
                        "needs a type named {name}, as a table or another enum is. Add columnType: \"text\", or a `columnName`."
                    );
                    return Err(node.get("properties").get(&field.name).fault(fault));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, collection: Collection, node: &Node<'_>) -> Result<()> {
        let position = self.collections.len();
        let rival = |other: usize| {
            let file = self.collections[other].file.file_name().unwrap_or_default();
            format!("is also that of a collection in {}. Each needs its own.", file.display())
        };
        if let Some(other) = self.by_slug.insert(collection.slug.clone(), position) {
            return Err(node.get("slug").fault(rival(other)));
        }
        if let Some(other) = self.by_table.insert(collection.table.clone(), position) {
            return Err(node.get("table").fault(rival(other)));
        }
        self.collections.push(collection);
        Ok(())
    }
}

impl TableName {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: names::cut(schema), name: names::cut(name) }
    }

    /// Qualified and quoted.
    pub fn sql(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.name))
    }

    /// The name of something that belongs to one of its columns: `posts_slug_key`.
    pub fn derived(&self, column: &str, suffix: &str) -> String {
        names::cut(&format!("{}_{column}{suffix}", self.name))
    }
}

/// `orders` in schema `public`, and `sales.orders` elsewhere.
impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.as_str() {
            "public" => formatter.write_str(&self.name),
            schema => write!(formatter, "{schema}.{}", self.name),
        }
    }
}

/// Spells a name as an SQL identifier.
pub(crate) fn identifier(name: &str) -> String {
    escape_identifier(name)
}

/// `"a", "b"`
pub(crate) fn identifiers(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| identifier(name.as_ref())).collect::<Vec<_>>().join(", ")
}
