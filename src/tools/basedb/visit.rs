//! One call: its checks, and the environment and the table that it names.

use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::kind::Sheet;
use super::{Fault, Handle};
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
    pub(super) arguments: &'a Map<String, Value>,
}

/// Whoever has a token, before any environment is chosen.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub actor: &'a Actor,
    pub branches: &'a Branches,
    /// The one that the connection names.
    pub environment: Option<&'a str>,
}

impl<'a> Visit<'a> {
    pub async fn call(
        tool: &Tool,
        holder: Holder<'a>,
        arguments: &'a Map<String, Value>,
    ) -> Result<String> {
        let (Handler::Base(handle), Some(token)) = (tool.handler, holder.actor.base_token()) else {
            return Err(Fault::McpOperationExcluded.error());
        };
        let misshapen = super::misshapen(tool, arguments);
        if !misshapen.is_empty() {
            return Err(Fault::ParameterInvalid.with(json!({ "invalid_params": misshapen })));
        }
        if !holder.actor.holds(tool.scope) {
            return Err(if holder.actor.holds(DATA_WRITE) {
                Fault::PermissionDenied
            } else {
                Fault::TokenReadOnly
            }
            .error());
        }
        let mut visit = Self::begin(holder, arguments).await?;
        if !matches!(handle, Handle::Records(_)) || visit.sheet().is_err() {
            visit.refresh().await?;
        }
        let reply = match visit.once(tool.name, &token.id, handle).await {
            // Another instance may just have added it.
            Err(error) if Fault::of(&error) == Fault::FieldUnknown && visit.refresh().await? => {
                visit.once(tool.name, &token.id, handle).await?
            }
            reply => reply?,
        };
        let mut reply = Box::<str>::from(reply).into_string();
        if matches!(handle, Handle::Proposal(_)) {
            return Ok(reply);
        }
        // Every reply is an object with members, and these are its last.
        reply.pop();
        if tool.effect != Effect::Reads {
            reply.extend([r#","environment":"#, &json!(visit.environment).to_string()]);
        }
        Ok(reply + r#","provenance":"user_data"}"#)
    }

    pub(super) async fn begin(
        holder: Holder<'a>,
        arguments: &'a Map<String, Value>,
    ) -> Result<Self> {
        let Holder { actor: holder, branches, environment: of_url } = holder;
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
        let catalog = actor.session.current_catalog().await?;
        Ok(Self { actor, branches, environment, catalog, base, arguments })
    }

    /// Whether the schema had changed.
    pub(super) async fn refresh(&mut self) -> Result<bool> {
        let stale = std::mem::replace(&mut self.catalog, self.actor.session.catalog().await?);
        Ok(!stale.is_same_version(&self.catalog))
    }

    async fn once(&self, tool: &str, token_id: &str, handle: Handle) -> Result<Box<RawValue>> {
        let (Handle::Records(answer) | Handle::Structure(answer) | Handle::Proposal(answer)) =
            handle;
        let Some(key) = self.argument("idempotency_key").as_str() else {
            return answer(self).await;
        };
        let mut asked = Value::Object(self.arguments.clone());
        (asked["base"], asked["environment"]) = (Value::Null, self.environment.as_str().into());
        asked.sort_all_objects();
        let request = secret::hash(&json!([tool, asked]).to_string());
        Box::pin(self.actor.once(
            &format!("{token_id}:{}", secret::hash(key)),
            &request,
            answer(self),
        ))
        .await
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
