//! Proving policies: the suites, their mutation, the matrix, explanations, lints and the harness.

mod access;
mod explain;
mod harness;
mod lints;
mod mutation;
mod suites;
mod supabase;

use crate::support::Files;

const SCHEMA: &str = "
    CREATE TABLE notes (id serial PRIMARY KEY, owner_id text NOT NULL, body text CHECK (body <> 'bad'), shared boolean);
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (owner_id = rebase.uid());
    CREATE POLICY shared ON notes FOR SELECT USING (shared);";

const HEAD: &str = "users:
  ann: {uid: ann}
  bo: {uid: bo, roles: [editor]}
rows:
  notes:
    - {id: 1, ownerId: ann, body: hello}
    - {id: 2, ownerId: ann, shared: true}
tests:
";

/// A directory with `schema.sql`, and a suite in which each test is a line, from line 9 on.
fn project(schema: &str, tests: &[&str]) -> Files {
    let files = Files::none();
    files.write("/schema.sql", schema);
    files.write("/.env", "REBASE_TEST_SCHEMA=schema.sql");
    write_suite(&files, tests);
    files
}

fn write_suite(files: &Files, tests: &[&str]) {
    let lines: Vec<_> = tests.iter().map(|test| format!("  - {{{test}}}")).collect();
    files.write("/policies/notes.test.yaml", format!("{HEAD}{}\n", lines.join("\n")));
}
