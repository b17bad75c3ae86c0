//! What is selected for each row, and the shape of the JSON that it becomes.
//!
//! Related rows are selected as `ROW(...)` values inside the parent's statement. So they share its
//! snapshot and round trip, and are rendered by the same code.

use sea_query::{Expr, SelectStatement};

use super::filter::filter;
use super::order;
use super::sql::{call, subquery};
use super::table::Table;
use crate::catalog::{Collection, Field, ReadAs, Relation, json_key};
use crate::error::{Code, Result};
use crate::request::{Include, Ordering, Selection};

/// The cells of a row, in order: its fields, its relations, its counts, then what was computed.
#[derive(Debug, Default)]
pub(crate) struct Shape<'c> {
    pub fields: Vec<&'c Field>,
    pub relations: Vec<Member<'c>>,
    /// The JSON keys of the relations that are counted.
    pub counts: Vec<String>,
    /// JSON keys too.
    pub computed: Vec<String>,
    pub masking: Option<Masking<'c>>,
}

/// Callbacks get a row whole, as a mask may depend on any field of it.
#[derive(Debug)]
pub(crate) struct Masking<'c> {
    pub collection: &'c Collection,
    /// The fields that only they are to see.
    pub surplus: Vec<&'c str>,
}

#[derive(Debug)]
pub(crate) struct Member<'c> {
    pub name: &'c str,
    pub json_key: String,
    pub is_list: bool,
    pub shape: Shape<'c>,
}

impl Shape<'_> {
    pub fn has_masking(&self) -> bool {
        self.masking.is_some() || self.relations.iter().any(|member| member.shape.has_masking())
    }

    pub fn cell_count(&self) -> usize {
        self.fields.len() + self.relations.len() + self.counts.len() + self.computed.len()
    }
}

pub(super) fn project<'c>(
    table: Table<'c>,
    selection: &Selection,
) -> Result<(Vec<Expr>, Shape<'c>)> {
    project_counting(table, selection, None, &mut 0)
}

fn project_counting<'c>(
    table: Table<'c>,
    selection: &Selection,
    pivot: Option<(Expr, Member<'c>)>,
    includes_so_far: &mut usize,
) -> Result<(Vec<Expr>, Shape<'c>)> {
    let mut shape =
        Shape { fields: chosen_fields(table, selection.fields.as_deref())?, ..Shape::default() };
    if table.collection.is_masked() || table.vouched.is_some() {
        let is_surplus = |field: &&Field| {
            field.is_served_to_code() && !shape.fields.iter().any(|own| std::ptr::eq(*own, *field))
        };
        let surplus: Vec<_> = table.collection.fields.iter().filter(is_surplus).collect();
        shape.masking = Some(Masking {
            collection: table.collection,
            surplus: surplus.iter().map(|field| field.name.as_str()).collect(),
        });
        shape.fields.extend(surplus);
    }
    let mut cells = Vec::from_iter(field_list(table, &shape.fields));
    let mut counts = Vec::new();
    if let Some((cell, member)) = pivot {
        cells.push(cell);
        shape.relations.push(member);
    }

    for (relation, include) in chosen_relations(table, &selection.include)? {
        *includes_so_far += 1;
        Include::check_count(*includes_so_far)?;
        let (target, mut select) = table.related(relation)?;
        select.and_where_option(include.filter.as_ref().map(|f| filter(target, f)).transpose()?);
        if include.with_count {
            counts.push(count_of(relation, select.clone())?);
            shape.counts.push(json_key(&relation.name));
        }

        let pivot = relation.has_pivot.then(|| pivot_of(table, relation)).transpose()?;
        let (inner_cells, inner_shape) =
            project_counting(target, &include.selection, pivot, includes_so_far)?;
        select.expr(call("ROW", inner_cells));
        let keys = order::keys(target, &include.order, Ordering::ASCENDING, &[])?;
        cells.push(if relation.is_to_many {
            order::apply(&mut select, &keys);
            if let Some(limit) = include.limit {
                select.limit(limit);
            }
            Expr::cust_with_expr("ARRAY $1", subquery(select))
        } else {
            // Nothing but the file's word says that a declared relation leads to one row.
            if !relation.holds_foreign_key() {
                order::apply(&mut select, &keys);
                select.limit(1);
            }
            subquery(select)
        });
        shape.relations.push(Member {
            name: &relation.name,
            json_key: json_key(&relation.name),
            is_list: relation.is_to_many,
            shape: inner_shape,
        });
    }
    cells.append(&mut counts);
    Ok((cells, shape))
}

/// The junction's fields, but for the two that make the link.
fn pivot_of<'c>(table: Table<'c>, relation: &Relation) -> Result<(Expr, Member<'c>)> {
    let junction = table.along(relation, 0)?;
    if junction.collection.is_masked() {
        return Err(Code::CallbacksUnsupported.because(format!("{:?} has an afterRead callback, so its fields cannot come as `_pivot`. Query it by itself.", junction.collection.name)));
    }
    let ends = [relation.steps[0].on[0].1, relation.steps[1].on[0].0];
    let own = junction
        .collection
        .fields
        .iter()
        .enumerate()
        .filter(|(at, field)| field.access.read && !ends.contains(at));
    let shape = Shape { fields: own.map(|(_, field)| field).collect(), ..Shape::default() };
    Ok((
        call("ROW", field_list(junction, &shape.fields)),
        Member { name: "_pivot", json_key: json_key("_pivot"), is_list: false, shape },
    ))
}

fn chosen_fields<'c>(table: Table<'c>, names: Option<&[String]>) -> Result<Vec<&'c Field>> {
    let collection = table.collection;
    let Some(names) = names else { return Ok(collection.readable_fields().collect()) };
    let mut chosen: Vec<_> = collection.key_fields().collect();
    for name in names {
        let field = collection.field(name).ok_or_else(|| match collection.relation(name) {
            Some(_) => Code::UnknownField
                .because(format!("{name:?} is a relation. Ask for it with `include`.")),
            None => collection.unknown_field(Code::UnknownField, name),
        })?;
        if !chosen.iter().any(|other| std::ptr::eq(*other, field)) {
            chosen.push(field);
        }
    }
    Ok(chosen)
}

fn chosen_relations<'c, 'i>(
    table: Table<'c>,
    includes: &'i [Include],
) -> Result<Vec<(&'c Relation, &'i Include)>> {
    let open = || table.catalog.open_relations(table.collection);
    let mut chosen: Vec<(&Relation, _)> = Vec::new();
    for include in includes {
        let name = &include.relation;
        if name == "*" {
            let is_named =
                |relation: &Relation| includes.iter().any(|i| i.relation == relation.name);
            chosen.extend(
                open().filter(|relation| !is_named(relation)).map(|relation| (relation, include)),
            );
        } else if chosen.iter().any(|(relation, _)| relation.name == *name) {
            return Err(
                Code::InvalidInclude.because(format!("{name:?} is included twice. Name it once."))
            );
        } else {
            chosen.push((table.relation(name)?, include));
        }
    }
    Ok(chosen)
}

fn count_of(relation: &Relation, mut related: SelectStatement) -> Result<Expr> {
    if !relation.is_to_many {
        let message =
            format!("{:?} leads to one row at most, so it takes no `count`.", relation.name);
        return Err(Code::InvalidInclude.because(message));
    }
    related.expr(Expr::cust("count(*)"));
    Ok(subquery(related))
}

/// All the fields as one fragment: an expression for each would cost most of the planning time.
pub(super) fn field_list(table: Table<'_>, fields: &[&Field]) -> Option<Expr> {
    let mut list = String::with_capacity(fields.len() * 24);
    for field in fields {
        if !list.is_empty() {
            list.push_str(", ");
        }
        let column = [table.alias, ".", &field.quoted_column];
        match &field.read_as {
            ReadAs::Itself => list.extend(column),
            ReadAs::Cast(type_name) => list.extend(column.into_iter().chain(["::", type_name])),
            ReadAs::OnFirstDay => {
                list.extend(
                    ["(date '1970-01-01' + "]
                        .into_iter()
                        .chain(column)
                        .chain([") AT TIME ZONE 'UTC'"]),
                );
            }
            // A cast to text may differ from what Postgres prints, and `IS NULL` looks inside composites.
            ReadAs::Printed => {
                let column = column.concat();
                list.extend([
                    "CASE num_nulls(",
                    &column,
                    ") WHEN 0 THEN concat(",
                    &column,
                    ") END",
                ]);
            }
        }
    }
    (!list.is_empty()).then(|| Expr::cust(list))
}
