//! The relations that foreign keys imply, and their names.

use std::collections::{HashMap, HashSet};

use super::facts::{ForeignKey, Table};
use super::names::unambiguous;
use crate::catalog::{Collection, Relation, Step};
use crate::model::RelationKind;
use crate::model::names::{camel_case, capitalised};

/// A foreign key between two served tables, in both directions.
struct Link<'a> {
    key: &'a ForeignKey,
    to_parent: Step,
    to_child: Step,
    /// The referencing fields' names, run together.
    label: String,
}

/// A relation with a short name, and a long one in case that is taken.
struct Candidate {
    names: [String; 2],
    kind: RelationKind,
    steps: Vec<Step>,
}

/// Gives each collection its relations. `collections` is in the order of `tables`.
pub(super) fn link(tables: &[Table], collections: &mut [Collection]) {
    let positions: HashMap<u32, usize> = tables.iter().map(|table| table.oid).zip(0..).collect();
    let mut candidates: Vec<Vec<Candidate>> = tables.iter().map(|_| Vec::new()).collect();
    let table_name = |position: usize| camel_case(&tables[position].name);

    for (child, table) in tables.iter().enumerate() {
        let links = links_of(child, tables, collections, &positions);
        for Link { key, to_parent, to_child, label } in &links {
            let parent = table_name(to_parent.to);
            let stem =
                label.strip_suffix("Id").filter(|stem| !stem.is_empty() && key.columns.len() == 1);
            candidates[child].push(Candidate {
                names: [
                    stem.unwrap_or(&parent).to_owned(),
                    format!("{label}{}", capitalised(&parent)),
                ],
                kind: RelationKind::BelongsTo,
                steps: vec![to_parent.clone()],
            });

            let is_unique =
                table.unique_indexes.iter().any(|i| is_subset(&i.columns, &key.columns));
            candidates[to_parent.to].push(Candidate {
                names: [
                    table_name(child),
                    format!("{}By{}", table_name(child), capitalised(label)),
                ],
                kind: if is_unique { RelationKind::HasOne } else { RelationKind::HasMany },
                steps: vec![to_child.clone()],
            });
        }
        for (near, far) in junction_sides(table, &links) {
            let target = table_name(far.to_parent.to);
            let mut long = format!("{target}Via{}", capitalised(&table_name(child)));
            if near.to_parent.to == far.to_parent.to {
                long = format!("{long}By{}", capitalised(&near.label));
            }
            candidates[near.to_parent.to].push(Candidate {
                names: [target, long],
                kind: RelationKind::ManyToMany,
                steps: vec![near.to_child.clone(), far.to_parent.clone()],
            });
        }
    }
    for (collection, candidates) in collections.iter_mut().zip(candidates) {
        collection.relations = named(collection, candidates);
    }
}

/// The foreign keys of one table whose fields are readable at both ends.
fn links_of<'a>(
    child: usize,
    tables: &'a [Table],
    collections: &[Collection],
    positions: &HashMap<u32, usize>,
) -> Vec<Link<'a>> {
    let readable = |table: usize, columns: &[i16]| {
        let fields = tables[table].positions(columns)?;
        fields.iter().all(|&f| collections[table].fields[f].access.read).then_some(fields)
    };
    let link = |key: &'a ForeignKey| {
        let parent = *positions.get(&key.target)?;
        let (own, theirs) =
            (readable(child, &key.columns)?, readable(parent, &key.target_columns)?);
        let names: Vec<_> =
            own.iter().map(|&f| collections[child].fields[f].name.as_str()).collect();
        Some(Link {
            key,
            label: camel_case(&names.join("_")),
            to_parent: Step {
                to: parent,
                on: own.iter().copied().zip(theirs.iter().copied()).collect(),
                or_on: Vec::new(),
            },
            to_child: Step {
                to: child,
                on: theirs.into_iter().zip(own).collect(),
                or_on: Vec::new(),
            },
        })
    };
    let mut links: Vec<_> = tables[child].foreign_keys.iter().filter_map(link).collect();
    // The same foreign key is sometimes declared twice.
    links.dedup_by(|a, b| a.to_parent.to == b.to_parent.to && a.to_parent.on == b.to_parent.on);
    links
}

/// Both ways through a table whose primary key is made of two foreign keys.
fn junction_sides<'a>(table: &Table, links: &'a [Link<'a>]) -> Vec<(&'a Link<'a>, &'a Link<'a>)> {
    let Some(primary) = table.unique_indexes.iter().find(|index| index.is_primary) else {
        return Vec::new();
    };
    let is_part = |link: &&Link<'_>| {
        is_subset(&link.key.columns, &primary.columns)
            && link.key.columns.len() < primary.columns.len()
    };
    match links.iter().filter(is_part).collect::<Vec<_>>()[..] {
        [a, b] if is_subset(&primary.columns, &[&*a.key.columns, &*b.key.columns].concat()) => {
            vec![(a, b), (b, a)]
        }
        _ => Vec::new(),
    }
}

fn named(collection: &Collection, candidates: Vec<Candidate>) -> Vec<Relation> {
    let mut taken: HashSet<_> =
        collection.fields.iter().flat_map(|f| [f.name.clone(), f.column.clone()]).collect();
    let names = unambiguous(candidates.iter().map(|candidate| match &candidate.names {
        [short, long] if taken.contains(short) => [long.clone(), long.clone()],
        names => names.clone(),
    }));
    std::iter::zip(candidates, names)
        .map(|(Candidate { kind, steps, .. }, mut name)| {
            // Namesake tables of two schemas clash even in their long names.
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            let is_to_many = matches!(kind, RelationKind::HasMany | RelationKind::ManyToMany);
            Relation { name, kind, is_to_many, steps, has_pivot: false, refusal: None }
        })
        .collect()
}

fn is_subset(some: &[i16], all: &[i16]) -> bool {
    some.iter().all(|column| all.contains(column))
}
