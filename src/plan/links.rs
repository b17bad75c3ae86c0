//! Writing a relation whose links are in other rows: the targets themselves, or a junction's.
//!
//! The links are looked at first, and then changed by the same plans as any other write. So a row
//! that the caller cannot see stays linked, and the holder's own rules and policies apply.

use sea_query::{Expr, ExprTrait, SelectStatement};
use serde_json::{Map, Value};

use super::Statement;
use super::assignment::refuse_unwritable;
use super::body::id_in;
use super::condition::as_list;
use super::projection::field_list;
use super::sql::{call, cast, parameter};
use super::table::Table;
use super::write::{self, Removal, Returning, Write};
use crate::catalog::{Collection, Field, Relation, Step};
use crate::error::{Code, Error, Result, excerpt};
use crate::limits;
use crate::model::Hook;
use crate::model::RelationKind;
use crate::scope::{DATA_DELETE, DATA_WRITE};
use crate::value::array_literal;

const PIVOT: &str = "_pivot";

/// The rows that one relation of one row is to lead to.
pub(crate) struct Links<'c> {
    pub relation: &'c Relation,
    /// The field of the written row that the links point at.
    pub source: &'c Field,
    pub wanted: Vec<Wanted>,
    pub edit: LinkEdit,
    /// Where the links are, and its field that points at the written row.
    holder: Table<'c>,
    near: &'c Field,
    target: Table<'c>,
    target_key: &'c Field,
    /// The wanted ids, as an array.
    ids: String,
}

/// What becomes of the wanted links, and of the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkEdit {
    Replace,
    Add,
    Remove,
}

pub(crate) struct Wanted {
    id: Value,
    pivot: Map<String, Value>,
}

impl<'c> Links<'c> {
    pub(super) fn read(
        table: Table<'c>,
        relation: &'c Relation,
        value: &Value,
        edit: LinkEdit,
    ) -> Result<Self> {
        let name = &relation.name;
        if let Some(code) = relation.refusal.clone() {
            return Err(
                code.because(format!("{name:?} cannot be written by this caller. Leave it out."))
            );
        }
        let (holder, target) =
            (table.along(relation, 0)?, table.along(relation, relation.steps.len() - 1)?);
        let is_plain = |step: &Step| step.on.len() == 1 && step.or_on.is_empty();
        // Unlinking deletes the row in between, so that must be a link and no record of its own.
        let is_junction = |ends: [usize; 2]| {
            let Collection { key, fields, .. } = holder.collection;
            let is_bare =
                (0..fields.len()).all(|field| ends.contains(&field) || key.contains(&field));
            !key.is_empty()
                && (relation.kind == RelationKind::ManyToMany
                    || is_bare
                    || key.iter().all(|part| ends.contains(part)))
        };
        let (own, near, key) = match (&relation.steps[..], &target.collection.key[..]) {
            ([step], &[key]) if is_plain(step) && step.on[0].1 != key => {
                (step.on[0].0, step.on[0].1, key)
            }
            ([first, last], &[key])
                if is_plain(first)
                    && is_plain(last)
                    && last.on[0].1 == key
                    && relation.is_to_many
                    && is_junction([first.on[0].1, last.on[0].0]) =>
            {
                (first.on[0].0, first.on[0].1, key)
            }
            _ => {
                return Err(Code::RelationNotWritable.because(format!(
                    "{name:?} is a relation that cannot be written. Leave it out, and set the foreign key on the row that holds it."
                )));
            }
        };
        let target_key = &target.collection.fields[key];
        let wanted = wanted(relation, &target_key.name, value)?;
        let ids = wanted.iter().map(|Wanted { id, .. }| {
            target_key.value_type.encode(id).map_err(|_| missing(relation, id))
        });
        let mut ids = ids.collect::<Result<Vec<_>>>()?;
        let literal = array_literal(&ids);
        ids.sort_unstable();
        if let Some([twice, _]) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Code::BadRequest
                .because(format!("{name:?} has the id {} twice. Give it once.", excerpt(twice))));
        }
        let (source, near) = (&table.collection.fields[own], &holder.collection.fields[near]);
        if relation.steps.len() == 1 && !near.access.update {
            return Err(refuse_unwritable(holder, near));
        }
        let rules = &holder.collection.rules;
        if rules.holds_accounts
            || rules.hooks.has_any(
                Hook::OF_SAVES
                    .into_iter()
                    .chain(Hook::OF_DELETES.into_iter().filter(|_| relation.steps.len() > 1)),
            )
        {
            return Err(Code::RelationNotWritable.because(format!("{name:?} would change rows that are accounts, or that have callbacks. Write each of them by itself.")));
        }
        if holder.collection.is_named {
            table.catalog.require(DATA_WRITE, &holder.collection.name)?;
        }
        Ok(Self { relation, source, wanted, edit, holder, near, target, target_key, ids: literal })
    }

    pub fn holder(&self) -> &'c Collection {
        self.holder.collection
    }

    /// Returns the place of each wanted row that the caller can see, counted from 1.
    pub fn visible_targets(&self) -> Result<Statement> {
        Statement::reading(self.target.select().expr(self.place()).and_where(self.is_wanted()))
    }

    fn is_wanted(&self) -> Expr {
        self.target.operand(self.target_key).compared("=", call("ANY", [parameter(&self.ids)]))
    }

    /// Returns each present link to a row that the caller can see: its key, and its place or 0.
    pub fn present(&self, own: &Value) -> Result<Statement> {
        let near = self.holder.operand(self.near);
        let own = near.counterpart(near.encode(own, Code::ValidationInvalidValue)?);
        let mut select: SelectStatement = self.target.select();
        if let [_, last] = &self.relation.steps[..] {
            self.holder.join(&mut select, self.target, last);
        }
        let key: Vec<_> = self.holder.collection.key_fields().collect();
        select
            .exprs(field_list(self.holder, &key))
            .expr(self.place())
            .and_where(near.compared("=", own));
        select.and_where_option((self.edit != LinkEdit::Replace).then(|| self.is_wanted()));
        Statement::reading(select.limit(2 * limits::LINKS as u64 + 1))
    }

    pub fn link(&self, own: &Value, wanted: &Wanted) -> Result<Write<'c>> {
        let mut data = self.pivot(wanted)?;
        data.insert(self.near.name.clone(), own.clone());
        let Some(far) = self.far() else {
            return write::update(self.holder.as_root(), &wanted.id, &data);
        };
        data.insert(far.name.clone(), wanted.id.clone());
        write::create(self.holder.as_root(), &data, Returning::Nothing)
    }

    /// The change to a link that stays, if there is one.
    pub fn edit(&self, link: &Value, wanted: &Wanted) -> Result<Option<Write<'c>>> {
        let data = self.pivot(wanted)?;
        (!data.is_empty()).then(|| write::update(self.holder.as_root(), link, &data)).transpose()
    }

    pub fn unlink(&self, link: &Value) -> Result<Write<'c>> {
        if self.far().is_some() {
            if self.holder().is_named {
                self.holder.catalog.require(DATA_DELETE, &self.holder().name)?;
            }
            return write::delete(self.holder.as_root(), link, Removal::Usual);
        }
        if !self.near.is_nullable {
            return Err(Code::RelationNotUnlinkable.because(format!(
                "The rows of {:?} cannot be without their {:?}. Keep them in the list, or move or delete them first.",
                self.relation.name, self.near.name
            )));
        }
        write::update(
            self.holder.as_root(),
            link,
            &Map::from_iter([(self.near.name.clone(), Value::Null)]),
        )
    }

    pub fn missing(&self, wanted: &Wanted) -> Error {
        missing(self.relation, &wanted.id)
    }

    /// The junction's field that points at the target.
    fn far(&self) -> Option<&'c Field> {
        self.relation.steps.get(1).map(|last| &self.holder.collection.fields[last.on[0].0])
    }

    fn pivot(&self, Wanted { pivot, .. }: &Wanted) -> Result<Map<String, Value>> {
        let is_end = |name: &String| {
            let ends = [self.near].into_iter().chain(self.far());
            ends.into_iter().any(|end| [&end.name, &end.column].contains(&name))
                || self.holder.collection.relation(name).is_some()
        };
        match pivot.keys().find(|name| is_end(name)) {
            Some(name) => Err(Code::FieldNotWritable.because(format!(
                "{name:?} is not for `{PIVOT}`, which holds only the link's own fields."
            ))),
            None => Ok(pivot.clone()),
        }
    }

    fn place(&self) -> Expr {
        let place = call(
            "array_position",
            [parameter(&self.ids), self.target.operand(self.target_key).expr],
        );
        cast(place.if_null(Expr::cust("0")), "bigint")
    }
}

fn wanted(relation: &Relation, key: &str, value: &Value) -> Result<Vec<Wanted>> {
    let name = &relation.name;
    let items = match value {
        _ if relation.is_to_many != value.is_array() => {
            let form = if relation.is_to_many {
                "a list of ids, which replaces the present ones"
            } else {
                "one id, or null"
            };
            return Err(Code::ValidationInvalidValue
                .because(format!("{name:?} takes {form}, not {}.", excerpt(value))));
        }
        _ if value.is_null() || value == "" => &[],
        _ => as_list(value),
    };
    if items.len() > limits::LINKS {
        return Err(too_many(relation));
    }
    let read = |item: &Value| {
        let pivot =
            match &item[PIVOT] {
                Value::Null => Map::new(),
                Value::Object(pivot) if relation.steps.len() == 2 => pivot.clone(),
                _ => return Err(Code::RelationHasNoPivot.because(format!(
                    "`{PIVOT}` is an object of a junction's fields, and does not fit {name:?} here."
                ))),
            };
        Ok(Wanted { id: id_in(item, name, key, &[PIVOT])?.clone(), pivot })
    };
    items.iter().map(read).collect()
}

pub(crate) fn too_many(relation: &Relation) -> Error {
    Code::QueryTooLarge.because(format!(
        "One write links or unlinks at most {} rows of {:?}. Change those rows themselves.",
        limits::LINKS,
        relation.name
    ))
}

fn missing(relation: &Relation, id: &Value) -> Error {
    Code::NotFound.because(format!(
        "{:?} cannot lead to {}: there is no such row. Nothing changed.",
        relation.name,
        excerpt(id)
    ))
}
