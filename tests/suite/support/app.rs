//! A project with collection files, by itself or pushed to a database of its own.

use std::path::Path;

use rebase::Caller;
use rebase::harness::{Harness, Host, TestDatabase};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Agent, Outcome, command};

pub struct Files(TempDir);

impl Files {
    /// Each is a file in `config/collections`, or a path from the root if it starts with `/`.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        this.write("/rebase.json", "{}");
        for (name, text) in files {
            this.write(name, text);
        }
        this
    }

    pub fn none() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        name.strip_prefix('/').map_or_else(
            || self.root().join("config/collections").join(name),
            |path| self.root().join(path),
        )
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn install_packages(&self) {
        std::os::unix::fs::symlink(super::PACKAGES, self.path("/node_modules")).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{from:?} is not in {name}");
        self.write(name, text.replace(from, to));
    }

    /// A command, whose words are split at spaces, on the embedded database or on none.
    pub async fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut command(self.root(), &line.split(' ').collect::<Vec<_>>())).await
    }

    pub async fn run_on(&self, database: &TestDatabase, line: &str) -> Outcome {
        Outcome::of(
            command(self.root(), &line.split(' ').collect::<Vec<_>>())
                .env("DATABASE_URL", database.url()),
        )
        .await
    }
}

pub struct App {
    pub files: Files,
    pub database: TestDatabase,
}

impl App {
    pub async fn new(files: &[(&str, &str)]) -> Self {
        let files = Files::new(files);
        Self { database: TestDatabase::with_project(files.root()).await.unwrap(), files }
    }

    /// With no collection files.
    pub async fn bare() -> Self {
        Self { files: Files::new(&[]), database: TestDatabase::with_schema("").await.unwrap() }
    }

    /// `source` is one module, in which `define` declares a collection and `policy` is in scope.
    pub async fn of(source: &str) -> Self {
        Self::new(&[("index.ts", &module(source))]).await
    }

    /// The same for a source that many tests use. It is pushed once, and they get clones.
    pub async fn of_common(source: &str) -> Self {
        static SERVER: OnceCell<String> = OnceCell::const_new();

        let server = async || TestDatabase::empty().await.unwrap().url().to_owned();
        let host = Host::Url(SERVER.get_or_init(server).await.clone());
        let files = Files::new(&[("index.ts", &module(source))]);
        let harness = Harness::of_project(files.root()).on(host).clones_ahead(0);
        Self { database: harness.database().await.unwrap(), files }
    }

    pub fn edit(&self, from: &str, to: &str) {
        self.files.edit("index.ts", from, to);
    }

    pub async fn run(&self, line: &str) -> Outcome {
        self.files.run_on(&self.database, line).await
    }

    /// `rebase-mcp` in the project, with these further words.
    pub fn stdio(&self, words: &[&str]) -> tokio::process::Command {
        let mut command = command(self.files.root(), &[&["mcp"], words].concat());
        command.env("DATABASE_URL", self.database.url());
        command
    }

    pub async fn sql(&self, script: &str) -> String {
        self.database.sql(script).await.unwrap()
    }

    pub async fn user(&self, uid: &str) -> Agent {
        Agent::user(&self.database, uid).await
    }

    pub async fn holder(&self, uid: &str, role: &str) -> Agent {
        Agent::of(self.database.session(Caller::user(uid).with_roles([role]).unwrap())).await
    }

    pub async fn claiming(&self, uid: &str, claims: Value) -> Agent {
        Agent::of(
            self.database
                .session(Caller::user(uid).with_claims(claims.as_object().unwrap().clone())),
        )
        .await
    }

    pub async fn service(&self) -> Agent {
        Agent::service(&self.database).await
    }
}

pub fn module(source: &str) -> String {
    format!(
        "import {{ policy }} from '@rebasepro/types';
         export const collections = [];
         const define = (collection) => (collections.push(collection), collection);
         const id = {{ type: 'number', isId: 'increment' }}, text = {{ type: 'string' }};
         const open = [{{ access: 'public' }}], own = [{{ ownerField: 'owner' }}];
         const link = (kind, target, more) => ({{ type: 'relation', relation: {{ kind, target, ...more }} }});
         {source}"
    )
}

/// All of a database's structure as Postgres itself prints it, whatever order it was made in.
pub async fn structure(database: &TestDatabase) -> String {
    database.sql(include_str!("../fixtures/structure.sql")).await.unwrap()
}
