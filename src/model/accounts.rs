//! The collection of accounts: the columns that it must have, and the roles and scopes that it declares.

use indexmap::IndexMap;

use super::names::camel_case;
use super::node::{Node, Result};
use super::{Access, Collection, Field, Filling, Index, Kind, Property, SqlType};
use crate::caller::{ADMIN_ROLE, Caller};
use crate::scope::{self, ADMIN_PLANE, DATA_PLANE, Scopes};

/// Besides the key: each one's name, type and default. One with a default is never null.
pub(crate) const ACCOUNT_COLUMNS: [(&str, &str, Option<&str>); 12] = [
    ("email", "text", None),
    ("display_name", "text", None),
    ("photo_url", "text", None),
    ("roles", "text[]", Some("'{}'")),
    ("password_hash", "text", None),
    ("email_verified", "boolean", Some("false")),
    ("is_anonymous", "boolean", Some("false")),
    ("metadata", "jsonb", Some("'{}'")),
    ("tokens_valid_after", MOMENT, None),
    ("disabled_at", MOMENT, None),
    ("created_at", MOMENT, Some("now()")),
    ("updated_at", MOMENT, Some("now()")),
];
const MOMENT: &str = "timestamp with time zone";

/// The `auth` block.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rights {
    pub roles: IndexMap<String, Role>,
    /// The app's own scopes, which every person holds.
    pub scopes: IndexMap<String, AppScope>,
    pub has_personal_keys: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Role {
    pub name: String,
    pub scopes: Scopes,
}

#[derive(Debug, Clone)]
pub(crate) struct AppScope {
    pub label: String,
    /// What its target names, if it takes one.
    pub target: Option<String>,
}

impl Rights {
    pub(super) fn read(auth: &Node<'_>) -> Result<Self> {
        let mut rights =
            Self { has_personal_keys: auth.get("personalKeys").flag()?, ..Self::default() };
        for (name, node) in auth.get("scopes").members()? {
            let resource = |scope: &str| scope.split(':').next().map(str::to_owned);
            let is_built_in =
                Self::default().all().iter().any(|own| resource(own) == resource(name));
            if is_built_in || scope::parts(name) != Some((name, None)) {
                return Err(node.fault(
                    "must be resource:action in lower case, with a resource of the app's own.",
                ));
            }
            let target = node.get("target").optional_text()?.map(str::to_owned);
            rights.scopes.insert(
                name.to_owned(),
                AppScope { label: node.get("label").text()?.to_owned(), target },
            );
        }
        for (id, node) in auth.get("roles").members()? {
            if id == ADMIN_ROLE || Caller::user(id).with_roles([id]).is_err() {
                return Err(node.fault("cannot be declared: `admin` is built in, and a name holds no comma, brace, quote or backslash."));
            }
            let valid = ADMIN_PLANE
                .iter()
                .map(|(scope, _)| *scope)
                .chain(rights.scopes.keys().map(String::as_str));
            let scopes: Scopes = node.get("scopes").texts()?.into_iter().collect();
            if let Some(stray) = scopes.iter().find(|scope| valid.clone().all(|own| own != *scope))
            {
                return Err(node.get("scopes").unknown(
                    "holds what no role can give:",
                    stray,
                    valid,
                ));
            }
            let name = node.get("name").optional_text()?.unwrap_or(id).to_owned();
            rights.roles.insert(id.to_owned(), Role { name, scopes });
        }
        Ok(rights)
    }

    pub fn all(&self) -> Scopes {
        self.of_roles(&[ADMIN_ROLE.to_owned()])
    }

    /// What a person with these roles holds.
    pub fn of_roles(&self, roles: &[String]) -> Scopes {
        let of_everybody = DATA_PLANE
            .iter()
            .map(|(scope, ..)| *scope)
            .chain(self.scopes.keys().map(String::as_str));
        let of_admins = ADMIN_PLANE
            .iter()
            .map(|(scope, _)| *scope)
            .filter(|_| roles.iter().any(|role| role == ADMIN_ROLE));
        let declared = roles
            .iter()
            .filter_map(|role| self.roles.get(role))
            .flat_map(|role| role.scopes.iter());
        of_everybody.chain(of_admins).chain(declared).collect()
    }
}

/// Adds the columns that the file does not name. No caller is served them.
pub(super) fn complete(collection: &mut Collection) {
    for (column, type_name, default) in ACCOUNT_COLUMNS {
        if collection.on_column(column).is_some() {
            continue;
        }
        let kind = match type_name {
            "text" => Kind::String,
            "boolean" => Kind::Boolean,
            "jsonb" => Kind::Map(Vec::new()),
            MOMENT => Kind::Date,
            _ => {
                Kind::Array(Some(Box::new(Property { kind: Kind::String, ..Property::default() })))
            }
        };
        let property =
            Property { kind, access: Access::NOBODY, is_excluded: true, ..Property::default() };
        let name = camel_case(column);
        let name = if collection.field(&name).is_some() { format!("_{name}") } else { name };
        collection.fields.push(Field {
            is_not_null: default.is_some(),
            filling: default.map_or(Filling::Nothing, |sql| Filling::Expression(sql.to_owned())),
            ..Field::implied(&name, column, SqlType::named(type_name), property)
        });
    }
    collection.indexes.push(Index::caseless(&collection.table, "email"));
}
