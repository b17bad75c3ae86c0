//! `rebase access`: the matrix, its snapshot and its page.

use std::process::Command;

use super::{SCHEMA, project};
use crate::support::assert_mentions;

#[tokio::test]
async fn the_matrix_shows_what_each_user_could_do() {
    let others = "CREATE TABLE pins (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), note_id int REFERENCES notes); CREATE TABLE unused (id int);";
    let files = project(&format!("{SCHEMA} {others}"), &[]);
    files.edit("/policies/notes.test.yaml", "rows:", "rows:\n  pins: [{note: 1}]");
    insta::assert_snapshot!(files.run("access").await.success());

    files.write("/access.json", files.run("access --json").await.success());
    assert_eq!(
        files.run("access --check access.json").await.success(),
        "Access is as it was saved."
    );
    files.edit(
        "/schema.sql",
        "USING (shared)",
        "USING (shared IS NULL AND rebase.roles() = 'editor')",
    );
    let outcome = files.run("access --check access.json").await;
    assert_eq!(outcome.code, Some(1));
    assert_mentions(
        &outcome.stdout,
        &[
            "+ bo can select notes 1 ",
            "- bo can select notes 2 ",
            "- anonymous can select notes 2 ",
        ],
    );
    assert_mentions(
        files.run("access --check schema.sql").await.failure(),
        &["is no snapshot", "--json"],
    );
}

#[tokio::test]
async fn in_a_browser_names_on_the_page_stay_text() {
    if Command::new("chromium").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "chromium is not on the PATH");
        return eprintln!("skipped: chromium is not on the PATH");
    }
    let files = project(SCHEMA, &[]);
    files.edit("/policies/notes.test.yaml", "  bo:", "  '<img src=x>':");
    files.run("access --html access.html").await.success();

    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", files.path("/profile").display())).arg("--dump-dom");
    let document =
        String::from_utf8(browser.arg(files.path("/access.html")).output().unwrap().stdout)
            .unwrap();
    assert_mentions(
        &document,
        &[
            "<th scope=\"row\">&lt;img src=x&gt;</th>\n<td class=\"some\">2</td>\n<td class=\"none\">none</td>",
        ],
    );
    assert!(!document.contains("<img"));
}
