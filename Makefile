.PHONY: build test lint

# The optimised binaries, in target/release.
build:
	scripts/install-tools build
	cargo build --locked --release

# Every test that needs no cluster. Those that need PostgreSQL start a throwaway server.
test:
	scripts/install-tools test
	cargo test --locked --workspace

lint:
	scripts/install-tools lint
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	git grep -lE '^#!.*[/ ](ba)?sh$$' | xargs shellcheck
