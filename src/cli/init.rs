//! `rebase init`: a new project, from the files in `templates/`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::{confirm, print};
use crate::loader::{BLANK_MANIFEST, MANIFEST};
use crate::manage::{IntrospectOptions, Workbench};
use crate::project::Project;
use crate::text_file;

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "independent flags")]
pub(super) struct Options {
    /// Where to put it
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The collections to start with
    #[arg(short, long, value_enum, default_value_t = Template::Blog)]
    template: Template,
    /// Write no collection files, so that the database's tables are served as they are
    #[arg(long, conflicts_with_all = ["template", "introspect"])]
    headless: bool,
    /// Write the collection files from the tables of an existing database
    #[arg(long, conflicts_with = "template")]
    introspect: bool,
    /// The database to put in .env [default: the project gets an embedded one]
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
    /// Also set up these coding agents, as `rebase skills install --mcp` does
    #[arg(short, long = "agent", value_name = "AGENT", value_delimiter = ',', ignore_case = true)]
    agents: Vec<super::skills::Agent>,
    /// Also run `git init`
    #[arg(short, long)]
    git: bool,
    /// Accepted for Rebase's sake: a project has nothing to install
    #[arg(short, long, hide = true)]
    install: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    /// Posts, authors and tags
    Blog,
    /// Products, categories and orders
    Ecommerce,
    /// Only the users
    Blank,
}

macro_rules! files {
    ($($directory:literal / $name:literal),*) => {
        &[$(($name, include_str!(concat!("../../templates/", $directory, "/", $name, ".ts")))),*]
    };
}

impl Template {
    /// Each collection's name and source.
    fn collections(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Blog => {
                files!("blog" / "authors", "blog" / "posts", "blog" / "tags", "common" / "users")
            }
            Self::Ecommerce => files!(
                "ecommerce" / "categories",
                "ecommerce" / "orders",
                "ecommerce" / "products",
                "common" / "users"
            ),
            Self::Blank => files!("common" / "users"),
        }
    }

    /// The policy suites, by name.
    fn suites(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let own = match self {
            Self::Blog => Some(("blog", include_str!("../../templates/blog/blog.test.yaml"))),
            Self::Ecommerce => {
                Some(("shop", include_str!("../../templates/ecommerce/shop.test.yaml")))
            }
            Self::Blank => None,
        };
        own.into_iter().chain([("users", include_str!("../../templates/common/users.test.yaml"))])
    }

    fn files(self) -> impl Iterator<Item = (String, String)> {
        let names = self.collections().iter().map(|(name, _)| *name);
        let imports: Vec<_> =
            names.clone().map(|name| format!("import {name} from \"./{name}.js\";\n")).collect();
        let list = names.collect::<Vec<_>>().join(", ");
        let index = format!(
            "{}\nexport const collections = [{list}];\n\n{}",
            imports.concat(),
            include_str!("../../templates/common/rules.ts")
        );
        let sources = self.collections().iter().map(|(name, source)| (*name, (*source).to_owned()));
        sources
            .chain([("index", index)])
            .map(|(name, source)| (format!("config/collections/{name}.ts"), source))
            .chain(
                self.suites()
                    .map(|(name, suite)| (format!("policies/{name}.test.yaml"), suite.to_owned())),
            )
    }
}

pub(super) async fn run(options: Options) -> Result<()> {
    let directory = std::path::absolute(&options.directory)?;
    let mut files = vec![(MANIFEST.to_owned(), BLANK_MANIFEST.to_owned())];
    files.extend(options.template.files().filter(|_| !options.headless && !options.introspect));
    for taken in [MANIFEST, "config/collections"]
        .into_iter()
        .chain(files.iter().map(|(name, _)| name.as_str()))
    {
        ensure!(
            !directory.join(taken).exists(),
            "{} has a {taken} already. Choose another directory",
            directory.display()
        );
    }
    let project = Project::at(directory.clone())?;
    // This refuses a URL that cannot be used before anything is written.
    let (branches, _) = project.open(options.database_url.clone(), None)?;
    let is_embedded = branches.main.source().is_embedded();
    ensure!(
        !(options.introspect && is_embedded),
        "--introspect needs a database. Pass --database-url"
    );
    let settings = settings(&directory, options.database_url.as_deref())?;
    if !options.yes {
        confirm(&format!("This creates a project in {}.", directory.display()), "--yes")?;
    }

    if options.introspect {
        print(Workbench::on(branches.main).introspect(IntrospectOptions::default()).await?.text)?;
    }
    for (name, text) in &files {
        text_file::write(&directory.join(name), text)?;
    }
    append(
        &directory.join(".gitignore"),
        &[".env", ".rebase/", "backups/", "uploads/"].map(str::to_owned),
        0o666,
    )?;
    append(&directory.join(".env"), &settings, 0o600)?;
    if options.git {
        let status = std::process::Command::new("git")
            .args(["init", "--quiet"])
            .current_dir(&directory)
            .status();
        ensure!(
            status.is_ok_and(|status| status.success()),
            "The project was created, but `git init` failed"
        );
    }

    super::skills::install(&directory, &options.agents, true)?;

    let preparation = match (is_embedded, options.headless) {
        (true, _) => "",
        (false, true) => "  rebase db setup                 # prepares the database\n",
        (false, false) => {
            "  rebase db push                  # brings the database to the collections\n"
        }
    };
    let testing = if options.headless || options.introspect {
        ""
    } else {
        "  rebase test                     # proves its policies\n"
    };
    print(format_args!(
        "Created a project in {}. In that directory:\n{preparation}{testing}  rebase call list_collections    # what an agent sees\n  \
         rebase dev                      # its REST API and accounts\n  \
         rebase-mcp --as UID             # the command for your MCP client",
        directory.display()
    ))
}

/// The lines that `.env` needs. A setting that it has is never replaced.
fn settings(directory: &Path, database_url: Option<&str>) -> Result<Vec<String>> {
    let present = text_file::read(&directory.join(".env"))?.unwrap_or_default();
    let has = |name: &str| {
        present
            .lines()
            .any(|line| line.trim_start().trim_start_matches("export ").starts_with(name))
    };
    let secrets = ["REBASE_SERVICE_KEY", "JWT_SECRET"].into_iter().filter(|name| !has(name));
    let mut lines: Vec<_> =
        secrets.map(|name| format!("{name}={}", crate::accounts::secret::random_hex(32))).collect();
    if let Some(url) = database_url {
        ensure!(
            !has("DATABASE_URL"),
            ".env sets DATABASE_URL already. Change it there, and leave out --database-url"
        );
        ensure!(
            !url.contains(['\'', '\n', '\r']),
            "The URL cannot be written to .env. Spell its quote as %27"
        );
        lines.push(format!("DATABASE_URL='{url}'"));
    }
    Ok(lines)
}

/// Adds the lines that a file lacks. `mode` is for a new one.
fn append(path: &Path, lines: &[String], mode: u32) -> Result<()> {
    let present = text_file::read(path)?.unwrap_or_default();
    let missing = lines.iter().filter(|line| present.lines().all(|own| own.trim() != *line));
    let start = if present.is_empty() || present.ends_with('\n') { "" } else { "\n" };
    let text = missing.fold(start.to_owned(), |text, line| text + line + "\n");
    let file = std::fs::File::options().create(true).append(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("Cannot write {}", path.display()))
}
