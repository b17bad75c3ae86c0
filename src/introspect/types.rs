//! What a column's type means for reading, writing and comparing it.

use std::collections::HashMap;

use super::facts::Type;
use crate::catalog::ReadAs;
use crate::model::identifier;
use crate::value::{Scalar, ValueType};

pub(super) struct Handling {
    pub value_type: ValueType,
    pub read_as: ReadAs,
    pub compare_as: Option<String>,
    pub operator_schema: Option<String>,
}

pub(super) fn handling(types: &HashMap<u32, Type>, declared: u32) -> Handling {
    let outer = under_domains(types, declared);
    let declared_element = types.get(&outer).and_then(|ty| ty.array_of);
    let is_array = declared_element.is_some();
    let oid = declared_element.map_or(outer, |element| under_domains(types, element));
    let Some(ty) = types.get(&oid) else {
        return Handling {
            value_type: Scalar::Other.into(),
            read_as: ReadAs::Printed,
            compare_as: None,
            operator_schema: None,
        };
    };

    let has_domain = outer != declared || declared_element.is_some_and(|element| element != oid);
    let cast = |name: &str| format!("{name}{}", if is_array { "[]" } else { "" });
    let (scalar, read_as) = match (Scalar::built_in(oid), &ty.labels) {
        (Some(scalar), _) if has_domain => (scalar, ReadAs::Cast(cast(&ty.name))),
        (Some(scalar), _) => (scalar, ReadAs::Itself),
        (None, Some(labels)) => {
            (Scalar::Enum(labels.as_slice().into()), ReadAs::Cast(cast("text")))
        }
        (None, None) if ty.is_string => (Scalar::Text, ReadAs::Cast(cast("text"))),
        (None, None) if is_array => (Scalar::Other, ReadAs::Cast(cast("text"))),
        (None, None) => (Scalar::Other, ReadAs::Printed),
    };
    // Naming a type needs a privilege on its schema, so it is done only where inference fails.
    let compare_as = match &scalar {
        Scalar::JsonText => Some(cast("jsonb")),
        Scalar::Enum(_) if has_domain => Some(cast(&ty.name)),
        _ if ty.is_composite && !is_array => Some(ty.name.clone()),
        _ => None,
    };
    let operator_schema = ty.operator_schema.as_deref().filter(|_| !is_array).map(identifier);
    Handling { value_type: ValueType { scalar, is_array }, read_as, compare_as, operator_schema }
}

/// A type, and then each that it is a domain over.
pub(super) fn chain(types: &HashMap<u32, Type>, oid: u32) -> impl Iterator<Item = (u32, &Type)> {
    let entry = |oid| Some((oid, types.get(&oid)?));
    std::iter::successors(entry(oid), move |(_, ty)| entry(ty.domain_of?))
}

fn under_domains(types: &HashMap<u32, Type>, oid: u32) -> u32 {
    chain(types, oid).last().map_or(oid, |(base, _)| base)
}
