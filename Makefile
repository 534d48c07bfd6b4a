.PHONY: build dist demo sdk test test-clients test-console console-costs telemetry witnesses archive simulate chaos soak sweep fuzz mutants overload e2e upgrade upgrade-cluster constant-time interop lint lint-clients crds

# Builds the optimised programs in target/release.
build:
	scripts/install-tools build
	cargo build --locked --release --workspace --bin selvage --bin selvage-operator

# Packs those programs with the chart, the CRDs, the examples and the manual into an archive in dist/.
dist: build
	scripts/dist

# Starts a ledger, follows a shipment through it, and stops it.
demo:
	scripts/install-tools demo
	cargo build --locked --package selvage
	@examples/demo/run target/debug/selvage

# Installs HieraChain's Python SDK, which a test runs, with only the dependencies that the SDK needs.
# The webhook tests' receiver needs the other two libraries.
sdk: target/sdk/installed
target/sdk/installed: Makefile
	scripts/install-tools test
	python3 -m venv --clear target/sdk
	target/sdk/bin/pip install --quiet --disable-pip-version-check requests aiohttp python-dotenv standardwebhooks==1.4.2 cloudevents==2.2.0
	target/sdk/bin/pip install --quiet --disable-pip-version-check --no-deps hierachain==0.2.0
	touch $@

# Installs the tools that build, test and lint the Python and TypeScript code.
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

# Runs every test that needs no cluster. Those that need PostgreSQL start a throwaway server.
test: sdk
	scripts/install-tools test
	cargo test --locked --workspace
	$(MAKE) test-clients test-console

# Tests the Python and TypeScript clients, installed outside the checkout. SELVAGE_BIN names the server's
# program. The default is the debug build, which must exist already.
test-clients: $(PYTHON_TOOLS) $(NODE_TOOLS)
	scripts/install-tools clients
	clients/test python
	clients/test typescript

# Tests the console in Chromium, and single sign-on with a real OpenID provider.
# SELVAGE_BIN is as for test-clients, and CHROMIUM names the browser.
CONSOLE = services/subchain/console
test-console: target/browser/installed
	scripts/install-tools browser
	PYTHONDONTWRITEBYTECODE=1 target/browser/bin/pytest -p no:cacheprovider $(CONSOLE)/tests/browser
target/browser/installed: $(CONSOLE)/tests/browser/requirements.txt Makefile
	scripts/install-tools browser
	python3 -m venv --clear target/browser
	target/browser/bin/pip install --quiet --disable-pip-version-check --requirement $<
	npm install --prefix target/browser --no-save --ignore-scripts --no-audit --no-fund axe-core@4.14.1 oidc-provider@9.16.1
	touch $@

# Times each page of the console on 100,000 events and on a million. It fails if a page's time more than doubles.
console-costs: build
	SELVAGE_BIN=target/release/selvage python3 -B $(CONSOLE)/tests/browser/page_costs.py

# Tests traces in a real Jaeger, and the chart's dashboards and alerts in a real Prometheus. The dashboards
# are also checked against Grafana's schema.
telemetry:
	scripts/install-tools test
	tools=$$(scripts/install-telemetry-tools jaeger prometheus) && \
		PATH="$$tools:$$PATH" cargo test --locked --workspace --test telemetry
	cd e2e/dashboards && go run . ../../charts/selvage/monitoring/dashboards/*.json

# Tests the transparency log with two real witnesses, Go's verifiers and Tessera's fsck.
witnesses:
	scripts/install-tools test
	tools=$$(scripts/install-witness-tools) && \
		PATH="$$tools:$$PATH" cargo test --locked --workspace --test witnesses -- --nocapture

# Tests archiving, pruning and restores with a real S3 server.
archive:
	scripts/install-tools test
	tools=$$(scripts/install-archive-tools) && \
		PATH="$$tools:$$PATH" cargo test --locked --workspace --test archive -- --nocapture

# Runs the ordering service's simulation with SEEDS, which is one seed or a range, on every core.
# `make test` runs a few seeds.
SEEDS ?= 0..1000
simulate:
	scripts/install-tools build
	SELVAGE_MAKE_SIMULATE=1 SELVAGE_SEEDS=$(SEEDS) cargo test --locked --profile simulate -p selvage-ordering --lib \
		no_seed -- --nocapture

# Runs every service as a process, and injects FAULTS faults. `make test` injects each kind once.
FAULTS ?= 200
chaos:
	scripts/install-tools test
	SELVAGE_FAULTS=$(FAULTS) cargo test --locked --workspace --test it chaos:: -- --nocapture

# Runs the optimised services for MINUTES under a steady load with faults, and compares the end with the start.
MINUTES ?= 60
soak: build
	scripts/install-tools test
	tools=$$(scripts/install-archive-tools):$$(scripts/install-witness-tools) && \
		PATH="$$tools:$$PATH" SELVAGE_BIN="$(CURDIR)/target/release/selvage" SELVAGE_MINUTES=$(MINUTES) \
		cargo test --locked --workspace --test soak -- --nocapture

# Damages each file of a data directory in turn. FILES selects the files whose paths contain it.
# `make test` tries a sample.
FILES ?= all
sweep:
	scripts/install-tools test
	SELVAGE_SWEEP=$(FILES) cargo test --locked --workspace --test it healing::sweep:: -- --nocapture

# Fuzzes each parser, or those in PARSERS, for FUZZ_SECONDS. `make test` replays the corpus.
FUZZ_SECONDS ?= 60
fuzz:
	scripts/install-tools build
	scripts/fuzz $(FUZZ_SECONDS) $(PARSERS)

# Plants small faults in the pure cores, and counts how many their tests catch. CORE names one core.
CORE ?= all
mutants:
	scripts/install-tools test
	scripts/mutants $(CORE)

# Overloads a ledger for DURATION seconds, under a cap on its memory. SELVAGE_BIN names
# the program. The default is the debug build.
DURATION ?= 120
overload:
	scripts/install-tools build
	$(if $(SELVAGE_BIN),SELVAGE_BIN="$(abspath $(SELVAGE_BIN))") SELVAGE_SECONDS=$(DURATION) \
		cargo test --locked --workspace --test it overload:: -- --nocapture --test-threads 1

# Checks under Valgrind that the optimised program signs batches in constant time. It needs AVX2.
constant-time: build
	scripts/install-tools valgrind
	cargo build --locked --release --package selvage-p256-simd --example constant_time
	scripts/check-constant-time target/release/selvage target/release/examples/constant_time

# Tests the operator and the services in real pods, in a cluster that it creates and deletes.
e2e:
	scripts/install-tools test
	e2e/run all

# Upgrades three ordering replicas from release 0.1.0 to this build, one at a time and under load.
# SELVAGE_OLD_BIN is the path of that release's program.
upgrade:
	@test -f "$(SELVAGE_OLD_BIN)" -a -x "$(SELVAGE_OLD_BIN)" || { \
		echo "Set SELVAGE_OLD_BIN to the selvage program of release 0.1.0, as in:" >&2; \
		echo "  make upgrade SELVAGE_OLD_BIN=path/to/selvage-0.1.0/bin/selvage" >&2; exit 1; }
	scripts/install-tools build
	SELVAGE_OLD_BIN="$(abspath $(SELVAGE_OLD_BIN))" cargo test --locked --workspace --test upgrade -- --nocapture

# Builds release 0.1.0, installs it in a Kubernetes cluster, and upgrades it under load.
upgrade-cluster:
	scripts/install-tools test
	e2e/run all upgrade

# Tests Selvage's services together with Fabric-X's. FABRIC_X_BIN is the directory of its programs.
# TESTS selects some of the tests. `TESTS=changes` needs only the program `committer`.
interop:
	@for program in committer $(if $(TESTS),,loadgen arma armageddon); do test -x "$(FABRIC_X_BIN)/$$program" || { \
		echo "Set FABRIC_X_BIN to a directory with Fabric-X 1.0.0's committer, loadgen, arma and armageddon." >&2; exit 1; }; done
	scripts/install-tools test
	FABRIC_X_BIN="$(abspath $(FABRIC_X_BIN))" cargo test --locked -p selvage-system --features interop interop::$(TESTS)

lint: lint-clients
	scripts/install-tools lint
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --workspace --test cluster --test telemetry --test upgrade --test witnesses --test archive --test soak -- -D warnings
	PATH="$$PATH:$$(scripts/install-lint-tools cargo-deny)" cargo deny --locked check licenses sources
	e2e/lint
	scripts/check-links
	git grep -nE '^#!.*[/ ](ba)?sh$$' | sed -n 's/:1:#!.*//p' | xargs shellcheck

# Lints all Python, TypeScript and JavaScript, including the scripts outside clients/.
lint-clients: $(PYTHON_TOOLS) $(NODE_TOOLS)
	target/python/bin/ruff check --no-cache . scripts/check-links scripts/compare-committers
	target/python/bin/ruff format --no-cache --check clients/python $(CONSOLE)
	cd clients/python && ../../target/python/bin/mypy --strict --cache-dir ../../target/mypy
	cd clients/typescript && npm run lint
	cd $(CONSOLE) && $(CURDIR)/clients/typescript/node_modules/.bin/eslint --max-warnings 0 assets

# Generates the CustomResourceDefinitions from the operator's types.
crds:
	cargo run --locked --bin selvage-operator -- crds crds
	cp crds/*.yaml charts/selvage/definitions/
