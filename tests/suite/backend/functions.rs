//! Functions, and the process that runs them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::server::site::{Site, Visitor};
use crate::support::{Agent, assert_mentions, eventually, has_node};

const NOTES: &str = r#"
import { ApiError, defineFunction, env, getUser, requireAdmin, requireAuth, requireDriver, requireScope, waitUntil } from "@rebasepro/server/functions";
import { z } from "zod";
import { shout } from "./lib/words.js";

const Note = z.object({ title: z.string().min(2) });

export default defineFunction((app, { rebase }) => {
  app.get("/", (c) => c.json({ uid: getUser(c)?.uid ?? null, query: c.req.query(), greeting: env(c, "GREETING") }));
  app.get("/mine", requireAuth, async (c) => c.json((await requireDriver(c).fetchCollection({ path: "notes", orderBy: "id", order: "asc" })).map((note) => note.id)));
  app.post("/", requireAuth, async (c) => {
    const read = Note.safeParse(await c.req.json());
    if (!read.success) throw new ApiError(422, "BAD_NOTE", "A note needs a title.");
    return c.json(await requireDriver(c).save({ path: "notes", values: { title: shout(read.data.title) }, status: "new" }), 201);
  });
  app.get("/all", requireAdmin, async (c) => c.json([await rebase.dataAsAdmin.notes.count(), (await rebase.dataAsAdmin.collection("notes").findAll()).length]));
  app.get("/sql", requireScope("users:read"), async (c) =>
    c.json(await rebase.sql("SELECT title, 9007199254740993 AS big, $2::text[] AS list FROM notes WHERE id = $1", { params: [4, ["a\"b", null]] })));
  app.put("/echo", async (c) => new Response(await c.req.arrayBuffer(), { headers: [["set-cookie", "a=1"], ["set-cookie", "b=2"], ["cache-control", "max-age=9"]] }));
  app.post("/later", (c) => (waitUntil(c, new Promise((wake) => setTimeout(wake, 50)).then(() => rebase.dataAsAdmin.tags.create({ name: "later" }))), c.body(null, 202)));
  app.get("/bug", () => { throw new Error("a private detail"); });
});
"#;

const TROUBLE: &str = r#"
import { spawn } from "node:child_process";
import { Hono } from "hono";
import manifest from "zod/package.json";
import old from "./lib/old.js";
import { rebase } from "@rebasepro/server";

const pause = (ms: number) => new Promise((wake) => setTimeout(wake, ms));
export default new Hono()
  .get("/pid", (c) => c.json(process.pid))
  .get("/child", (c) => c.json(spawn("sleep", ["60"]).pid))
  .post("/twice", async (c) => (await rebase.dataAsAdmin.tags.create({}), await pause(500), c.json(await rebase.dataAsAdmin.tags.create({}))))
  .get("/imports", (c) => c.json([old.word, manifest.name]))
  .get("/exit", () => process.exit(3))
  .get("/spin", () => { for (;;); })
  .get("/stray", () => (setTimeout(() => { throw new Error("nobody catches this"); }), new Promise(() => {})))
  .get("/rejection", (c) => (Promise.reject(new Error("nor this")), c.json(true)))
  .get("/slow", async (c) => { for (;;) await pause(100).then(() => rebase.dataAsAdmin.tags.create({})).catch(() => {}); });
"#;

async fn site(settings: &[(&str, &str)]) -> Site {
    let app = Site::app().await;
    app.files.install_packages();
    for (name, text) in [
        ("/backend/functions/notes.ts", NOTES),
        ("/backend/functions/trouble.ts", TROUBLE),
        (
            "/backend/functions/lib/words.ts",
            "export const shout = (text: string): string => text.toUpperCase();",
        ),
        ("/backend/functions/lib/old.js", "module.exports = { word: 'common' };"),
        ("/backend/functions/broken.ts", "import 'not-installed'; export default 1;"),
        ("/.env", "\u{FEFF}GREETING=\"two\nlines\"\r\n"),
    ] {
        app.files.write(name, text);
    }
    Site::of(app, settings).await
}

#[tokio::test]
async fn a_function_works_as_its_caller_unless_it_asks_for_more() {
    if !has_node() {
        return;
    }
    let site = site(&[]).await;
    let (ann, cy, stranger) =
        (site.person("ann", &[]).await, site.person("cy", &[]).await, site.stranger());
    assert_eq!(
        stranger.get("/api/functions/notes?a=1").await.is(200),
        json!({ "uid": null, "query": { "a": "1" }, "greeting": "two\nlines" })
    );
    assert_eq!(ann.get("/api/functions/notes/").await.is(200)["uid"], "ann");
    assert_eq!(
        (
            ann.get("/api/functions/notes/mine").await.is(200),
            cy.get("/api/functions/notes/mine").await.is(200)
        ),
        (json!([1, 2, 3]), json!([]))
    );
    let made = cy.send("POST /api/functions/notes", json!({ "title": "hi" })).await.is(201);
    assert_eq!((&made["title"], &made["owner"]), (&json!("HI"), &json!("cy")));
    assert_eq!(site.service().get("/api/functions/notes/all").await.is(200), json!([5, 5]));
    assert_eq!(
        site.service().get("/api/functions/notes/sql").await.is(200),
        json!([{ "title": "Quinces", "big": "9007199254740993", "list": ["a\"b", null] }])
    );

    let (other_key, _) = site.key(&["functions:invoke:trouble"], &[]).await;
    for (visitor, line, status, code) in [
        (&cy, "POST /api/functions/notes", 422, "BAD_NOTE"),
        (&stranger, "GET /api/functions/notes/mine", 401, "UNAUTHORIZED"),
        (&site.holder("wrong"), "GET /api/functions/notes", 401, "UNAUTHORIZED"),
        (&ann, "GET /api/functions/notes/all", 403, "FORBIDDEN"),
        (&ann, "GET /api/functions/notes/sql", 403, "SCOPE_MISSING"),
        (&other_key, "GET /api/functions/notes", 403, "SCOPE_MISSING"),
        (&ann, "GET /api/functions/notes/nothing", 404, "FUNCTION_NOT_FOUND"),
        (&ann, "GET /api/functions/lib", 404, "FUNCTION_NOT_FOUND"),
        (&ann, "GET /api/functions/notes/bug", 500, "INTERNAL_ERROR"),
        (&ann, "GET /api/functions/broken", 500, "CODE_FAILED"),
    ] {
        let error = visitor.send(line, "{}").await.fails(status, code).to_string();
        assert!(!error.contains("private detail") && !error.contains("/backend/"), "{error}");
    }
    assert_mentions(&site.log(), &["a private detail", "notes.ts:21", "not-installed"]);
    assert_eq!(ann.get("/api/functions").await.is(200)["skipped"], 1);
}

#[tokio::test]
async fn bodies_and_headers_pass_unchanged_and_work_can_outlast_a_response() {
    if !has_node() {
        return;
    }
    let (site, body) =
        (site(&[]).await, format!("\u{FEFF}{{\"a\":1,\"a\":2}}{}", " ".repeat(1 << 20)));
    let echo = site.stranger().send("PUT /api/functions/notes/echo", &body).await;
    assert_eq!(
        (echo.header("content-length"), echo.header("cache-control")),
        (&*body.len().to_string(), "max-age=9")
    );
    assert_eq!(echo.headers.get_all("set-cookie").iter().count(), 2);
    site.stranger().send("POST /api/functions/notes/later", "").await.is(202);
    eventually("the work was done", async || {
        site.app.sql("SELECT count(*) FROM tags WHERE name = 'later'").await == "1"
    })
    .await;
}

#[tokio::test]
async fn the_tool_calls_a_function_as_its_user_and_stays_inside_it() {
    if !has_node() {
        return;
    }
    let site = site(&[]).await;
    for (uid, own) in [("ann", json!([1, 2, 3])), ("cy", json!([]))] {
        let agent = Agent::by(site.app.stdio(&["--as", uid])).await;
        assert_eq!(
            agent
                .call(
                    "invoke_function",
                    json!({ "name": "notes", "method": "GET", "path": "mine" })
                )
                .await,
            own
        );
        assert_mentions(
            &agent.refused("invoke_function", json!({ "name": "notes" }), "FUNCTION_FAILED").await,
            &["422", "A note needs a title."],
        );
        for path in
            ["../trouble/pid", "/%2e%2e/trouble/pid", "a/../../../admin/users", "..\\x", "..%2fx"]
        {
            agent
                .refused(
                    "invoke_function",
                    json!({ "name": "notes", "method": "GET", "path": path }),
                    "BAD_REQUEST",
                )
                .await;
        }
    }
}

async fn worker(visitor: &Visitor) -> Pid {
    Pid::from_raw(
        serde_json::from_value(visitor.get("/api/functions/trouble/pid").await.is(200)).unwrap(),
    )
}

async fn assert_ends(worker: Pid) {
    // With no parent to wait for it, it may stay as a zombie.
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{worker}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "))
    };
    eventually("the worker has ended", async || kill(worker, None).is_err() || is_zombie()).await;
}

#[tokio::test]
async fn a_crash_a_hang_or_a_timeout_fails_that_call_and_the_worker_recovers() {
    if !has_node() {
        return;
    }
    let site = site(&[("REBASE_FUNCTIONS_TIMEOUT_MS", "3000")]).await;
    let (service, tags) =
        (site.service(), async || site.app.sql("SELECT count(*) FROM tags").await);
    let first = worker(&service).await;
    service.get("/api/functions/trouble/stray").await.fails(500, "CODE_FAILED");
    assert_eq!(service.get("/api/functions/trouble/rejection").await.is(200), true);
    assert_eq!(worker(&service).await, first);

    for (route, status, code) in [
        ("exit", 500, "CODE_FAILED"),
        ("spin", 504, "FUNCTION_TIMEOUT"),
        ("slow", 504, "FUNCTION_TIMEOUT"),
    ] {
        let before = worker(&service).await;
        service.get(&format!("/api/functions/trouble/{route}")).await.fails(status, code);
        assert_ne!(worker(&service).await, before);
        assert_ends(before).await;
    }
    let at_the_end = tags().await;
    worker(&service).await;
    assert!(at_the_end != "2" && tags().await == at_the_end);
}

#[tokio::test]
async fn a_worker_that_is_stuck_does_not_outlive_a_server_that_is_killed() {
    if !has_node() {
        return;
    }
    let site = site(&[]).await;
    let child = Pid::from_raw(
        serde_json::from_value(site.service().get("/api/functions/trouble/child").await.is(200))
            .unwrap(),
    );
    let (pid, url) =
        (worker(&site.service()).await, format!("{}/api/functions/trouble/spin", site.url));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    tokio::select! {
        _ = client.get(url).send() => panic!("it does not end"),
        () = tokio::time::sleep(std::time::Duration::from_millis(500)) => site.process.signal(Signal::SIGKILL),
    }
    assert_ends(pid).await;
    assert_ends(child).await;
}

#[tokio::test]
async fn a_function_goes_on_to_its_end_if_its_caller_leaves() {
    if !has_node() {
        return;
    }
    let site = site(&[]).await;
    let (service, has_tags) = (site.service(), async |count: &str| {
        site.app.sql("SELECT count(*) FROM tags").await.as_str() >= count
    });
    assert_eq!(
        service.get("/api/functions/trouble/imports").await.is(200),
        json!(["common", "zod"])
    );
    tokio::select! {
        _ = service.send("POST /api/functions/trouble/twice", "") => {}
        () = eventually("the first write is made", async || has_tags("3").await) => {}
    }
    eventually("so is the second", async || has_tags("4").await).await;
}
