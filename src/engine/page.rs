//! Writes a page as its rows arrive, and keeps no more of it than the reply may hold.

use serde::Serialize;

use super::row;
use crate::error::Result;
use crate::limits;
use crate::plan::read::{Page, Total};
use crate::request::{Cursor, Query};
use crate::value::render;
use crate::value::wire::{Row, Unexpected};

pub(super) struct PageWriter<'a> {
    page: &'a Page<'a>,
    query: &'a Query,
    /// Whether the page ends early to stay small, instead of being refused.
    may_shrink: bool,
    out: Vec<u8>,
    /// The bytes of each field over all the rows, to advise on a page that is too large.
    weights: Vec<usize>,
    received: u64,
    written: u64,
    last_written: Option<Row>,
    is_full: bool,
    total: Option<u64>,
    fault: Result<()>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<u64>,
    limit: u64,
    offset: u64,
    has_more: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl<'a> PageWriter<'a> {
    pub fn new(page: &'a Page<'a>, query: &'a Query, may_shrink: bool) -> Self {
        let mut out = Vec::with_capacity(8 << 10);
        out.extend_from_slice(b"{\"data\":[");
        let weights = vec![0; page.shape.fields.len()];
        Self {
            page,
            query,
            may_shrink,
            out,
            weights,
            received: 0,
            written: 0,
            last_written: None,
            is_full: false,
            total: None,
            fault: Ok(()),
        }
    }

    pub fn push(&mut self, row: Row) {
        if self.fault.is_ok() {
            self.fault = self.try_push(row);
        }
    }

    fn try_push(&mut self, row: Row) -> Result<()> {
        row.bytes().ok_or_else(row::one_row_too_large)?;
        let is_extra = self.received == self.page.limit;
        if self.page.total == Total::WithEveryRow
            || self.page.total == Total::WithExtraRow && is_extra
        {
            self.total = Some(row.cell_from_end(0)?.count()?);
        }
        if self.page.total == Total::WithEveryRow && !row.cell_from_end(1)?.is_true() {
            return Ok(());
        }
        self.received += 1;
        let shrinks = self.may_shrink && self.written > 0;
        if is_extra || self.is_full && shrinks {
            return Ok(());
        }

        let start = self.out.len();
        row::write(&mut self.out, &self.page.shape, row.cells(), &mut self.weights)?;
        self.is_full |=
            self.out.len() > if shrinks { limits::DEFAULT_PAGE_BYTES } else { limits::REPLY_BYTES };
        if self.is_full {
            self.out.truncate(start);
        } else {
            self.out.push(b',');
            self.written += 1;
            self.last_written = Some(row);
        }
        Ok(())
    }

    /// The rows, with no `meta`.
    pub fn finish_bare(mut self) -> Result<String> {
        self.close_rows()?;
        self.out.push(b'}');
        Ok(row::into_text(self.out)?)
    }

    fn close_rows(&mut self) -> Result<()> {
        std::mem::replace(&mut self.fault, Ok(()))?;
        if self.is_full && (!self.may_shrink || self.written == 0) {
            return Err(row::too_large(&self.page.shape, &self.weights, self.written));
        }
        row::close(&mut self.out, b']');
        Ok(())
    }

    /// `why_empty` is asked only if nothing matched.
    pub fn finish(mut self, why_empty: impl FnOnce() -> Option<String>) -> Result<String> {
        self.close_rows()?;
        let has_more = self.received > self.written;
        let total =
            (self.page.total != Total::Skipped).then(|| self.total.unwrap_or(self.received));
        let note = if self.is_full {
            Some(format!(
                "The page ends after {} rows to stay small. Read on, name fewer `fields`, or give a `limit`.",
                self.written
            ))
        } else {
            (total.unwrap_or(self.received) == 0).then(why_empty).flatten()
        };
        let meta = Meta {
            total,
            limit: if self.is_full { self.written } else { self.page.limit },
            offset: self.query.offset,
            has_more,
            next_cursor: has_more.then(|| self.next_cursor()).flatten(),
            truncated: self.is_full,
            note,
        };
        self.out.extend_from_slice(b",\"meta\":");
        serde_json::to_writer(&mut self.out, &meta).map_err(|_| Unexpected)?;
        self.out.push(b'}');
        Ok(row::into_text(self.out)?)
    }

    fn next_cursor(&self) -> Option<String> {
        let (resumption, last) = (self.page.resumption.as_ref()?, self.last_written.as_ref()?);
        let values =
            resumption.cells.iter().map(|&cell| render::to_value(last.cells().nth(cell)?).ok());
        let cursor = Cursor {
            collection: self.page.collection.name.clone(),
            order: resumption.order.clone(),
            values: values.collect::<Option<_>>()?,
        };
        Some(cursor.encode())
    }
}
