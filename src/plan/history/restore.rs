//! Putting a deleted row back as it was, with its links. The insert policies judge that.

use super::TABLE;
use super::image::{self, Image, Junction};
use super::record::Recorder;
use crate::catalog::{Collection, Field};
use crate::error::{Code, Result};
use crate::plan::{Statement, Table};

/// The row's statement, then those of its links. `before` is the image of the change `id`.
pub(crate) fn statements<'c>(
    table @ Table { catalog, collection, .. }: Table<'c>,
    id: &str,
    before: &Image,
) -> Result<Vec<(&'c Collection, Statement)>> {
    if image::contents(collection).any(|field| !field.is_granted) {
        return Err(Code::UndoUnsupported.because(format!(
            "{:?} has a column that callers' role cannot read, so its deleted rows were not kept whole.",
            collection.name
        )));
    }
    let statement = |sql| Statement::spelled(sql, vec![id.to_owned()], true);
    // A column that was added since gets its default.
    let fields = image::kept(collection).filter(|field| before.get(field).is_some());
    let recording = Recorder::of(table)?.map(|own| format!(" RETURNING {}", own.created()));
    let row = insert(collection, fields, "h.before", "") + &recording.unwrap_or_default();
    let links = Junction::all_of(catalog, collection).into_iter().map(|junction| {
        let Junction { collection, far, other, .. } = &junction;
        let each = format!(
            ", jsonb_array_elements(nullif(h.links -> {}, 'null')) link(image)",
            junction.name()
        );
        let on = far.iter().map(|(own, theirs)| {
            format!(" AND far.{} = {}", theirs.quoted_column, image::value("link.image", own))
        });
        let sql = format!(
            "{} AND EXISTS (SELECT FROM {} far WHERE {}{}) ON CONFLICT DO NOTHING",
            insert(collection, image::kept(collection), "link.image", &each),
            other.table_name().sql(),
            other.guard,
            on.collect::<String>()
        );
        (*collection, statement(sql))
    });
    Ok(std::iter::once((collection, statement(row))).chain(links).collect())
}

fn insert<'c>(
    collection: &Collection,
    fields: impl Iterator<Item = &'c Field>,
    image: &str,
    beside: &str,
) -> String {
    let (columns, values): (Vec<_>, Vec<_>) = fields
        .filter(|field| !field.is_computed)
        .map(|field| (field.quoted_column.as_str(), image::value(image, field)))
        .unzip();
    format!(
        "INSERT INTO {} AS t0 ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {TABLE} h{beside} WHERE h.id = $1 AND {}",
        collection.table_name().sql(),
        columns.join(", "),
        values.join(", "),
        collection.guard
    )
}

pub(crate) fn has_links(Table { catalog, collection, .. }: Table<'_>) -> bool {
    !collection.rules.junctions.is_empty() || !Junction::all_of(catalog, collection).is_empty()
}
