//! Reading over REST.

use serde_json::json;

use super::site::Site;

#[tokio::test]
async fn a_urls_parameters_filter_sort_and_page() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    for (query, ids) in [
        ("", json!([3, 2, 1])),
        ("title=Plums&stars=lt.7", json!([2])),
        ("stars=gt.3&stars=lt.7", json!([2])),
        ("code=in.(a1,a3,b1)", json!([3, 1])),
        ("title=in.progress", json!([])),
        ("or=(stars.lt.4,code.eq.a3)&not=(title.eq.Figs)", json!([3])),
        (r#"where={"title":"Plums"}&stars=5"#, json!([2])),
        ("remarks.body=Ripe", json!([1])),
        ("searchString=fig", json!([1])),
        ("orderBy=stars&limit=2&page=2", json!([3])),
    ] {
        assert_eq!(ann.ids(&format!("/api/data/notes?{query}")).await, ids, "{query}");
    }
    let first = ann
        .send("POST /api/data/notes/query", json!({ "limit": 2, "stars": [">", 0] }))
        .await
        .is(200);
    assert_eq!(
        ann.ids(&format!(
            "/api/data/notes?after={}",
            super::site::text(&first["meta"]["nextCursor"])
        ))
        .await,
        json!([1])
    );
    assert_eq!(ann.get("/api/data/notes/count?title=Plums").await.is(200), json!({ "count": 2 }));
    let row = ann.get("/api/data/notes/1?fields=title&include=tags").await.is(200);
    assert_eq!(row, json!({ "id": 1, "title": "Figs", "tags": [{ "id": 1, "name": "fruit" }] }));

    for (path, status, code) in [
        ("notes?titel=x", 400, "UNKNOWN_FILTER_FIELD"),
        ("notes?stars=many", 400, "INVALID_FILTER_VALUE"),
        ("notes?limit=0", 400, "INVALID_LIMIT"),
        ("notes?rating=1", 400, "FIELD_NOT_READABLE"),
        ("notes/abc", 404, "NOT_FOUND"),
        ("notes/1/nothing", 404, "UNKNOWN_RELATION"),
        ("nothing", 404, "NOT_FOUND"),
    ] {
        ann.get(&format!("/api/data/{path}")).await.fails(status, code);
    }
}

#[tokio::test]
async fn aggregates_are_of_the_callers_rows_and_readable_fields() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    let aggregate =
        async |query: &str| ann.get(&format!("/api/data/notes/aggregate?{query}")).await;
    let whole =
        aggregate("select=count(),sum(stars),avg(stars),min(title),max(stars)").await.is(200);
    assert_eq!(
        whole,
        json!({ "data": [{ "count": 3, "sum_stars": 15, "avg_stars": 5.0, "min_title": "Figs", "max_stars": 7 }] })
    );
    let groups =
        aggregate("select=sum(stars)&groupBy=title&orderBy=sum_stars:desc&limit=1&stars=lt.7")
            .await
            .is(200);
    assert_eq!(
        groups,
        json!({ "data": [{ "title": "Plums", "sum_stars": 5 }], "meta": { "limit": 1, "offset": 0, "hasMore": true } })
    );
    for (query, code) in [
        ("", "MISSING_AGGREGATE_SELECT"),
        ("select=median(stars)", "INVALID_AGGREGATE_FUNCTION"),
        ("select=sum(title)", "INVALID_AGGREGATE_FUNCTION"),
        ("select=sum(nothing)", "UNKNOWN_AGGREGATE_FIELD"),
        ("select=max(rating)", "FIELD_NOT_READABLE"),
        ("select=count()&groupBy=rating", "FIELD_NOT_READABLE"),
        ("select=count()&offset=1", "INVALID_AGGREGATE_WINDOW"),
    ] {
        aggregate(query).await.fails(400, code);
    }
    ann.send("DELETE /api/data/remarks/1", "").await.is(204);
    assert_eq!(
        ann.get("/api/data/remarks/aggregate?select=count()").await.is(200)["data"][0]["count"],
        1
    );
}

#[tokio::test]
async fn a_nested_route_stays_within_its_parent() {
    let site = Site::start(&[]).await;
    let ann = site.person("ann", &[]).await;
    assert_eq!(ann.ids("/api/data/notes/1/remarks").await, json!([1]));
    assert_eq!(ann.ids("/api/data/remarks/1/note/1/tags").await, json!([1]));
    assert_eq!(ann.get("/api/data/notes/1/remarks/count").await.is(200)["count"], 1);
    assert_eq!(ann.get("/api/data/notes/1/remarks/1").await.is(200)["body"], "Ripe");
    for outside in ["notes/1/remarks/2", "notes/1/remarks/4", "notes/4/tags", "notes/9/remarks"] {
        ann.get(&format!("/api/data/{outside}")).await.fails(404, "NOT_FOUND");
    }
}

#[tokio::test]
async fn a_second_person_and_a_stranger_see_nothing_by_any_read() {
    let site = Site::start(&[("AUTH_REQUIRE", "false")]).await;
    for visitor in [site.person("cy", &[]).await, site.stranger()] {
        assert_eq!(visitor.ids("/api/data/notes?include=remarks").await, json!([]));
        assert_eq!(
            visitor.send("POST /api/data/notes/query", "").await.is(200)["meta"]["total"],
            0
        );
        assert_eq!(visitor.send("POST /api/data/notes/count", "").await.is(200)["count"], 0);
        assert_eq!(
            visitor.get("/api/data/notes/aggregate?select=count()&groupBy=title").await.is(200)["data"],
            json!([])
        );
        visitor.get("/api/data/notes/1").await.is(404);
        visitor.get("/api/data/notes/1/tags").await.is(404);
        assert_eq!(visitor.ids("/api/data/tags").await, json!([2, 1]));
    }
    site.holder("wrong").get("/api/data/tags").await.is(401);
    site.stranger().with("authorization", "Basic abc").get("/api/data/tags").await.is(401);
}

#[tokio::test]
async fn the_openapi_document_holds_only_what_its_reader_may_use() {
    let site = Site::start(&[]).await;
    let open = site.stranger().get("/api/docs").await;
    assert!(open.is(200)["paths"].get("/api/auth/login").is_some() && !open.body.contains("notes"));
    let own = site.person("ann", &[]).await.get("/api/docs").await;
    assert!(own.is(200)["paths"].get("/api/data/notes/{id}/remarks").is_some());
    assert!(
        own.json()["components"]["schemas"]["notes.Row"]["properties"].get("rating").is_none()
            && !own.body.contains("passwordHash")
    );
    let narrow = site.key(&["data:read:notes"], &["auditor"]).await.0.get("/api/docs").await.body;
    assert!(narrow.contains("\"rating\"") && !narrow.contains("/api/data/tags"));
}
