//! Policies that were written for Supabase, tested and served.

use rebase::Caller;
use rebase::harness::{Harness, Host};
use serde_json::json;

use crate::support::{Files, assert_mentions};

const ANN: &str = "00000000-0000-4000-8000-00000000000a";
const BO: &str = "00000000-0000-4000-8000-00000000000b";

const SCHEMA: &str = "
    create table public.todos (
      id bigint generated always as identity primary key,
      user_id uuid not null default auth.uid() references auth.users, is_public boolean default false, team text);
    alter table todos enable row level security;
    create policy \"Own todos\" on todos to authenticated using ((select auth.uid()) = user_id);
    create policy \"Team todos\" on todos for select to authenticated using (team = auth.jwt() -> 'app_metadata' ->> 'team');
    create policy \"Public todos\" on todos for select to anon using (is_public and auth.role() = 'anon');
    create policy \"Server\" on todos using (auth.role() = 'service_role');";

const PROFILES: &str = "
    create table profiles (id uuid primary key references auth.users, is_admin boolean not null default false);
    create function welcome() returns trigger language plpgsql as $$ begin insert into public.profiles values (new.id); return new; end $$;
    create trigger welcome after insert on auth.users for each row execute function welcome();";

const SETTINGS: &str = r#"REBASE_RLS_IDENTITY=supabase
REBASE_RLS_REQUEST_ROLE='{"anonymous": "anon", "signedIn": "authenticated"}'"#;

#[tokio::test]
async fn they_are_tested_with_two_settings() {
    let files = Files::none();
    files.write("/supabase/migrations/20300101_todos.sql", SCHEMA);
    files.write("/supabase/migrations/20300102_profiles.sql", PROFILES);
    files.write(
        "/policies/todos.test.yaml",
        format!(
            "users: {{ann: {{uid: {ANN}}}, bo: {{uid: {BO}, claims: {{app_metadata: {{team: red}}}}}}}}
rows:
  todos: [{{id: 1, userId: {ANN}}}, {{id: 2, userId: {ANN}, isPublic: true}}, {{id: 3, userId: {ANN}, team: red}}]
  profiles: [{{id: {ANN}, isAdmin: true}}, {{id: {BO}}}]
  auth.users: [{{id: {ANN}}}, {{id: {BO}}}]
tests:
  - {{as: ann, select: todos, expect: {{ids: [1, 2, 3]}}}}
  - {{as: bo, select: todos, expect: {{ids: [3]}}}}
  - {{as: anonymous, select: todos, expect: {{ids: [2]}}}}
  - {{as: service, select: todos, expect: {{ids: []}}}}
  - {{as: bo, insert: todos, expect: allowed}}
  - {{as: bo, insert: todos, data: {{userId: {ANN}}}, expect: denied}}"
        ),
    );
    let line = "test --schema supabase/migrations --mutate";
    assert_mentions(files.run(line).await.failure(), &["REBASE_RLS_IDENTITY=supabase"]);
    files.write("/.env", SETTINGS);
    assert_mentions(files.run(line).await.success(), &["6 passed", "11 of 11 changes"]);
}

#[tokio::test]
async fn they_are_served_with_the_same() {
    let files = Files::none();
    let harness = Harness::of_sql(SCHEMA)
        .supabase()
        .on(Host::EmbeddedIn(files.path("/cache")))
        .clones_ahead(0);
    let database = harness.database().await.unwrap();
    database.sql(&format!("INSERT INTO auth.users (id) VALUES ('{ANN}')")).await.unwrap();
    let ann = database.mcp(Caller::user(ANN)).await.unwrap();
    assert_eq!(
        ann.call("create_document", json!({ "collection": "todos", "data": {} })).await.unwrap()["userId"],
        ANN
    );

    // A real project's database has no schema of ours.
    database.sql("DROP SCHEMA rebase CASCADE").await.unwrap();
    files.write("/.env", SETTINGS);
    for (uid, count) in [(ANN, 1), (BO, 0), ("anonymous", 0)] {
        let line = format!(r#"call count_documents {{"collection":"todos"}} --as {uid}"#);
        assert_eq!(files.run_on(&database, &line).await.json()["count"], count);
    }
    assert_eq!(
        files.run_on(&database, &format!("explain todos 1 --as {ANN} --json")).await.json()["outcome"],
        "allowed"
    );
}
