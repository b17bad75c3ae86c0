//! Which callbacks a collection or a property declares. The functions themselves stay in Node.

use strum::IntoEnumIterator;

use super::node::{Node, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub(crate) enum Hook {
    BeforeQuery,
    AfterRead,
    BeforeSave,
    AfterSave,
    AfterSaveError,
    BeforeDelete,
    AfterDelete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Hooks(u8);

impl Hook {
    pub const OF_SAVES: [Self; 3] = [Self::BeforeSave, Self::AfterSave, Self::AfterSaveError];
    pub const OF_DELETES: [Self; 2] = [Self::BeforeDelete, Self::AfterDelete];
}

impl Hooks {
    pub(super) fn of_collection(node: &Node<'_>) -> Result<Self> {
        Self::read(node, &Hook::iter().collect::<Vec<_>>())
    }

    pub(super) fn of_property(node: &Node<'_>) -> Result<Self> {
        Self::read(node, &[Hook::AfterRead, Hook::BeforeSave])
    }

    /// A misspelt name is an error, as a mask that never runs would leak.
    fn read(node: &Node<'_>, known: &[Hook]) -> Result<Self> {
        let callbacks = node.get("callbacks");
        if callbacks.value().get("$unusable").is_some() {
            return Err(callbacks.fault(
                "must be written out here, as { afterRead: ... }, and not made by a class or a package.",
            ));
        }
        callbacks.allow_only(&known.iter().map(Into::into).collect::<Vec<&str>>())?;
        let mut hooks = Self::default();
        for hook in known.iter().filter(|hook| !callbacks.value()[<&str>::from(*hook)].is_null()) {
            hooks.0 |= 1 << *hook as u8;
        }
        Ok(hooks)
    }

    pub fn has(self, hook: Hook) -> bool {
        self.0 & 1 << hook as u8 != 0
    }

    pub fn has_any(self, hooks: impl IntoIterator<Item = Hook>) -> bool {
        hooks.into_iter().any(|hook| self.has(hook))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
