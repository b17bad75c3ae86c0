//! Applies the overlay of `rebase.json`. A name in it that fits nothing may be a misspelling of
//! something that should be hidden, so that is refused and not passed over.

use crate::catalog::{Collection, find_field};
use crate::error::{Code, Result};
use crate::model::Overlay;

pub(super) fn apply(overlay: &Overlay, collections: &mut [Collection]) -> Result<()> {
    let misnamed = |what: &str| {
        Code::InvalidProject
            .because(format!("The overlay in rebase.json {what}. Correct it or remove it."))
    };
    for (name, entry) in &overlay.collections {
        let Some(collection) = collections.iter_mut().find(|collection| collection.name == *name)
        else {
            if entry.hides_anything() {
                return Err(misnamed(&format!(
                    "hides something of {name:?}, which is no collection"
                )));
            }
            continue;
        };
        collection.title = entry.title.clone().unwrap_or(std::mem::take(&mut collection.title));
        collection.description = entry.description.clone().or(collection.description.take());
        collection.look = entry.look.clone();
        for hidden in &entry.hidden_fields {
            if let Err(fault) = hide_field(collection, hidden) {
                collection
                    .closed
                    .get_or_insert(misnamed(&format!("hides a field of {name:?} that {fault}")));
            }
        }
        let shown = entry.look.display_field.as_ref().and_then(|name| collection.field(name));
        collection.look.display_field = shown.map(|field| field.name.clone());
        if entry.is_hidden {
            collection.hide();
        }
    }
    Ok(())
}

fn hide_field(collection: &mut Collection, name: &str) -> Result<(), &'static str> {
    let linked = || {
        collection
            .fields
            .iter()
            .find(|field| field.link.as_ref().is_some_and(|link| link.name == name))
    };
    let column = find_field(collection.fields.iter(), name)
        .or_else(linked)
        .ok_or("does not exist")?
        .column
        .clone();
    if collection
        .rules
        .search
        .iter()
        .flat_map(|search| &search.sources)
        .any(|source| source.column == column)
    {
        return Err("its search block would give away");
    }
    for field in collection.fields.iter_mut().filter(|field| field.column == column) {
        let names = [Some(&field.name), field.link.as_ref().map(|link| &link.name)];
        collection.rules.unreadable.retain(|known| !names.contains(&Some(known)));
        field.hide();
    }
    Ok(())
}
