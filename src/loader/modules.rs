//! Gives the embedded engine its modules.

use std::cell::RefCell;
use std::rc::Rc;

use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::{Ctx, Exception, Module};

use super::{Failure, Sources, Stamps};

/// The engine's resolver and loader. Clones share what has been read.
#[derive(Clone)]
pub(super) struct Modules(Rc<RefCell<State>>);

struct State {
    sources: Sources,
    /// Why a module could not be had. The engine's own exception would have no line.
    failure: Option<Failure>,
}

impl Modules {
    pub fn new() -> Self {
        Self(Rc::new(RefCell::new(State { sources: Sources::new(false), failure: None })))
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.0.borrow_mut().failure.take()
    }

    pub fn take_stamps(&self) -> Stamps {
        std::mem::take(&mut self.0.borrow_mut().sources.stamps)
    }

    fn raise(&self, context: &Ctx<'_>, failure: Failure) -> rquickjs::Error {
        let error = Exception::throw_message(context, &failure.message);
        self.0.borrow_mut().failure = Some(failure);
        error
    }
}

impl Resolver for Modules {
    fn resolve<'js>(
        &mut self,
        context: &Ctx<'js>,
        importer: &str,
        specifier: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        let resolved = self.0.borrow().sources.resolve(importer, specifier);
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
        let code = self.0.borrow_mut().sources.code(name);
        Module::declare(
            context.clone(),
            name,
            code.map_err(|failure| self.raise(context, failure))?,
        )
    }
}
