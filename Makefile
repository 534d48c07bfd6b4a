.PHONY: build dist demo sdk test test-clients telemetry chaos sweep fuzz overload e2e upgrade interop lint lint-clients crds

# The optimised binaries, in target/release.
build:
	scripts/install-tools build
	cargo build --locked --release --workspace --bin selvage --bin selvage-operator

# An archive of them with the chart, the CRDs, the examples and the manual, in dist/.
dist: build
	scripts/dist

# Starts a ledger, follows a shipment through it, and stops it.
demo:
	scripts/install-tools demo
	cargo build --locked --package selvage
	@examples/demo/run target/debug/selvage

# HieraChain's Python SDK, which a test runs. Of its many dependencies, the SDK needs these.
sdk: target/sdk/installed
target/sdk/installed:
	scripts/install-tools test
	python3 -m venv --clear target/sdk
	target/sdk/bin/pip install --quiet --disable-pip-version-check requests aiohttp python-dotenv
	target/sdk/bin/pip install --quiet --disable-pip-version-check --no-deps hierachain==0.2.0
	touch $@

# The tools that build, test and lint the Python and TypeScript code.
PYTHON_TOOLS = target/python/installed
NODE_TOOLS = clients/typescript/node_modules/.package-lock.json
$(PYTHON_TOOLS): clients/python/requirements-dev.txt
	scripts/install-tools clients
	python3 -m venv --clear target/python
	target/python/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
$(NODE_TOOLS): clients/typescript/package-lock.json
	scripts/install-tools clients
	cd clients/typescript && npm ci --ignore-scripts --no-audit --no-fund

# Every test that needs no cluster. Those that need PostgreSQL start a throwaway server.
test: sdk
	scripts/install-tools test
	cargo test --locked --workspace
	$(MAKE) test-clients

# The Python and TypeScript clients, installed outside the checkout. SELVAGE_BIN names the server's
# program. The default is the debug build, which must exist already.
test-clients: $(PYTHON_TOOLS) $(NODE_TOOLS)
	scripts/install-tools clients
	clients/test python
	clients/test typescript

# Traces in a real Jaeger, and the chart's dashboards and alerts in a real Prometheus. The dashboards
# are also checked against Grafana's schema.
telemetry:
	scripts/install-tools test
	tools=$$(scripts/install-telemetry-tools jaeger prometheus) && \
		PATH="$$tools:$$PATH" cargo test --locked --workspace --test telemetry
	cd e2e/dashboards && go run . ../../charts/selvage/monitoring/dashboards/*.json

# Every service as a process, under so many faults. `make test` has each kind once.
FAULTS ?= 200
chaos:
	scripts/install-tools test
	SELVAGE_FAULTS=$(FAULTS) cargo test --locked --workspace --test it chaos:: -- --nocapture

# Each file of a data directory in turn is damaged. FILES chooses those whose paths contain it.
# `make test` has a sample.
FILES ?= all
sweep:
	scripts/install-tools test
	SELVAGE_SWEEP=$(FILES) cargo test --locked --workspace --test it healing::sweep:: -- --nocapture

# So many rounds of mutated input for each parser. `make test` has one.
ROUNDS ?= 50
fuzz:
	scripts/install-tools test
	SELVAGE_SEEDS=0..$(ROUNDS) cargo test --locked --workspace --test it fuzz:: -- --nocapture

# More load than a ledger can take, for so many seconds, under a cap on its memory. SELVAGE_BIN names
# the program. The default is the debug build.
DURATION ?= 30
overload:
	scripts/install-tools build
	$(if $(SELVAGE_BIN),SELVAGE_BIN="$(abspath $(SELVAGE_BIN))") SELVAGE_SECONDS=$(DURATION) \
		cargo test --locked --workspace --test it overload:: -- --nocapture --test-threads 1

# The operator and the services on real pods, in a cluster that it makes and deletes.
e2e:
	scripts/install-tools test
	e2e/run all

# A cluster of release 0.1.0, which it builds, is upgraded under load.
upgrade:
	scripts/install-tools test
	e2e/run all upgrade

# Our services among Fabric-X's own. FABRIC_X_BIN is the directory of its programs.
interop:
	@for program in committer loadgen arma armageddon; do test -x "$(FABRIC_X_BIN)/$$program" || { \
		echo "Set FABRIC_X_BIN to a directory with Fabric-X 1.0.0's committer, loadgen, arma and armageddon." >&2; exit 1; }; done
	scripts/install-tools test
	FABRIC_X_BIN="$(abspath $(FABRIC_X_BIN))" cargo test --locked -p selvage-system --features interop interop

lint: lint-clients
	scripts/install-tools lint
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --workspace --test cluster --test telemetry -- -D warnings
	e2e/lint
	scripts/check-links
	git grep -lE '^#!.*[/ ](ba)?sh$$' | xargs shellcheck

# All Python and TypeScript, including the scripts outside clients/.
lint-clients: $(PYTHON_TOOLS) $(NODE_TOOLS)
	target/python/bin/ruff check --no-cache . scripts/check-links
	target/python/bin/ruff format --no-cache --check clients/python
	cd clients/python && ../../target/python/bin/mypy --strict --cache-dir ../../target/mypy
	cd clients/typescript && npm run lint

# The CustomResourceDefinitions, from the operator's types.
crds:
	cargo run --locked --bin selvage-operator -- crds crds
	cp crds/*.yaml charts/selvage/definitions/
