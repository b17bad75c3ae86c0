//! Random filters, sorts and pages, against an evaluation written here in plain Rust.

use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use serde_json::{Value, json};

use crate::support::{column, library, open_database, seeded};

/// Each has few values, so that ties are common. Only `rank` is never NULL.
const FIELDS: [&str; 5] = ["rank", "n", "word", "flag", "at"];
const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

fn values_of(field: &str) -> Vec<Value> {
    let values = match field {
        "rank" => json!([1, 2, 3]),
        "n" => json!([-1, 0, 2, 10, null]),
        "word" => json!(["", "a", "Ab", "ab", "b_", null]),
        "flag" => json!([false, true, null]),
        _ => json!([
            "1999-12-31T23:59:59.999999Z",
            "2031-01-01T00:00:00.000Z",
            "2031-01-01T00:00:00.001Z",
            null
        ]),
    };
    values.as_array().unwrap().clone()
}

#[derive(Debug, Clone)]
enum Filter {
    Test(&'static str, &'static str, Value),
    Group(&'static str, Vec<Filter>),
}

#[derive(Debug, Clone)]
struct Sort {
    field: &'static str,
    descending: bool,
    nulls_first: Option<bool>,
}

impl Filter {
    fn to_json(&self) -> Value {
        match self {
            Self::Test(field, operator, value) => json!({ *field: [operator, value] }),
            Self::Group(logic, members) => {
                json!({ *logic: members.iter().map(Self::to_json).collect::<Value>() })
            }
        }
    }

    /// SQL's three-valued logic: `None` is unknown.
    fn holds(&self, row: &Value) -> Option<bool> {
        match self {
            Self::Test(field, operator, value) => test(&row[field], operator, value),
            Self::Group(logic, members) => {
                let verdicts: Vec<_> = members.iter().map(|member| member.holds(row)).collect();
                let decisive = *logic == "or";
                let verdict = if verdicts.contains(&Some(decisive)) {
                    Some(decisive)
                } else {
                    (!verdicts.contains(&None)).then_some(!decisive)
                };
                verdict.map(|verdict| verdict != (*logic == "not"))
            }
        }
    }
}

fn test(cell: &Value, operator: &str, value: &Value) -> Option<bool> {
    match (operator, value) {
        ("is-null", _) | ("==", Value::Null) => Some(cell.is_null()),
        ("is-not-null", _) | ("!=", Value::Null) => Some(!cell.is_null()),
        ("not-in", _) => test(cell, "in", value).map(|found| !found),
        ("in", Value::Array(items)) if items.is_empty() || items.contains(cell) => {
            Some(items.contains(cell))
        }
        _ if cell.is_null() || value.is_null() => None,
        ("in", _) => Some(false),
        ("like", _) => Some(is_like(cell.as_str()?, value.as_str()?)),
        ("not-ilike", _) => {
            Some(!is_like(&cell.as_str()?.to_lowercase(), &value.as_str()?.to_lowercase()))
        }
        _ => Some(match compare(cell, value) {
            Ordering::Less => ["<", "<=", "!="].contains(&operator),
            Ordering::Equal => ["<=", ">=", "=="].contains(&operator),
            Ordering::Greater => [">", ">=", "!="].contains(&operator),
        }),
    }
}

fn is_like(text: &str, pattern: &str) -> bool {
    match pattern.split_at_checked(1) {
        None => text.is_empty(),
        Some(("%", rest)) => (0..=text.len()).any(|skip| is_like(&text[skip..], rest)),
        Some((wanted, rest)) => text
            .split_at_checked(1)
            .is_some_and(|(first, text)| (wanted == "_" || wanted == first) && is_like(text, rest)),
    }
}

fn compare(a: &Value, b: &Value) -> Ordering {
    (a.as_i64(), a.as_bool(), a.as_str()).cmp(&(b.as_i64(), b.as_bool(), b.as_str()))
}

impl Sort {
    fn to_json(&self) -> Value {
        let nulls = self.nulls_first.map_or("", |first| if first { ":first" } else { ":last" });
        json!(format!("{}:{}{nulls}", self.field, if self.descending { "desc" } else { "asc" }))
    }

    fn compare(&self, a: &Value, b: &Value) -> Ordering {
        let (a, b) = (&a[self.field], &b[self.field]);
        let flipped =
            |ordering: Ordering, flips: bool| if flips { ordering.reverse() } else { ordering };
        flipped(a.is_null().cmp(&b.is_null()), self.nulls_first.unwrap_or(self.descending))
            .then(flipped(compare(a, b), self.descending))
    }
}

fn any_filter() -> impl Strategy<Value = Filter> {
    use prop::sample::{select, subsequence};

    let leaf = select(&FIELDS[..]).prop_flat_map(|field| {
        prop_oneof![
            4 => (select(&COMPARISONS[..]), select(values_of(field))).prop_map(move |(op, value)| Filter::Test(field, op, value)),
            2 => (select(&["in", "not-in"][..]), subsequence(values_of(field), 0..=3)).prop_map(move |(op, values)| Filter::Test(field, op, values.into())),
            1 => select(&["is-null", "is-not-null"][..]).prop_map(move |op| Filter::Test(field, op, Value::Null)),
            1 => (select(&["like", "not-ilike"][..]), "[aAb%_]{0,3}").prop_map(|(op, pattern)| Filter::Test("word", op, pattern.into())),
        ]
    });
    leaf.prop_recursive(3, 10, 3, |inner| {
        (select(&["or", "or", "and", "not"][..]), prop::collection::vec(inner, 1..4))
            .prop_map(|(logic, members)| Filter::Group(logic, members))
    })
}

fn any_order() -> impl Strategy<Value = Vec<Sort>> {
    let field = prop::sample::select([&FIELDS[..], &["id"]].concat());
    let sort = (field, any::<bool>(), any::<Option<bool>>());
    prop::collection::vec(
        sort.prop_map(|(field, descending, nulls_first)| Sort { field, descending, nulls_first }),
        0..4,
    )
}

#[test]
fn pages_agree_with_an_independent_evaluation() {
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<Value> = (1..=40)
        .map(|id| {
            FIELDS
                .iter()
                .map(|field| (*field, random.choice(values_of(field)).unwrap()))
                .chain([("id", json!(id))])
                .collect()
        })
        .collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_database, agent) = runtime.block_on(open_database(&format!(
        "CREATE TABLE samples (id int PRIMARY KEY, rank int NOT NULL, n int, word text COLLATE \"C\", flag boolean, at timestamptz);
         INSERT INTO samples SELECT * FROM json_populate_recordset(NULL::samples, '{}')",
        json!(rows)
    )));

    let cases = (any_filter(), any_order(), 2..12_usize, 0..30_usize, any::<bool>());
    let outcome = seeded(400).run(&cases, |(filter, order, limit, offset, counts)| {
        let mut expected: Vec<_> = rows.iter().filter(|row| filter.holds(row) == Some(true)).cloned().collect();
        expected.sort_by(|a, b| {
            let ordering = order.iter().fold(Ordering::Equal, |so_far, sort| so_far.then(sort.compare(a, b)));
            ordering.then(compare(&b["id"], &a["id"]))
        });

        let order: Value = order.iter().map(Sort::to_json).collect();
        let mut query = json!({"where": filter.to_json(), "orderBy": order, "limit": limit, "count": if counts { "exact" } else { "none" }});
        prop_assert_eq!(&runtime.block_on(agent.all_pages("samples", query.clone())), &expected, "{}", query);

        query["offset"] = offset.into();
        let page = runtime.block_on(agent.list("samples", query));
        prop_assert_eq!(column(&page, "id"), expected.iter().skip(offset).take(limit).map(|row| row["id"].clone()).collect::<Value>());
        prop_assert_eq!(&page["meta"]["hasMore"], offset + limit < expected.len());
        prop_assert_eq!(&page["meta"]["total"], &json!(counts.then_some(expected.len())));
        Ok(())
    });
    outcome.unwrap();
}

/// JSON made of the words that the parsers know, in any arrangement.
fn any_arguments() -> impl Strategy<Value = Value> {
    let word = "(id|title|pages|state|tags|meta|addedAt|shelf|reviews|topics|stars|or|and|not|where|include|limit|count|\
                orderBy|fields|eq|in|cs|csa|cd|like|isnull|==|>|desc|first|min|\\$inc|\\$push|\\$pull|\\$merge|\\*|\
                ->|[.,:()\\\\\"é1]){1,3}";
    let leaf = prop_oneof![6 => word.prop_map(Value::from), 1 => (-2..4).prop_map(Value::from), 1 => any::<Option<bool>>().prop_map(Value::from)];
    let key = prop_oneof![
        word,
        "title|pages|state|tags|meta|addedAt|shelf|reviews|topics\\.name|meta->a"
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..3)
                .prop_map(|entries| entries.into_iter().collect()),
        ]
    })
}

#[tokio::test]
async fn any_arguments_are_answered_or_refused_and_never_become_bad_sql() {
    let (_database, agent) = library().await;
    let (mut runner, strategy, mut answered) = (seeded(1), any_arguments(), 0);
    let places =
        ["where", "or", "not", "orderBy", "include", "fields", "after", "searchString", "data"];
    for place in places.into_iter().cycle().take(1800) {
        let value = strategy.new_tree(&mut runner).unwrap().current();
        let result = match place {
            "data" => agent.update("books", 1, value.clone()).await,
            _ => {
                agent
                    .try_call("list_documents", json!({ "collection": "books", place: value }))
                    .await
            }
        };
        match result {
            Ok(_) => answered += 1,
            Err(refusal) => assert!(
                !refusal.code.starts_with("PG_4") && refusal.code != "SCHEMA_DRIFT",
                "{place}: {value}: {}",
                refusal.text
            ),
        }
    }
    assert!(answered > 200, "only {answered} were valid");
}
