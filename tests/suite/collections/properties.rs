//! Each property type, key, default, auto value and validation rule.

use serde_json::{Value, json};

use crate::support::{App, assert_mentions};

async fn with_properties(cases: impl Iterator<Item = &str>) -> App {
    let properties: Vec<_> =
        cases.enumerate().map(|(n, property)| format!("f{n}: {{ {property} }}")).collect();
    App::of(&format!(
        "define({{ slug: 't', securityRules: open, properties: {{ id, {} }} }});",
        properties.join(", ")
    ))
    .await
}

#[tokio::test]
async fn each_type_has_its_column_and_reads_back_as_it_was_written() {
    let cases = [
        ("type: 'string'", "text", json!("é\n'")),
        ("type: 'string', columnType: 'varchar'", "character varying(255)", json!("a")),
        ("type: 'string', columnType: 'char', validation: { max: 2 }", "character(2)", json!("de")),
        (
            "type: 'string', columnType: 'uuid'",
            "uuid",
            json!("00000000-0000-4000-8000-00000000000a"),
        ),
        ("type: 'string', enum: { low: 'Low', high: 'High' }", "t_f_4", json!("high")),
        ("type: 'string', columnType: 'inet'", "inet", json!("10.0.0.1")),
        ("type: 'number'", "numeric", json!("12345678901234567890.1")),
        ("type: 'number', precision: 6, scale: 2", "numeric(6,2)", json!(1.25)),
        ("type: 'number', validation: { integer: true }", "integer", json!(-3)),
        ("type: 'number', columnType: 'bigint'", "bigint", json!("9007199254740993")),
        ("type: 'number', columnType: 'double precision'", "double precision", json!(0.5)),
        ("type: 'number', enum: [{ id: 1, label: 'One' }]", "numeric", json!(1)),
        ("type: 'boolean'", "boolean", json!(true)),
        (
            "type: 'date', mode: 'date'",
            "timestamp with time zone",
            json!("2031-05-04T09:30:00.000Z"),
        ),
        ("type: 'date', columnType: 'date'", "date", json!("2031-05-04")),
        (
            "type: 'date', columnType: 'time'",
            "time without time zone",
            json!("1970-01-01T09:30:00.000Z"),
        ),
        ("type: 'array', of: text", "text[]", json!(["a", "b,c"])),
        ("type: 'array', of: { type: 'number' }", "numeric[]", json!([1.5])),
        (
            "type: 'array', of: { type: 'number', validation: { integer: true } }",
            "integer[]",
            json!([1]),
        ),
        ("type: 'array', of: { type: 'boolean' }", "boolean[]", json!([false])),
        ("type: 'array', of: { type: 'map' }", "jsonb", json!([{ "a": 1 }])),
        (
            "type: 'array', oneOf: { properties: { line: text } }",
            "jsonb",
            json!([{ "type": "line", "value": "x" }]),
        ),
        ("type: 'map', keyValue: true", "jsonb", json!({ "a": [1] })),
        ("type: 'map', columnType: 'json'", "json", json!({ "b": 1 })),
        ("type: 'geopoint'", "jsonb", json!({ "latitude": 1.5, "longitude": -2 })),
        ("type: 'binary'", "bytea", json!("AAH/")),
        ("type: 'reference', path: 't'", "integer", json!(1)),
    ];
    let app = with_properties(cases.iter().map(|(property, ..)| *property)).await;
    let types = app.sql("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 1 ORDER BY attnum").await;
    assert_eq!(
        types.lines().collect::<Vec<_>>(),
        cases.iter().map(|(_, name, _)| *name).collect::<Vec<_>>()
    );

    let ann = app.user("ann").await;
    let mut row: Value =
        cases.iter().enumerate().map(|(n, (.., value))| (format!("f{n}"), value.clone())).collect();
    row["id"] = 1.into();
    assert_eq!(ann.create("t", row.clone()).await.unwrap(), row);
    assert_eq!(ann.update("t", 1, row.clone()).await.unwrap(), row);
    let moved = ann.update("t", 1, json!({ "f15": "2031-05-04T09:30:00+02:00" })).await.unwrap();
    assert_eq!(moved["f15"], "1970-01-01T07:30:00.000Z");
    assert_mentions(app.run("db push").await.success(), &["Nothing to do"]);
}

#[tokio::test]
async fn each_rule_lets_one_value_through_and_names_itself_for_another() {
    let cases = [
        ("type: 'string', validation: { min: 2 }", json!("😀"), json!("a"), "min_length"),
        ("type: 'string', validation: { max: 1 }", json!("a"), json!("😀"), "max_length"),
        ("type: 'string', validation: { length: 2 }", json!("ab"), json!("abc"), "length"),
        (
            "type: 'string', validation: { matches: /^(?!b)\\w$/i }",
            json!("A"),
            json!("B"),
            "pattern",
        ),
        (
            "type: 'string', validation: { matches: '^a', matchesMessage: 'Start with a' }",
            json!("ab"),
            json!("b"),
            "Start with a [pattern",
        ),
        ("type: 'string', enum: ['a']", json!("a"), json!("b"), "enum"),
        ("type: 'string', email: true", json!(""), json!("a@b"), "email"),
        ("type: 'string', url: true", json!("https://a.test/"), json!("/relative"), "url"),
        ("type: 'number', validation: { min: 1 }", json!(1), json!("0.5"), "min"),
        ("type: 'number', validation: { max: 1 }", json!(1), json!("NaN"), "max"),
        ("type: 'number', validation: { moreThan: 1 }", json!(2), json!(1), "more_than"),
        ("type: 'number', validation: { lessThan: 1 }", json!(0), json!(1), "less_than"),
        ("type: 'number', validation: { positive: true }", json!(0.1), json!(0), "positive"),
        ("type: 'number', validation: { negative: true }", json!(-1), json!(0), "negative"),
        ("type: 'number', validation: { integer: true }", json!("2"), json!(1.5), "integer"),
        ("type: 'number', enum: { 1: 'One' }", json!(1), json!(2), "enum"),
        (
            "type: 'date', validation: { min: new Date('2030-01-01') }",
            json!("2030-01-01"),
            json!("2030-01-01T00:30:00+01:00"),
            "date_min",
        ),
        (
            "type: 'date', validation: { max: '2030-01-01' }",
            json!("2029-01-01"),
            json!("infinity"),
            "date_max",
        ),
        ("type: 'array', of: text, validation: { min: 1 }", json!(["a"]), json!([]), "min_items"),
        (
            "type: 'array', of: text, validation: { max: 1 }",
            json!(["a"]),
            json!(["a", "b"]),
            "max_items",
        ),
        (
            "type: 'array', of: { ...text, email: true }",
            json!(["a@b.c"]),
            json!(["a@b.c", "x"]),
            "[1]\" must be an email address [email",
        ),
        (
            "type: 'map', properties: { zip: { ...text, validation: { required: true } } }",
            json!({ "zip": "1" }),
            json!({}),
            ".zip\" is required [required",
        ),
        (
            "type: 'geopoint'",
            json!({ "latitude": 90, "longitude": -180 }),
            json!({ "latitude": 91, "longitude": 0 }),
            "geopoint_range",
        ),
    ];
    let app = with_properties(cases.iter().map(|(property, ..)| *property)).await;
    let ann = app.user("ann").await;
    for (n, (_, good, bad, code)) in cases.iter().enumerate() {
        let field = format!("f{n}");
        let id = ann.create("t", json!({ &field: good })).await.unwrap()["id"].clone();
        for refused in [
            ann.create("t", json!({ &field: bad })).await,
            ann.update("t", id.clone(), json!({ &field: bad })).await,
        ] {
            assert_mentions(
                &refused.unwrap_err().text,
                &[&field, &format!("{code}]"), "VALIDATION_CONSTRAINT"],
            );
        }
        ann.update("t", id, json!({ &field: null })).await.unwrap();
    }
    let all = ann.create("t", json!({ "f0": "a", "f8": 0 })).await.unwrap_err();
    assert_mentions(&all.text, &["[min_length]", "[min]"]);
    assert_eq!(
        ann.create("t", json!({ "f18": "a" })).await.unwrap_err().code,
        "VALIDATION_INVALID_VALUE"
    );
}

#[tokio::test]
async fn an_operation_must_leave_a_value_that_meets_the_rules() {
    let app = App::of(
        "define({ slug: 't', securityRules: open, properties: { id,
           stock: { type: 'number', validation: { min: 0 } },
           tags: { type: 'array', of: { ...text, validation: { max: 1 } }, validation: { max: 2 } },
           parts: { type: 'array', of: { type: 'map' }, validation: { min: 1 } } } });",
    )
    .await;
    let ann = app.user("ann").await;
    let row = ann.create("t", json!({ "stock": 1, "tags": ["a"], "parts": [{}] })).await.unwrap();
    for (data, code) in [
        (json!({ "stock": { "$inc": -2 } }), "[min]"),
        (json!({ "tags": { "$push": ["b", "c"] } }), "[max_items]"),
        (json!({ "tags": { "$push": "long" } }), "[max_length]"),
        (json!({ "parts": { "$pull": {} } }), "[min_items]"),
    ] {
        assert_mentions(&ann.update("t", 1, data).await.unwrap_err().text, &[code]);
    }
    assert_eq!(ann.get("t", 1).await, row);
    let changed = ann
        .update("t", 1, json!({ "stock": { "$inc": -1 }, "tags": { "$push": "b" } }))
        .await
        .unwrap();
    assert_eq!((&changed["stock"], &changed["tags"]), (&json!(0), &json!(["a", "b"])));
}

#[tokio::test]
async fn keys_of_each_kind_name_their_rows() {
    let app = App::of(
        "const keyed = (slug, properties) => define({ slug, securityRules: open, properties });
         keyed('implicit', {});
         keyed('named', { id: { type: 'number' } });
         keyed('random', { code: { ...text, isId: 'uuid' } });
         keyed('computed', { code: { ...text, isId: \"sql`'k' || 1`\" } });
         keyed('pairs', { n: { type: 'number', isId: true }, locale: { ...text, isId: 'manual' } });",
    )
    .await;
    let ann = app.user("ann").await;
    assert_eq!(ann.create("implicit", json!({})).await.unwrap()["id"].as_str().unwrap().len(), 36);
    assert_eq!(
        ann.create("implicit", json!({ "id": "mine" })).await.unwrap(),
        json!({ "id": "mine" })
    );
    assert_mentions(
        &ann.create("named", json!({})).await.unwrap_err().text,
        &["\"id\" is required"],
    );
    let random = ann.create("random", json!({ "code": null })).await.unwrap();
    assert_eq!(ann.get("random", random["code"].clone()).await, random);
    assert_eq!(ann.create("computed", json!({})).await.unwrap(), json!({ "code": "k1" }));
    let pair = ann.create("pairs", json!({ "locale": "de", "n": 7 })).await.unwrap();
    assert_eq!(ann.get("pairs", "7:::de").await, pair);
}

#[tokio::test]
async fn defaults_fill_what_is_absent_and_stamps_replace_what_is_sent() {
    let app = App::of(
        "const required = { validation: { required: true, requiredMessage: 'Say it' } };
         define({ slug: 't', securityRules: open, properties: { id,
           state: { ...text, defaultValue: 'new', ...required }, note: { ...text, defaultValue: \"it's\" },
           since: { type: 'date', defaultValue: new Date('2030-01-01') },
           serial: { ...text, databaseDefault: \"sql`upper('x')`\", ...required },
           madeBy: { ...text, autoValue: 'user_on_create' }, savedBy: { ...text, autoValue: 'user_on_update' },
           savedAt: { type: 'date', autoValue: 'on_update' } } });",
    )
    .await;
    let (ann, bo) = (app.user("ann").await, app.user("bo").await);
    let long_ago = "2000-01-01T00:00:00.000Z";
    let mut row = ann
        .create("t", json!({ "serial": null, "madeBy": "bo", "savedAt": long_ago }))
        .await
        .unwrap();
    let saved_at = row["savedAt"].take();
    assert_ne!(saved_at, long_ago);
    let expected = json!({ "id": 1, "state": "new", "note": "it's", "since": "2030-01-01T00:00:00.000Z", "serial": "X", "madeBy": "ann", "savedBy": "ann", "savedAt": null });
    assert_eq!(row, expected);
    assert_eq!(ann.create("t", json!({ "note": null })).await.unwrap()["note"], Value::Null);
    assert_mentions(
        &ann.create("t", json!({ "state": "" })).await.unwrap_err().text,
        &["Say it [required]"],
    );

    let updated = bo.update("t", 1, expected).await.unwrap();
    assert!(
        updated["madeBy"] == "ann" && updated["savedBy"] == "bo" && updated["savedAt"] != saved_at,
        "{updated}"
    );
    assert_eq!(
        bo.update("t", 1, json!({ "madeBy": "bo" })).await.unwrap_err().code,
        "FIELD_NOT_WRITABLE"
    );
    assert_eq!(app.user("").await.create("t", json!({})).await.unwrap()["madeBy"], Value::Null);
    // Other programs get the literal default and the stamp from the database.
    assert_eq!(
        app.sql(
            "UPDATE t SET saved_at = '2000-01-01' WHERE id = 1 RETURNING saved_at > '2001-01-01'"
        )
        .await,
        "t"
    );
    assert_eq!(app.sql("INSERT INTO t DEFAULT VALUES RETURNING state, note").await, "new|it's");
}

#[tokio::test]
async fn an_undeclared_column_is_never_read_and_written_only_if_that_is_allowed() {
    let app = App::of(
        "define({ slug: 'strict', securityRules: open, properties: { id } });
         define({ slug: 'loose', securityRules: open, strictWrites: false, properties: { id } });",
    )
    .await;
    app.sql("ALTER TABLE strict ADD extra text; ALTER TABLE loose ADD extra text").await;
    let ann = app.user("ann").await;
    assert_eq!(
        ann.create("strict", json!({ "extra": "x" })).await.unwrap_err().code,
        "VALIDATION_UNKNOWN_FIELDS"
    );
    assert_eq!(ann.create("loose", json!({ "extra": "x" })).await.unwrap(), json!({ "id": 1 }));
    assert_eq!(app.sql("SELECT extra FROM loose").await, "x");
}

#[tokio::test]
async fn no_write_gets_a_value_past_its_rules() {
    let app = App::of(
        "define({ slug: 'things', securityRules: open, properties: { id,
           price: { type: 'number', precision: 5, scale: 2, validation: { positive: true, lessThan: 100 } },
           stock: { type: 'number', validation: { min: 0 } },
           word: { ...text, validation: { matches: /^(a+)+$/i } }, pin: { ...text, validation: { matches: /^(?!0)\\d+$/ } },
           place: { type: 'geopoint' }, steps: { type: 'array' },
           home: { type: 'map', properties: { zip: { ...text, validation: { required: true } }, since: { type: 'date' } } } } });",
    )
    .await;
    let ann = app.user("ann").await;
    let row = ann
        .create("things", json!({ "price": 0.005, "stock": 1, "word": "aA", "pin": "12" }))
        .await
        .unwrap();
    for (data, code) in [
        (json!({ "price": 0.001 }), "VALIDATION_CONSTRAINT"),
        (json!({ "price": 99.995 }), "VALIDATION_CONSTRAINT"),
        (json!({ "price": { "$inc": -0.009 } }), "VALIDATION_CONSTRAINT"),
        (json!({ "stock": { "$inc": "NaN" } }), "INVALID_FIELD_OPERATION"),
        (json!({ "word": "a".repeat(5000) + "!" }), "VALIDATION_CONSTRAINT"),
        (json!({ "pin": "١٢" }), "VALIDATION_CONSTRAINT"),
        (json!({ "pin": "012" }), "VALIDATION_CONSTRAINT"),
        (json!({ "place": { "$merge": { "latitude": 999 } } }), "INVALID_FIELD_OPERATION"),
        (json!({ "steps": { "$merge": { "a": 1 } } }), "INVALID_FIELD_OPERATION"),
        (json!({ "home": { "$push": 1 } }), "INVALID_FIELD_OPERATION"),
        (json!({ "home": { "$merge": { "since": "2030-01-01" } } }), "VALIDATION_CONSTRAINT"),
        (json!({ "home": { "zip": 5 } }), "VALIDATION_INVALID_VALUE"),
        (json!({ "home": { "zip": "5", "since": "soon" } }), "VALIDATION_INVALID_VALUE"),
    ] {
        assert_eq!(ann.update("things", 1, data.clone()).await.unwrap_err().code, code, "{data}");
    }
    assert_eq!(ann.get("things", 1).await, row);
    ann.update("things", 1, json!({ "home": { "$merge": { "zip": "5" } } })).await.unwrap();
}
