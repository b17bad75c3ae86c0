//! Reading a declaration one key at a time, so that every fault knows where it is.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Map, Value};

use crate::error::{excerpt, suggest};

/// Keys that protect something. A near miss of one is refused, as ignoring it would open that.
const PROTECTIVE_KEYS: [&str; 9] = [
    "securityRules",
    "disableDefaultPolicies",
    "tenant",
    "softDelete",
    "callbacks",
    "access",
    "excludeFromApi",
    "exposeToAgents",
    "overlay",
];

pub(super) type Result<T> = std::result::Result<T, Fault>;

/// What is wrong with a declaration, and where.
#[derive(Debug)]
pub(crate) struct Fault {
    pub file: PathBuf,
    pub keys: Vec<String>,
    /// Worded to follow the keys.
    message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = if self.keys.is_empty() { "It".to_owned() } else { self.keys.join(".") };
        write!(formatter, "{subject} {}", self.message)
    }
}

/// The faults that do not stop a load.
#[derive(Default)]
pub(crate) struct Warnings {
    faults: RefCell<Vec<Fault>>,
    /// Whether an unknown key does.
    is_strict: bool,
}

impl Warnings {
    pub fn new(is_strict: bool) -> Self {
        Self { is_strict, ..Self::default() }
    }

    pub fn into_faults(self) -> Vec<Fault> {
        self.faults.into_inner()
    }
}

/// A value and its place. A key that is absent reads as `null`.
#[derive(Clone)]
pub(crate) struct Node<'a> {
    value: &'a Value,
    place: Option<Rc<(Node<'a>, Step<'a>)>>,
    file: &'a Path,
    warnings: &'a Warnings,
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Node<'a> {
    pub fn root(file: &'a Path, value: &'a Value, warnings: &'a Warnings) -> Self {
        Self { value, place: None, file, warnings }
    }

    pub fn get(&self, key: &'a str) -> Self {
        // Most objects have few keys, and most that are asked for are absent: hashing would cost more.
        let found = self.value.as_object().and_then(|members| match members.len() {
            0..=16 => members.iter().find_map(|(own, value)| (own == key).then_some(value)),
            _ => members.get(key),
        });
        self.child(Step::Key(key), found.unwrap_or(&Value::Null))
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    pub fn file(&self) -> &'a Path {
        self.file
    }

    pub fn is_given(&self) -> bool {
        !self.value.is_null()
    }

    /// Itself, if it is given.
    pub fn given(self) -> Option<Self> {
        self.is_given().then_some(self)
    }

    pub fn text(&self) -> Result<&'a str> {
        let text = self.value.as_str().filter(|text| !text.is_empty() && !text.contains('\0'));
        text.ok_or_else(|| self.expected("text"))
    }

    pub fn optional_text(&self) -> Result<Option<&'a str>> {
        (self.is_given() && self.value != "").then(|| self.text()).transpose()
    }

    pub fn optional_flag(&self) -> Result<Option<bool>> {
        self.is_given()
            .then(|| self.value.as_bool().ok_or_else(|| self.expected("true or false")))
            .transpose()
    }

    pub fn flag(&self) -> Result<bool> {
        Ok(self.optional_flag()?.unwrap_or(false))
    }

    pub fn number(&self) -> Result<Option<f64>> {
        self.is_given()
            .then(|| self.value.as_f64().ok_or_else(|| self.expected("a number")))
            .transpose()
    }

    pub fn count(&self) -> Result<Option<usize>> {
        let count = self.value.as_u64().and_then(|count| count.try_into().ok());
        self.is_given()
            .then(|| count.ok_or_else(|| self.expected("a whole number from 0")))
            .transpose()
    }

    /// One of `words`, if it is given.
    pub fn choice(&self, words: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(text) = self.optional_text()? else { return Ok(None) };
        let found = words.iter().find(|word| **word == text).copied();
        found.map(Some).ok_or_else(|| self.unknown("cannot be", text, words.iter().copied()))
    }

    pub fn required_choice(&self, words: &[&'static str]) -> Result<&'static str> {
        self.choice(words)?.ok_or_else(|| self.expected(&format!("one of {}", words.join(", "))))
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items
                .iter()
                .enumerate()
                .map(|(index, item)| self.child(Step::Index(index), item))
                .collect()),
            _ => Err(self.expected("a list")),
        }
    }

    /// Its items, or else itself.
    pub fn one_or_more(&self) -> Result<Vec<Self>> {
        if self.value.is_array() { self.items() } else { Ok(vec![self.clone()]) }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(|item| item.text().map(str::to_owned)).collect()
    }

    pub fn object(&self) -> Result<Option<&'a Map<String, Value>>> {
        match self.value {
            Value::Null => Ok(None),
            Value::Object(members) if self.unusable().is_none() => Ok(Some(members)),
            _ => Err(self.expected("an object")),
        }
    }

    pub fn members(&self) -> Result<Vec<(&'a str, Self)>> {
        let members = self.object()?.into_iter().flatten();
        Ok(members.map(|(key, value)| (key.as_str(), self.child(Step::Key(key), value))).collect())
    }

    /// Warns of any other key.
    pub fn expect_keys(&self, known: &[&str]) -> Result<()> {
        self.check_keys(known, self.warnings.is_strict)
    }

    /// Refuses any other key.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        self.check_keys(known, true)
    }

    fn check_keys(&self, known: &[&str], is_strict: bool) -> Result<()> {
        const NEAR_MISS: f64 = 0.92;

        for key in self
            .object()?
            .into_iter()
            .flat_map(Map::keys)
            .filter(|key| !known.contains(&key.as_str()))
        {
            let member = self.get(key);
            let is_missed = |meant: &&str| {
                known.contains(meant)
                    && strsim::jaro_winkler(&key.to_lowercase(), &meant.to_lowercase()) >= NEAR_MISS
            };
            let message = format!("is not a known key. {}", suggest(key, known.iter().copied()));
            if is_strict || PROTECTIVE_KEYS.iter().any(is_missed) {
                return Err(member.fault(message));
            }
            member.warn(message);
        }
        Ok(())
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.warnings.faults.borrow_mut().push(self.fault(message));
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        let places =
            std::iter::successors(self.place.as_deref(), |(parent, _)| parent.place.as_deref());
        let mut keys: Vec<_> = places
            .map(|(_, step)| match step {
                Step::Key(key) => excerpt(key),
                Step::Index(index) => index.to_string(),
            })
            .collect();
        keys.reverse();
        Fault { file: self.file.to_owned(), keys, message: message.into() }
    }

    /// The fault for a name that is none of `valid`.
    pub fn unknown<'v>(
        &self,
        verb: &str,
        name: &str,
        valid: impl IntoIterator<Item = &'v str>,
    ) -> Fault {
        self.fault(format!("{verb} {:?}. {}", excerpt(name), suggest(name, valid)))
    }

    pub fn expected(&self, what: &str) -> Fault {
        self.fault(match self.unusable() {
            Some(reason) => format!("{reason}."),
            None if self.is_given() => format!("must be {what}, not {}.", excerpt(self.value)),
            None => format!("is missing. It must be {what}."),
        })
    }

    /// Why the loader could not turn this value into JSON.
    pub fn unusable(&self) -> Option<&'a str> {
        self.value["$unusable"].as_str()
    }

    fn child(&self, step: Step<'a>, value: &'a Value) -> Self {
        Self { value, place: Some(Rc::new((self.clone(), step))), ..*self }
    }
}
