//! What only Postgres can tell the diff: whether two expressions mean the same, and whether a
//! table has certain rows. The diff runs once to ask, and again with the answers.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::db::Owner;
use crate::error::Result;
use crate::model::TableName;

#[derive(Default)]
pub(super) struct Oracle {
    answers: RefCell<HashMap<Question, bool>>,
    is_answered: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Question {
    /// Whether these two queries have the same plan. Postgres rewrites an expression when it stores
    /// it, so the texts alone say nothing; a plan spells both alike, and changes nothing.
    Same { declared: String, stored: String },
    /// Whether this query, which is our own, returns a row.
    Finds(String),
}

impl Oracle {
    pub fn is_same(&self, table: &TableName, declared: &str, stored: &str) -> bool {
        let query = |expression| format!("SELECT ({expression}) FROM {}", table.sql());
        declared == stored
            || self.ask(Question::Same { declared: query(declared), stored: query(stored) })
    }

    pub fn has_rows(&self, table: &TableName, condition: &str) -> bool {
        self.ask(Question::Finds(format!(
            "SELECT '' FROM {} WHERE {condition} LIMIT 1",
            table.sql()
        )))
    }

    /// At first everything is the same, which leads the diff to ask all that it could.
    fn ask(&self, question: Question) -> bool {
        *self.answers.borrow_mut().entry(question).or_insert(!self.is_answered)
    }

    pub fn into_questions(self) -> Vec<Question> {
        self.answers.into_inner().into_keys().collect()
    }

    /// A query that fails, as on a column that is still to come, is like no other and finds nothing.
    pub async fn consult(owner: &Owner<'_>, questions: Vec<Question>) -> Result<Self> {
        let queries = questions.iter().flat_map(|question| match question {
            Question::Same { declared, stored } => [declared, stored]
                .map(|query| format!("EXPLAIN (VERBOSE, COSTS OFF) {query}"))
                .to_vec(),
            Question::Finds(query) => vec![query.clone()],
        });
        let mut results =
            owner.try_each(&queries.collect::<Vec<_>>()).await?.into_iter().map(|lines| {
                // It is there only if the server collects statistics on statements.
                lines.map(|lines| {
                    lines
                        .into_iter()
                        .filter(|line| !line.starts_with("Query Identifier"))
                        .collect::<Vec<_>>()
                })
            });
        let answer = |question: Question| {
            let first = results.next().flatten();
            let answer = match question {
                Question::Same { .. } => {
                    results.next().flatten().is_some_and(|second| first == Some(second))
                }
                Question::Finds(_) => first.is_some_and(|rows| !rows.is_empty()),
            };
            (question, answer)
        };
        Ok(Self {
            answers: RefCell::new(questions.into_iter().map(answer).collect()),
            is_answered: true,
        })
    }
}
