//! The Postgres that throwaway databases are made on.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::embedded::{Binaries, CachedServer};

pub(crate) enum Server {
    /// Ours, kept between runs for one version of one schema. So no other schema's roles are on it.
    Cached(CachedServer),
    Url(String),
    #[cfg(feature = "testcontainers")]
    Container {
        url: String,
        _running: Box<testcontainers::ContainerAsync<testcontainers::GenericImage>>,
    },
}

impl Server {
    /// The one for `hash` in `shelf`, from which those that have long been idle are cleared.
    pub async fn cached(shelf: &Path, hash: &str) -> Result<Self> {
        let (shelf, hash): (PathBuf, String) = (shelf.to_owned(), hash.to_owned());
        let joining = tokio::task::spawn_blocking(move || {
            CachedServer::join(&shelf, &hash, Binaries::from_environment())
        });
        joining.await?.map(Self::Cached)
    }

    #[cfg(feature = "testcontainers")]
    pub async fn in_container(image: &str) -> Result<Self> {
        use testcontainers::core::{IntoContainerPort, WaitFor, wait::LogWaitStrategy};
        use testcontainers::runners::AsyncRunner;
        use testcontainers::{GenericImage, ImageExt};

        let (name, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((image, "latest"));
        let password = uuid::Uuid::new_v4().simple().to_string();
        // The image starts a server once to prepare it, and then for good.
        let is_ready =
            LogWaitStrategy::stdout_or_stderr("database system is ready to accept connections")
                .with_times(2);
        let request = GenericImage::new(name, tag)
            .with_exposed_port(5432.tcp())
            .with_wait_for(WaitFor::log(is_ready));
        let running = request
            .with_env_var("POSTGRES_PASSWORD", &password)
            .with_cmd(["postgres", "-c", "fsync=off"])
            .start()
            .await?;
        let (host, port) = (running.get_host().await?, running.get_host_port_ipv4(5432).await?);
        let url = format!("postgres://postgres:{password}@{host}:{port}/postgres?sslmode=disable");
        Ok(Self::Container { url, _running: Box::new(running) })
    }

    /// Of a database that is only connected to, in order to make others.
    pub(super) fn url(&self) -> String {
        match self {
            Self::Cached(server) => server.url(),
            Self::Url(url) => url.clone(),
            #[cfg(feature = "testcontainers")]
            Self::Container { url, .. } => url.clone(),
        }
    }

    pub(super) fn is_for_one_blueprint(&self) -> bool {
        matches!(self, Self::Cached(_))
    }
}
