//! What a project has beside its rows and accounts: functions, cron jobs and stored objects.
//! Routes, tools and the project's own code all call these services.

pub(crate) mod cron;
pub(crate) mod functions;
pub(crate) mod storage;

use std::sync::{Arc, Weak};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::accounts::{Accounts, Credential};
use crate::branches::Branches;
use crate::caller::Caller;
use crate::engine::Services;
use crate::error::{Code, Result, quoted};
use crate::worker::Ask;
use cron::Cron;
use storage::{Description, Storage, StorageSettings, Whereabouts};

pub(crate) struct Backend {
    pub accounts: Accounts,
    pub branches: Branches,
    pub cron: Cron,
    pub storage: Storage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Put {
    content_type: Option<String>,
    #[serde(default)]
    metadata: indexmap::IndexMap<String, String>,
    bytes: String,
}

impl Backend {
    /// Nothing starts until it is needed.
    pub fn new(
        accounts: Accounts,
        branches: Branches,
        storage: Box<dyn StorageSettings>,
    ) -> Arc<Self> {
        let (cron, storage) =
            (Cron::new(accounts.clone(), branches.clone()), Storage::new(storage));
        let backend = Arc::new(Self { accounts, branches, cron, storage });
        backend.branches.main.offer(Arc::downgrade(&backend) as Weak<dyn Services>);
        backend
    }

    async fn serve_code(&self, ask: Ask) -> Result<Value> {
        let service = self.accounts.actor(Caller::service(), Credential::Service);
        let service = service.on(&self.branches.engine_in_use()?).await?;
        let object = || ask.read::<Whereabouts>()?.object();
        match ask.op.as_str() {
            "email" => {
                let mailer = self.accounts.settings.mailer.as_ref().map_err(Clone::clone)?;
                mailer.send(ask.read()?).await.map(|()| Value::Null)
            }
            "storage.put" => {
                let Put { content_type, metadata, bytes } = ask.read()?;
                let bytes = BASE64_STANDARD.decode(bytes).unwrap_or_default();
                let description =
                    Description { content_type, custom: metadata, size: bytes.len() as u64 };
                self.storage.put(&service, &object()?, description, &bytes[..]).await
            }
            "storage.url" => self.storage.download_url(&service, &object()?).await,
            "storage.delete" => {
                self.storage.delete(&service, &object()?).await.map(|()| Value::Null)
            }
            "storage.list" => self.storage.list(&service, ask.read()?).await,
            op => Err(Code::BadRequest.because(format!("There is no service {}.", quoted(op)))),
        }
    }
}

impl Services for Backend {
    fn answer(self: Arc<Self>, ask: Ask) -> BoxFuture<'static, Result<String>> {
        Box::pin(async move { Ok(json!(self.serve_code(ask).await?).to_string()) })
    }
}
