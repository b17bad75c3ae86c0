//! One collection, as far as it can be read without the others.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::names::snake_case;
use super::node::{Node, Result};
use super::policy::Policy;
use super::{
    Access, Field, Filling, Index, Kind, Property, Relation, Search, Settings, SqlType, TableName,
    Tenant,
};

const KEYS: [&str; 27] = [
    "slug",
    "name",
    "singularName",
    "description",
    "table",
    "schema",
    "properties",
    "relations",
    "securityRules",
    "disableDefaultPolicies",
    "auth",
    "indexes",
    "search",
    "softDelete",
    "tenant",
    "view",
    "history",
    "strictWrites",
    "callbacks",
    "exposeToAgents",
    "dataSource",
    "engine",
    "databaseId",
    "admin",
    "metadata",
    "ownerId",
    "childCollections",
];

/// Presentation keys that stood at the top before Rebase 0.11.
const MOVED_TO_ADMIN: [&str; 6] =
    ["ui", "icon", "group", "propertiesOrder", "entityViews", "defaultViewMode"];

/// Columns of the accounts' table that are never served, whatever its file says.
const SECRET_COLUMNS: [&str; 2] = ["password_hash", "email_verification_token"];

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent options")]
pub(crate) struct Collection {
    pub slug: String,
    pub title: Option<String>,
    pub description: Option<String>,
    pub file: PathBuf,
    pub table: TableName,
    pub purpose: Purpose,
    pub fields: Vec<Field>,
    pub relations: Vec<Relation>,
    pub indexes: Vec<Index>,
    pub search: Option<Search>,
    /// The column that a delete stamps.
    pub soft_delete: Option<String>,
    pub tenant: Option<Tenant>,
    pub policies: Vec<Policy>,
    pub has_default_policies: bool,
    pub hooks: super::Hooks,
    /// Whether a relation or a junction's field has callbacks, which cannot be run.
    pub has_stray_callbacks: bool,
    /// Whether a write may name a column that no property declares.
    pub accepts_undeclared: bool,
    pub is_kept_from_agents: bool,
    pub history: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Data,
    /// The users' table, which has more columns than its file names.
    Accounts,
    /// The links of a many-to-many relation. No file declares it, and no caller names it.
    Junction,
}

impl Collection {
    pub(super) fn empty(slug: &str, file: PathBuf, table: TableName, purpose: Purpose) -> Self {
        Self {
            slug: slug.to_owned(),
            title: None,
            description: None,
            file,
            table,
            purpose,
            fields: Vec::new(),
            relations: Vec::new(),
            indexes: Vec::new(),
            search: None,
            soft_delete: None,
            tenant: None,
            policies: Vec::new(),
            has_default_policies: false,
            hooks: super::Hooks::default(),
            has_stray_callbacks: false,
            accepts_undeclared: false,
            is_kept_from_agents: false,
            history: None,
        }
    }

    /// `None` if it is not a table of this database. Its relations are read later.
    pub(super) fn read(node: &Node<'_>, settings: &Settings) -> Result<Option<Self>> {
        if let Some(moved) = MOVED_TO_ADMIN.iter().find_map(|key| node.get(key).given()) {
            return Err(moved.fault("is the shape from before Rebase 0.11. Move it under `admin`."));
        }
        node.expect_keys(&KEYS)?;
        let slug = node.get("slug").text()?;
        let is_elsewhere =
            |key: &Node<'_>| !matches!(key.value().as_str(), Some("(default)" | "postgres"));
        let places = ["dataSource", "engine", "databaseId", "view"];
        if let Some(key) = places.iter().filter_map(|key| node.get(key).given()).find(is_elsewhere)
        {
            key.warn(format!(
                "makes {slug:?} something other than a table of this database, so it is left out."
            ));
            return Ok(None);
        }

        let text = |key| Ok(node.get(key).optional_text()?.map(str::to_owned));
        let auth = node.get("auth");
        let is_accounts = auth.value() == true
            || auth.value().is_object() && auth.get("enabled").value() != false;
        let table = TableName::new(
            text("schema")?.as_deref().unwrap_or("public"),
            &text("table")?.unwrap_or_else(|| snake_case(slug)),
        );
        let is_reserved =
            table.schema.starts_with("pg_") || table.schema == "rebase" && !is_accounts;
        if table.name.is_empty() || is_reserved {
            return Err(node
                .get("table")
                .fault("must name a table outside the schemas of Postgres and of rebase."));
        }
        let purpose = if is_accounts { Purpose::Accounts } else { Purpose::Data };
        let mut collection = Self {
            title: text("name")?,
            description: text("description")?,
            has_default_policies: node
                .get("disableDefaultPolicies")
                .optional_flag()?
                .map_or(settings.has_default_policies, |is_off| !is_off),
            accepts_undeclared: node.get("strictWrites").optional_flag()? == Some(false)
                && !is_accounts,
            is_kept_from_agents: node.get("exposeToAgents").optional_flag()? == Some(false),
            history: node.get("history").optional_flag()?,
            ..Self::empty(slug, node.file().to_owned(), table, purpose)
        };
        collection.read_fields(&node.get("properties"))?;
        let own = super::Hooks::of_collection(node)?;
        collection.hooks =
            collection.fields.iter().fold(own, |hooks, field| hooks.with(field.property.hooks));
        collection.soft_delete = collection.read_soft_delete(&node.get("softDelete"))?;

        Ok(Some(collection))
    }

    fn read_fields(&mut self, properties: &Node<'_>) -> Result<()> {
        if !properties.is_given() {
            return Err(properties.expected("an object"));
        }
        let members = properties.members()?;
        let has_key = members
            .iter()
            .any(|(_, node)| node.get("isId").given().is_some_and(|id| id.value() != false));
        if !has_key && !properties.get("id").is_given() {
            let property = Property { kind: Kind::String, ..Property::default() };
            self.fields.push(Field {
                is_key: true,
                is_not_null: true,
                filling: Filling::Expression("gen_random_uuid()::text".to_owned()),
                ..Field::implied("id", "id", SqlType::named("text"), property)
            });
        }
        for (key, node) in
            members.into_iter().filter(|(_, node)| node.get("type").value() != "relation")
        {
            let mut field = Field::read(key, &node, &self.table, !has_key && key == "id")?;
            if self.purpose == Purpose::Accounts
                && SECRET_COLUMNS.contains(&field.column.as_str())
                && let Some(property) = Arc::get_mut(&mut field.property)
            {
                (property.access, property.is_excluded) = (Access::NOBODY, true);
            }
            self.fields.push(field);
        }
        Ok(())
    }

    fn read_soft_delete(&self, node: &Node<'_>) -> Result<Option<String>> {
        if !node.value().is_object() && !node.flag()? {
            return Ok(None);
        }
        if node.value().is_object() {
            node.allow_only(&["field"])?;
        }
        let name = node.get("field").optional_text()?.unwrap_or("deletedAt");
        let is_stamp = |field: &&Field| {
            matches!(field.property.kind, Kind::Date)
                && !field.is_not_null
                && field.filling == Filling::Nothing
                && field.property.default_value.is_none()
        };
        let field = self.field(name).filter(is_stamp).ok_or_else(|| {
            node.fault(format!("needs a property {name}: {{ type: \"date\" }}, which is not required and has no default."))
        })?;
        Ok(Some(field.column.clone()))
    }

    pub(super) fn set_tenant(&mut self, tenant: Option<Tenant>) {
        let is_tenant = |field: &&mut Field| {
            tenant.as_ref().is_some_and(|tenant| tenant.column == field.column)
        };
        if let Some(field) = self.fields.iter_mut().find(is_tenant) {
            (field.is_not_null, field.wants_index) = (true, true);
            if let Some(key) = field.foreign_key.as_mut().filter(|key| key.on_delete == "set null")
            {
                key.on_delete = "restrict";
            }
        }
        self.tenant = tenant;
    }

    /// Refuses two properties on one column, and two things of one name.
    pub(super) fn check_names(&self, node: &Node<'_>) -> Result<()> {
        let (mut columns, mut names) = (HashSet::new(), HashSet::new());
        let properties = node.get("properties");
        if let Some(field) = self.fields.iter().find(|field| !columns.insert(&field.column)) {
            let fault = format!(
                "shares the column {:?} with another property. Give one a `columnName`.",
                field.column
            );
            return Err(properties.get(&field.name).fault(fault));
        }
        let mut all = self
            .fields
            .iter()
            .map(|field| &field.name)
            .chain(self.relations.iter().map(|r| &r.name));
        match all.find(|name| !names.insert(*name)) {
            Some(name) => Err(properties
                .get(name)
                .fault("is the name of two fields or relations. Rename one.")),
            None => Ok(()),
        }
    }

    pub fn key(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.is_key)
    }

    /// The key, if it is one field.
    pub fn sole_key(&self) -> Option<&Field> {
        self.key().next().filter(|_| self.key().count() == 1)
    }

    pub fn on_column(&self, column: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.column == column)
    }

    /// A field by its name, its relation's, or its column's.
    pub fn field(&self, name: &str) -> Option<&Field> {
        let of_relation = || self.relations.iter().find(|r| r.name == name)?.own_column();
        let column = || self.on_column(of_relation().unwrap_or(name));
        self.fields
            .iter()
            .find(|field| field.name == name)
            .or_else(column)
            .or_else(|| self.on_column(&snake_case(name)))
    }

    /// The field that `node` names.
    pub(super) fn named_by(&self, node: &Node<'_>) -> Result<&Field> {
        let name = node.text()?;
        let verb = format!("names no property of {:?}:", self.slug);
        self.field(name).ok_or_else(|| {
            node.unknown(&verb, name, self.fields.iter().map(|field| field.name.as_str()))
        })
    }
}
