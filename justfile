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

# Check formatting and lints.
lint:
    cargo fmt --check
    cargo clippy --all-targets --all-features --bench peers -- -D warnings

# Accept the tests' new snapshots.
snapshots:
    INSTA_UPDATE=always cargo test --test suite

# Time query translation, and the commands on collection files.
bench:
    cargo bench

# Install other Postgres MCP servers, and run them beside this one.
bench-peers *options:
    cargo bench --bench peers -- {{ options }}
