//! `--mutate` and `--coverage`, on plain SQL, the scaffolds and the built-in policies.

use std::path::Path;

use serde_json::{Value, json};

use super::{SCHEMA, project, write_suite};
use crate::support::{Files, Outcome, assert_mentions};

/// The changes that no test noticed.
fn unnoticed(outcome: &Outcome) -> Vec<&str> {
    let found: Vec<_> =
        outcome.stdout.lines().filter_map(|line| line.strip_prefix("  UNNOTICED  ")).collect();
    assert_mentions(&outcome.stdout, &["Mutations: the tests noticed"]);
    assert_eq!(outcome.code, Some((!found.is_empty()).into()), "{outcome:#?}");
    found
}

#[tokio::test]
async fn each_scaffolds_suite_notices_every_change_and_needs_its_tests() {
    for template in ["ecommerce", "blank", "blog"] {
        let files = Files::none();
        files.run(&format!("init --yes --template {template}")).await.success();
        assert_eq!(unnoticed(&files.run("test --mutate").await), [""; 0]);
        if template == "blog" {
            files.edit("/policies/blog.test.yaml", "  - { name: users delete no tag", "  # ");
            let outcome = files.run("test --mutate").await;
            let [only] = unnoticed(&outcome)[..] else { panic!("{outcome:#?}") };
            assert_mentions(only, &["tags: tags_delete_", "always true"]);
        }
    }
}

#[tokio::test]
async fn what_no_test_shows_is_listed() {
    let files = project(SCHEMA, &["as: ann, select: notes, expect: {ids: [1, 2]}"]);
    assert_eq!(
        unnoticed(&files.run("test --mutate").await),
        [
            "own always true",
            "shared dropped",
            "shared always true",
            "shared always false",
            "row-level security off"
        ]
        .map(|change| format!("notes: {change}"))
    );
    let gap = |policy: &str, unshown: Value| json!({ "collection": "notes", "policy": policy, "unshown": unshown });
    assert_eq!(
        files.run("test --coverage --json").await.json()["uncovered"],
        json!([gap("own", json!(["refusing"])), gap("shared", json!(["refusing", "allowing"]))])
    );

    write_suite(
        &files,
        &[
            "as: ann, select: notes, expect: {ids: [1, 2]}",
            "as: bo, select: notes, expect: {ids: [2]}",
        ],
    );
    assert_mentions(
        files.run("test --mutate --coverage").await.success(),
        &["2 of 2 policies", "7 of 7 changes"],
    );

    write_suite(&files, &["as: bo, select: notes, expect: {ids: []}"]);
    assert_mentions(&files.run("test --mutate").await.stdout, &["every test must pass first"]);
}

#[tokio::test]
async fn another_tables_test_can_notice_and_the_unnoticeable_is_skipped() {
    let schema = "
        CREATE TABLE members (id text PRIMARY KEY);
        INSERT INTO members VALUES ('ann');
        CREATE TABLE notes (id int PRIMARY KEY, owner_id text, body text, shared boolean);
        ALTER TABLE members ENABLE ROW LEVEL SECURITY;
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY me ON members FOR SELECT USING (id = rebase.uid());
        CREATE POLICY reading ON notes FOR SELECT USING (owner_id IN (SELECT id FROM members));
        CREATE POLICY deleting ON notes FOR DELETE USING (owner_id IN (SELECT id FROM members));
        CREATE POLICY reports ON notes FOR SELECT TO analyst USING (true);";
    let files = project(
        schema,
        &[
            "as: ann, delete: notes, id: 1, expect: allowed",
            "as: bo, delete: notes, id: 1, expect: hidden",
        ],
    );
    assert_mentions(
        files.run("test --mutate").await.success(),
        &[
            "10 of 10 changes",
            "skipped 1, as the select policies hide",
            "skipped 3, as the policy is for a role",
        ],
    );
}

#[tokio::test]
async fn the_built_in_policies_pass_their_own_suites() {
    let (files, ours) = (Files::new(&[]), Path::new(env!("CARGO_MANIFEST_DIR")).join("policies"));
    std::os::unix::fs::symlink(ours.join("collections"), files.path("/collections")).unwrap();
    std::os::unix::fs::symlink(ours, files.path("/policies")).unwrap();
    let outcome = files.run("test --mutate --built-in").await;
    assert_mentions(&outcome.stdout, &[" passed, 0 failed, 0 broken"]);
    let is_shown_here = |change: &&str| {
        ["plain: ", "_self_read", "_require_admin"].iter().any(|part| change.contains(part))
    };
    assert_eq!(unnoticed(&outcome).into_iter().filter(is_shown_here).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn a_check_of_its_own_and_a_row_that_only_admins_see_need_their_tests() {
    let schema = "
        CREATE TABLE notes (id int PRIMARY KEY, owner_id text, body text, shared boolean);
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY reading ON notes FOR SELECT USING (owner_id = rebase.uid());
        CREATE POLICY auditing ON notes FOR SELECT TO rebase_admin USING (true);
        CREATE POLICY editing ON notes FOR UPDATE USING (owner_id = rebase.uid()) WITH CHECK (shared IS NULL);
        CREATE POLICY deleting ON notes FOR DELETE USING (owner_id = rebase.uid());";
    let outcome = project(schema, &["as: bo, delete: notes, id: 1, expect: hidden"])
        .run("test --mutate")
        .await;
    assert_mentions(
        &unnoticed(&outcome).join("\n"),
        &["editing with its check always true", "deleting always true"],
    );
}
