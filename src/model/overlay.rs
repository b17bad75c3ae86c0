//! The `overlay` of `rebase.json`: what is hidden and how things look, whatever their source.

use std::collections::BTreeMap;

use serde::Serialize;

use super::node::{Node, Result};

#[derive(Debug, Default)]
pub(crate) struct Overlay {
    /// What the whole base is called.
    pub name: Option<String>,
    pub is_kept_from_agents: bool,
    pub collections: BTreeMap<String, Entry>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub is_hidden: bool,
    pub hidden_fields: Vec<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    pub look: Look,
    pub history: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Look {
    /// The field that stands for a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub color: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon: Option<String>,
}

impl Overlay {
    pub fn read(node: &Node<'_>) -> Result<Self> {
        node.allow_only(&["name", "exposeToAgents", "collections"])?;
        let entry = |(name, node): (&str, Node<'_>)| Ok((name.to_owned(), Entry::read(&node)?));
        Ok(Self {
            name: node.get("name").optional_text()?.map(str::to_owned),
            is_kept_from_agents: node.get("exposeToAgents").optional_flag()? == Some(false),
            collections: node
                .get("collections")
                .members()?
                .into_iter()
                .map(entry)
                .collect::<Result<_>>()?,
        })
    }
}

impl Entry {
    fn read(node: &Node<'_>) -> Result<Self> {
        node.allow_only(&[
            "hidden",
            "hiddenFields",
            "title",
            "description",
            "displayField",
            "color",
            "icon",
            "history",
        ])?;
        let text = |key| Ok(node.get(key).optional_text()?.map(str::to_owned));
        let look = Look {
            display_field: text("displayField")?,
            color: text("color")?,
            icon: text("icon")?,
        };
        let is_colour = |text: &String| {
            text.strip_prefix('#')
                .is_some_and(|digits| super::names::is_digest(&digits.to_lowercase(), 6))
        };
        if !look.color.as_ref().is_none_or(is_colour) {
            return Err(node.get("color").expected("a colour such as #3366cc"));
        }
        Ok(Self {
            is_hidden: node.get("hidden").flag()?,
            hidden_fields: node.get("hiddenFields").texts()?,
            title: text("title")?,
            description: text("description")?,
            history: node.get("history").optional_flag()?,
            look,
        })
    }

    pub fn hides_anything(&self) -> bool {
        self.is_hidden || !self.hidden_fields.is_empty()
    }
}
