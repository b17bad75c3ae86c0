//! What an import leads to: a file of the project's, or a stand-in for a package.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use oxc_resolver::{ResolveOptions, TsconfigDiscovery};

use super::transpile::{self, SyntaxError, is_json, line_at, source_type};
use super::{Failure, Stamps};
use crate::limits;

pub(super) const RUNTIME: &str = "rebase:runtime";
const STAND_IN: &str = "package:";

/// Both engines, ours and Node, get the project's modules from here.
pub(crate) struct Sources {
    /// One that follows `tsconfig.json`, and one for when that cannot be read.
    resolvers: [oxc_resolver::Resolver; 2],
    imports: HashMap<String, BTreeSet<(String, String)>>,
    pub stamps: Stamps,
    has_source_maps: bool,
}

impl Sources {
    pub fn new(has_source_maps: bool) -> Self {
        let list = |items: &[&str]| items.iter().map(|&item| item.to_owned()).collect::<Vec<_>>();
        let options = ResolveOptions {
            extensions: list(&[".ts", ".tsx", ".js", ".jsx", ".mts", ".mjs", ".json"]),
            extension_alias: vec![
                (".js".to_owned(), list(&[".ts", ".tsx", ".js"])),
                (".mjs".to_owned(), list(&[".mts", ".mjs"])),
            ],
            condition_names: list(&["import", "node"]),
            ..ResolveOptions::default()
        };
        let with_paths =
            ResolveOptions { tsconfig: Some(TsconfigDiscovery::Auto), ..options.clone() };
        Self {
            resolvers: [with_paths, options].map(oxc_resolver::Resolver::new),
            imports: HashMap::new(),
            stamps: Stamps::default(),
            has_source_maps,
        }
    }

    /// A file's path, or the name of a stand-in.
    pub fn resolve(&self, importer: &str, specifier: &str) -> Result<String, Failure> {
        if specifier == RUNTIME {
            return Ok(specifier.to_owned());
        }
        let is_path = specifier.starts_with(['.', '/']);
        let from = Path::new(if importer.starts_with('/') { importer } else { specifier });
        // Paths need no `tsconfig.json`, and looking for one would be most of the work.
        let resolvers = self.resolvers.iter().skip(usize::from(is_path));
        let found = resolvers
            .filter(|_| !specifier.starts_with("@rebasepro/"))
            .find_map(|resolver| resolver.resolve_file(from, specifier).ok());
        match found.map(oxc_resolver::Resolution::into_path_buf) {
            Some(path) if is_own_code(&path, is_path) => Ok(path.to_string_lossy().into_owned()),
            None if is_path => Err(Failure {
                line: crate::text_file::read(from).ok().flatten().and_then(|source| {
                    source.find(specifier).map(|offset| line_at(&source, offset))
                }),
                file: from.to_owned(),
                message: format!(
                    "There is no file for the import {specifier:?}. Check its spelling and letter case"
                ),
            }),
            _ => {
                let taken = self.imports.get(importer).into_iter().flatten();
                let names =
                    taken.filter(|(from, _)| from == specifier).map(|(_, name)| name.as_str());
                let parts: serde_json::Value = std::iter::once(specifier).chain(names).collect();
                Ok(format!("{STAND_IN}{parts}"))
            }
        }
    }

    pub fn code(&mut self, name: &str) -> Result<String, Failure> {
        if let Some(parts) = name.strip_prefix(STAND_IN) {
            return Ok(stand_in(&serde_json::from_str::<Vec<String>>(parts).unwrap_or_default()));
        }
        let (file, source) = if name == RUNTIME {
            (PathBuf::from("runtime.ts"), include_str!("runtime.ts").to_owned())
        } else {
            let file = PathBuf::from(name);
            let source = self.read(&file);
            let source =
                source.map_err(|message| Failure { file: file.clone(), line: None, message })?;
            (file, source)
        };
        let module = transpile::to_module(&file, &source, self.has_source_maps)
            .map_err(|SyntaxError { line, message }| Failure { file, line: Some(line), message })?;
        self.imports.insert(name.to_owned(), module.imports);
        Ok(module.code)
    }

    fn read(&mut self, file: &Path) -> Result<String, String> {
        if self.stamps.note(file) > limits::SOURCE_BYTES {
            return Err(format!("The file is over {} MiB. Split it", limits::SOURCE_BYTES >> 20));
        }
        let text = crate::text_file::read(file).map_err(|error| format!("{error:#}"))?;
        text.ok_or_else(|| "The file is gone".to_owned())
    }
}

/// Styles, images and installed packages matter only to callbacks and the admin panel.
fn is_own_code(path: &Path, was_named_by_path: bool) -> bool {
    let is_installed = path.components().any(|part| part.as_os_str() == "node_modules");
    (is_json(path) || source_type(path).is_some()) && (was_named_by_path || !is_installed)
}

/// `parts` is a specifier, and then the names that are imported from it.
fn stand_in(parts: &[String]) -> String {
    let Some((specifier, names)) = parts.split_first() else { return String::new() };
    let specifier = serde_json::Value::from(specifier.as_str());
    // `import * as types` names nothing.
    let always = ["default", "defineCollection", "policy", "database", "bucket"];
    let names: BTreeSet<_> = names.iter().map(String::as_str).chain(always).collect();
    let mut code = format!("import {{ provide }} from {RUNTIME:?};");
    for (index, name) in names.into_iter().map(serde_json::Value::from).enumerate() {
        write!(
            code,
            "const v{index} = provide({specifier}, {name}); export {{ v{index} as {name} }};"
        )
        .ok();
    }
    code
}
