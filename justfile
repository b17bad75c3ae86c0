# List the recipes.
default:
    @just --list

# Run a `rebase` command, such as `just run demo`.
[positional-arguments]
run *arguments:
    cargo run --release -- "$@"

# Run the Rust tests.
test *filter:
    cargo test {{ filter }}

# Compare the server with psql on Chinook, through the official TypeScript client.
test-sdk:
    cargo build
    cd tests/sdk && npm ci && npm run lint && npm test

# Run the suites of the built-in policies.
test-policies:
    REBASE_PROJECT_DIR=policies cargo run -- test --suites policies

# Check formatting and lints.
lint:
    cargo fmt --check
    cargo clippy --all-targets --all-features --bench peers -- -D warnings

# Accept the tests' new snapshots.
snapshots:
    INSTA_UPDATE=always cargo test --test suite

# Time query translation, the commands on collection files, the harness and the HTTP server.
bench:
    cargo bench

# Install other Postgres MCP servers, and run them beside this one.
bench-peers *options:
    cargo bench --bench peers -- {{ options }}
