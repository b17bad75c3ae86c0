//! The containers of Postgres's binary format: rows, records and arrays.

use bytes::Buf;
use postgres_types::{FromSql, Type};
use tokio_postgres::Row;

use crate::error::{Code, Error};

/// One value as Postgres sent it. It is read by the type that came with it, never by the type
/// that the catalog expected, so a changed column cannot be misread.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub oid: u32,
    /// `None` is SQL's NULL.
    pub bytes: Option<&'a [u8]>,
}

/// A value of a type or form that the statement should not have produced.
#[derive(Debug)]
pub(crate) struct Unexpected;

impl From<bytes::TryGetError> for Unexpected {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

impl From<Unexpected> for Error {
    fn from(_: Unexpected) -> Self {
        Code::SchemaDrift.because("A column changed its type during the call. Try again.")
    }
}

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(
        ty: &Type,
        raw: &'a [u8],
    ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self { oid: ty.oid(), bytes: Some(raw) })
    }

    fn from_sql_null(ty: &Type) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self { oid: ty.oid(), bytes: None })
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// The cells of a result row.
pub(crate) fn row_cells(row: &Row) -> impl Iterator<Item = Cell<'_>> {
    (0..row.len()).map_while(|index| row.try_get(index).ok())
}

/// The cells of a `ROW(...)` value.
pub(crate) fn record_cells(bytes: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    let mut rest = bytes.get(size_of::<u32>()..).unwrap_or_default();
    std::iter::from_fn(move || {
        let oid = rest.try_get_u32().ok()?;
        take_cell(&mut rest, oid)
    })
}

/// An array: its extent, and its elements in row-major order.
pub(crate) struct Array<'a> {
    pub dimensions: Vec<Dimension>,
    pub element_oid: u32,
    elements: &'a [u8],
}

pub(crate) struct Dimension {
    pub length: i32,
    pub lower_bound: i32,
}

impl<'a> Array<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, Unexpected> {
        let count = bytes.try_get_u32()?;
        let _has_nulls = bytes.try_get_u32()?;
        let element_oid = bytes.try_get_u32()?;
        let dimensions = (0..count)
            .map(|_| {
                Ok(Dimension { length: bytes.try_get_i32()?, lower_bound: bytes.try_get_i32()? })
            })
            .collect::<Result<_, Unexpected>>()?;
        Ok(Self { dimensions, element_oid, elements: bytes })
    }

    pub fn elements(&self) -> impl Iterator<Item = Cell<'a>> + use<'a> {
        let (mut rest, oid) = (self.elements, self.element_oid);
        std::iter::from_fn(move || take_cell(&mut rest, oid))
    }
}

fn take_cell<'a>(rest: &mut &'a [u8], oid: u32) -> Option<Cell<'a>> {
    let bytes = match usize::try_from(rest.try_get_i32().ok()?) {
        Ok(length) => Some(rest.split_off(..length)?),
        Err(_negative) => None,
    };
    Some(Cell { oid, bytes })
}
