//! What only Postgres can tell the diff: whether two expressions are the same, and whether a table
//! has certain rows. The diff runs once to ask, and again with the answers.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::db::Owner;
use crate::error::Result;
use crate::model::TableName;
use crate::value::array_literal;

#[derive(Default)]
pub(super) struct Oracle {
    answers: RefCell<HashMap<Question, bool>>,
    is_answered: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Question {
    /// Postgres respells an expression when it stores it, so the texts alone say nothing.
    Same { table: TableName, declared: String, stored: String },
    /// Whether this query, which is our own, returns a row.
    Finds(String),
}

impl Oracle {
    pub fn is_same(&self, table: &TableName, declared: &str, stored: &str) -> bool {
        declared == stored
            || self.ask(Question::Same {
                table: table.clone(),
                declared: declared.to_owned(),
                stored: stored.to_owned(),
            })
    }

    pub fn has_rows(&self, table: &TableName, condition: &str) -> bool {
        self.ask(Question::Finds(format!("SELECT FROM {} WHERE {condition}", table.sql())))
    }

    /// At first everything is the same, which leads the diff to ask all that it could.
    fn ask(&self, question: Question) -> bool {
        *self.answers.borrow_mut().entry(question).or_insert(!self.is_answered)
    }

    pub fn into_questions(self) -> Vec<Question> {
        self.answers.into_inner().into_keys().collect()
    }

    /// An expression that is wrong, as on a column that is still to come, is like no other.
    pub async fn consult(owner: &Owner<'_>, questions: Vec<Question>) -> Result<Self> {
        let mut answers = HashMap::new();
        if !questions.is_empty() {
            owner
                .execute(concat!("SAVEPOINT oracle;", include_str!("../../sql/schema/oracle.sql")))
                .await?;
            answers = answer(owner, questions).await?;
            owner.execute("ROLLBACK TO oracle").await?;
        }
        Ok(Self { answers: RefCell::new(answers), is_answered: true })
    }
}

async fn answer(owner: &Owner<'_>, questions: Vec<Question>) -> Result<HashMap<Question, bool>> {
    // Most policies of a project are the same few, and name no column. Those are compared once.
    let mut uses = HashMap::<_, usize>::new();
    for question in &questions {
        if let Question::Same { declared, stored, .. } = question {
            *uses.entry([declared.clone(), stored.clone()]).or_default() += 1;
        }
    }
    let shared: Vec<_> =
        uses.into_iter().filter(|(_, count)| *count > 1).map(|(pair, _)| pair).collect();
    let verdicts =
        compare(owner, shared.iter().map(|[declared, stored]| (declared, stored, String::new())))
            .await?;
    let settled: HashMap<_, _> = std::iter::zip(&shared, verdicts)
        .filter_map(|([a, b], verdict)| Some(((a, b), verdict?)))
        .collect();

    let (mut answers, mut open) = (HashMap::new(), Vec::new());
    for question in &questions {
        let known = match question {
            Question::Finds(query) => {
                owner.json(&format!("SELECT to_json(EXISTS ({query}))"), &[]).await?
            }
            Question::Same { table, declared, stored } => {
                let Some(verdict) = settled.get(&(declared, stored)) else {
                    open.push((question, (declared, stored, format!("FROM {}", table.sql()))));
                    continue;
                };
                *verdict
            }
        };
        answers.insert(question.clone(), known);
    }
    let (open, pairs): (Vec<_>, Vec<_>) = open.into_iter().unzip();
    let verdicts = compare(owner, pairs).await?;
    answers.extend(
        std::iter::zip(open, verdicts)
            .map(|(question, verdict)| (question.clone(), verdict == Some(true))),
    );
    Ok(answers)
}

/// Each pair of expressions comes with its FROM clause.
async fn compare<'a>(
    owner: &Owner<'_>,
    pairs: impl IntoIterator<Item = (&'a String, &'a String, String)>,
) -> Result<Vec<Option<bool>>> {
    let query = |expression, from: &str| format!("SELECT ({expression}) AS value {from}");
    let (declared, stored): (Vec<_>, Vec<_>) =
        pairs.into_iter().map(|(a, b, from)| (query(a, &from), query(b, &from))).unzip();
    let sql = "SELECT coalesce(json_agg(pg_temp.is_same(declared, stored) ORDER BY place), '[]') \
               FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS pairs(declared, stored, place)";
    owner.json(sql, &[&array_literal(declared), &array_literal(stored)]).await
}
