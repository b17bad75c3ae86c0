//! One call: its checks, and the environment and the table that it names.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Fault;
use super::kind::Sheet;
use crate::accounts::{Actor, secret};
use crate::branches::{Branches, PRODUCTION, folded};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::names::snake_case;
use crate::scope::DATA_WRITE;
use crate::tools::{Effect, Handler, Tool};

pub(crate) struct Visit<'a> {
    /// On the environment.
    pub(super) actor: Actor,
    pub(super) branches: &'a Branches,
    pub(super) environment: String,
    pub(super) catalog: Arc<Catalog>,
    /// Of production.
    pub(super) base: String,
    arguments: &'a Map<String, Value>,
}

impl<'a> Visit<'a> {
    /// `of_url` is the environment that the connection names.
    pub async fn call(
        tool: &Tool,
        holder: &Actor,
        branches: &'a Branches,
        of_url: Option<&str>,
        arguments: &'a Map<String, Value>,
    ) -> Result<Value> {
        let (Handler::Base(handle), Some(token)) = (tool.handler, holder.base_token()) else {
            return Err(Fault::McpOperationExcluded.error());
        };
        let misshapen = super::misshapen(tool, arguments);
        if !misshapen.is_empty() {
            return Err(Fault::ParameterInvalid.with(json!({ "invalid_params": misshapen })));
        }
        if !holder.holds(tool.scope) {
            return Err(if holder.holds(DATA_WRITE) {
                Fault::PermissionDenied
            } else {
                Fault::TokenReadOnly
            }
            .error());
        }
        let text = |name| arguments.get(name).and_then(Value::as_str);
        let production = holder.session.current_catalog().await?;
        let label = folded(production.name().unwrap_or(&holder.accounts.settings.app_name));
        let base = Some(snake_case(&label)).filter(|slug| !slug.is_empty()).unwrap_or(label);
        let of_name = match text("base").map(|given| given.strip_prefix(&base)) {
            None => None,
            Some(Some("")) if !production.is_closed_to_caller => None,
            Some(rest) => Some(
                rest.and_then(|rest| rest.strip_prefix('_'))
                    .filter(|_| !production.is_closed_to_caller)
                    .ok_or_else(|| Fault::ResourceNotFound.error())?,
            ),
        };
        let chosen = text("environment").or(of_url);
        if chosen.and(of_name).is_some() {
            branches.environment(of_name, holder.only_environment()).await?;
        }
        let (actor, environment) = holder.enter(branches, chosen.or(of_name)).await?;
        let mut visit = Self {
            catalog: actor.session.current_catalog().await?,
            actor,
            branches,
            environment,
            base,
            arguments,
        };
        if text("table").is_none() || visit.sheet().is_err() {
            visit.catalog = visit.actor.session.catalog().await?;
        }

        let mut reply = match text("idempotency_key") {
            Some(key) => {
                let mut asked = Value::Object(arguments.clone());
                (asked["base"], asked["environment"]) =
                    (Value::Null, visit.environment.as_str().into());
                asked.sort_all_objects();
                let request = secret::hash(&json!([tool.name, asked]).to_string());
                let key = format!("{}:{}", token.id, secret::hash(key));
                Box::pin(visit.actor.once(&key, &request, handle(&visit))).await?
            }
            None => handle(&visit).await?,
        };
        if tool.effect != Effect::Reads {
            reply["environment"] = visit.environment.into();
        }
        reply["provenance"] = "user_data".into();
        Ok(reply)
    }

    pub(super) fn argument(&self, name: &str) -> &'a Value {
        self.arguments.get(name).unwrap_or(&Value::Null)
    }

    pub(super) fn names(&self, argument: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.argument(argument).as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    pub(super) fn sheet(&self) -> Result<Sheet<'_>> {
        let collection =
            self.catalog.collection(self.argument("table").as_str().unwrap_or_default())?;
        Ok(Sheet { catalog: &self.catalog, collection })
    }

    pub(super) fn base_in(&self, environment: &str) -> String {
        if environment == PRODUCTION {
            self.base.clone()
        } else {
            format!("{}_{environment}", self.base)
        }
    }
}
