//! What an import leads to: a file of the project's, or a stand-in for a package.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use oxc_resolver::{ResolveOptions, TsconfigDiscovery};
use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::{Ctx, Exception, Module};

use super::transpile::{self, SyntaxError, is_json, line_at, source_type};
use super::{Failure, Stamps};
use crate::limits;

pub(super) const RUNTIME: &str = "rebase:runtime";
const STAND_IN: &str = "package:";

/// The engine's resolver and loader. Clones share what has been read.
#[derive(Clone)]
pub(super) struct Modules(Rc<RefCell<State>>);

struct State {
    /// One that follows `tsconfig.json`, and one for when that cannot be read.
    resolvers: [oxc_resolver::Resolver; 2],
    imports: HashMap<String, BTreeSet<(String, String)>>,
    stamps: Stamps,
    /// Why a module could not be had. The engine's own exception would have no line.
    failure: Option<Failure>,
}

impl Modules {
    pub fn new() -> Self {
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
        Self(Rc::new(RefCell::new(State {
            resolvers: [with_paths, options].map(oxc_resolver::Resolver::new),
            imports: HashMap::new(),
            stamps: Stamps::default(),
            failure: None,
        })))
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.0.borrow_mut().failure.take()
    }

    pub fn take_stamps(&self) -> Stamps {
        std::mem::take(&mut self.0.borrow_mut().stamps)
    }

    fn raise(&self, context: &Ctx<'_>, failure: Failure) -> rquickjs::Error {
        let error = Exception::throw_message(context, &failure.message);
        self.0.borrow_mut().failure = Some(failure);
        error
    }
}

impl State {
    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, Failure> {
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

    fn code(&mut self, name: &str) -> Result<String, Failure> {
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
        let module = transpile::to_module(&file, &source)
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
    let always = ["default", "defineCollection", "policy", "database"];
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

impl Resolver for Modules {
    fn resolve<'js>(
        &mut self,
        context: &Ctx<'js>,
        importer: &str,
        specifier: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        let resolved = self.0.borrow().resolve(importer, specifier);
        resolved.map_err(|failure| self.raise(context, failure))
    }
}

impl Loader for Modules {
    fn load<'js>(
        &mut self,
        context: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js>> {
        let code = self.0.borrow_mut().code(name);
        Module::declare(
            context.clone(),
            name,
            code.map_err(|failure| self.raise(context, failure))?,
        )
    }
}
