//! The containers of Postgres's binary format: rows, records and arrays.

use std::sync::Arc;

use bytes::Buf;
use postgres_protocol::message::backend::DataRowBody;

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

/// One row of a result.
pub(crate) struct Row {
    types: Arc<[u32]>,
    /// Absent if it was too large to take in.
    body: Option<DataRowBody>,
}

impl Row {
    pub fn new(types: Arc<[u32]>, body: Option<DataRowBody>) -> Self {
        Self { types, body }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.body.as_ref().map(DataRowBody::buffer)
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut rest = self.bytes().unwrap_or_default();
        self.types.iter().map_while(move |&oid| take_cell(&mut rest, oid))
    }

    /// The cell that has `skipped` cells after it.
    pub fn cell_from_end(&self, skipped: usize) -> Result<Cell<'_>, Unexpected> {
        let position = self.types.len().checked_sub(skipped + 1).ok_or(Unexpected)?;
        self.cells().nth(position).ok_or(Unexpected)
    }
}

impl Cell<'_> {
    pub fn is_true(self) -> bool {
        self.bytes == Some(&[1])
    }

    /// The value of a `count(*)`.
    pub fn count(self) -> Result<u64, Unexpected> {
        Ok(self.bytes.ok_or(Unexpected)?.try_get_u64()?)
    }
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
