//! `schema generate` and `generate-sdk`, which need no database.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Report, paragraphs, section};
use crate::codegen::{drizzle, sdk};
use crate::error::Result;
use crate::loader::{Definitions, Layout};
use crate::model::Model;
use crate::text_file;

/// A file that follows from the collections alone.
#[derive(Clone, Copy)]
pub(crate) enum Generated {
    DrizzleSchema,
    SdkTypes,
}

impl Generated {
    /// `output` is the file for the schema, and the directory for the types.
    pub fn write(self, definitions: &Definitions, output: Option<&Path>) -> Result<Report> {
        let path = self.path(&definitions.layout, output);
        text_file::write(&path, &self.text(definitions.require_model()?))?;
        let file = definitions.layout.shown(&path).to_string();
        let text =
            paragraphs([format!("Wrote {file}."), section("Warnings", &definitions.warnings)]);
        Ok(Report { text, json: json!({ "file": file, "warnings": definitions.warnings }) })
    }

    pub(super) fn path(self, layout: &Layout, output: Option<&Path>) -> PathBuf {
        match self {
            Self::DrizzleSchema => output.unwrap_or(&layout.drizzle_schema).to_owned(),
            Self::SdkTypes => output.unwrap_or(&layout.sdk).join("database.types.ts"),
        }
    }

    pub(super) fn text(self, model: &Model) -> String {
        match self {
            Self::DrizzleSchema => drizzle::schema(model),
            Self::SdkTypes => sdk::types(model),
        }
    }

    pub(super) fn command(self) -> &'static str {
        match self {
            Self::DrizzleSchema => "rebase schema generate",
            Self::SdkTypes => "rebase generate-sdk",
        }
    }
}
