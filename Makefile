VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
SEEDS ?= 2000
FOR ?= 0
FROM ?= 1
CUTS ?= 1000
PLACES ?= 4
FUZZTIME ?= 20s
DURATION ?= 30m
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
ARGS ?=

BUILD_FLAGS = -trimpath -ldflags '-X github.com/shardd/shardd/internal/version.stamped=$(VERSION)'
# What an archive holds beside the programs: the manual, and all that it links to.
SHIPPED = README.md CHANGELOG.md CONTRIBUTING.md docs deploy examples api/proto
COMPAT_TEST = CGO_ENABLED=0 go -C compat test -trimpath -count=1 -timeout 1h
PROTO_TOOL = go tool -modfile=tools/proto/go.mod

# Package node and the owners under it, without loop, which holds the goroutines that drive them.
NODE = $(filter-out %/loop,$(shell go list ./internal/node/...))
# The deterministic core and the simulator run on one goroutine, so the race detector would only slow them down.
SERIAL = ./raft/... ./examples/counter ./store ./shard ./router ./placement/... ./internal/meta $(NODE) \
	./internal/test/sim ./internal/test/serial ./internal/test/fleet ./internal/test/host ./tools/mutants
# The power cuts spend their time opening Pebble, which it would slow down many times over. So do the tests of damaged
# files, which is why the package pebbledb runs in full without it, and in its short form with it.
CONCURRENT = $(filter-out $(shell go list $(SERIAL) ./internal/test/powerloss ./store/pebbledb ./e2e),$(shell go list ./...))

.PHONY: build run test test-short test-browser screenshots test-etcd test-grpcurl test-manual test-production test-kubernetes test-fulldisk test-bench test-oracle compat-programs compile-compat test-differential test-storage test-control-plane test-programs test-compat power damage fuzz sim traces coverage chaos overload mutants lint bench generate sample dist install clean

# bin/shardd and bin/shardctl, built as releases are.
build:
	CGO_ENABLED=0 go build $(BUILD_FLAGS) -o bin/ ./cmd/...

# A cluster of four nodes on this machine, with its data in ./shardd-data.
run: build
	bin/shardd dev $(ARGS)

test:
	go test $(SERIAL) ./internal/test/powerloss ./store/pebbledb
	@echo go test -race, on the other packages
	@CGO_ENABLED=1 go test -race $(CONCURRENT)
	CGO_ENABLED=1 go test -race -short ./store/pebbledb
	CGO_ENABLED=1 go test -race -count=1 -parallel 4 ./e2e

# Every package in under a minute: a few seeds, the stories, and few real clusters. There is no race detector.
test-short:
	go test -short ./...

# The status page, in headless Chromium. To give that certificates, it wants openssl, certutil and pk12util.
test-browser:
	go test -count=1 -tags browser ./server -run TestPage

# Pictures of that page in several states, in bin/screenshots.
screenshots:
	mkdir -p bin/screenshots
	go test -count=1 -tags browser,screenshots ./server -run 'TestScreenshots|TestPage' -to=$(CURDIR)/bin/screenshots

# Imports what a real etcd dumps. It wants etcd and etcdctl on PATH.
test-etcd:
	go test -count=1 -tags etcd ./cmd/shardctl -run Etcd

# It wants grpcurl on PATH.
test-grpcurl:
	go test -count=1 -tags grpcurl ./e2e -run Grpcurl

# The manual's examples, with those that `test` leaves out. It wants grpcurl, etcd, etcdctl, curl, openssl, and python3 with grpcio-tools.
test-manual:
	go test -count=1 -tags manual ./e2e -run ManualWithOtherPrograms $(ARGS)

# docs/production.md, on hosts that exist only inside new namespaces. It wants root.
# Those have no way to the network, so `build` first downloads what the programs need.
test-production: build
	go test -count=1 -tags production -exec 'unshare --mount --net --pid --kill-child --mount-proc' ./e2e -run ProductionGuide $(ARGS)

# The Helm chart, on a real API server, with its pods in such namespaces. It also wants helm, kubectl, kube-apiserver,
# kube-controller-manager, etcd and openssl on PATH.
test-kubernetes: build
	CGO_ENABLED=0 go test -count=1 -tags kubernetes -exec 'unshare --mount --net --pid --kill-child --mount-proc' ./e2e -run Kubernetes $(ARGS)

# These two are apart from `test` because they download parts of etcd.
test-bench:
	go -C bench test .

test-oracle:
	go -C raft/oracle test . $(ARGS)

# What the tests in compat start: shardd, and the etcd that they compare it with. With ARGS=-etcd, that takes shardd's place.
compat-programs: build
	CGO_ENABLED=0 go -C compat build -trimpath -o ../bin/etcd go.etcd.io/etcd/server/v3

# Compiles what test-compat needs. The one test that it runs starts no server.
compile-compat:
	CGO_ENABLED=0 go -C compat build -trimpath -o /dev/null go.etcd.io/etcd/server/v3
	$(COMPAT_TEST) ./storage -run Etcd3 -theirs TestParseEvent

# The same random calls to etcd and to shardd, and etcd's Mutex and Election over many shards.
test-differential: compat-programs
	$(COMPAT_TEST) -parallel 4 ./differential $(ARGS)

# Kubernetes' own tests of its storage, its cache and its custom resources.
test-storage: compat-programs
	$(COMPAT_TEST) -v ./storage $(ARGS)

# It wants kube-apiserver, kube-controller-manager and kube-scheduler on PATH.
test-control-plane: compat-programs
	$(COMPAT_TEST) -v ./controlplane $(ARGS)

# The first of those three, and the short forms of the others.
test-compat: compat-programs
	$(COMPAT_TEST) -parallel 4 -short ./differential ./storage ./controlplane $(ARGS)

# etcdctl, CoreDNS, Node.js and Patroni. It wants coredns, node, npm, patroni, pg_config and psql on PATH.
test-programs: compat-programs
	CGO_ENABLED=0 go -C compat build -trimpath -o ../bin/etcdctl go.etcd.io/etcd/etcdctl/v3
	npm ci --prefix compat/programs/testdata/node --ignore-scripts --no-audit --no-fund
	$(COMPAT_TEST) -parallel 4 ./programs $(ARGS)

# Real nodes on small file systems that fill. These are mounted in a namespace, for which any user may stand in as root.
test-fulldisk:
	unshare --mount $$([ $$(id -u) = 0 ] || echo --map-root-user) go test -count=1 -parallel 4 -tags fulldisk ./e2e -run FullDisk $(ARGS)

power:
	go test ./internal/test/powerloss -count=1 -timeout 0 -v -run TestPowerCuts -cuts=$(CUTS)

# Every file of a directory deleted, cut short and with a bit flipped: at PLACES places under real nodes, and at a hundred
# times as many under the engine alone.
damage:
	go test ./store/pebbledb -count=1 -timeout 0 -v -run 'EveryFileDeleted|FormatOneIsChecked' -places=$(PLACES)00
	go test ./e2e -count=1 -timeout 0 -run TestDamageAfter -places=$(PLACES)

# Each fuzz target in turn. A failing input is saved under testdata/fuzz, where `make test` runs it from then on.
fuzz:
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | sed 's|/[^/]*:func | |' | while read -r package target; do \
		echo "$$package $$target"; \
		go test $$package -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $(ARGS) || exit; \
	done

# SEEDS seeds on all cores, or with FOR=1h as many as fit in that time. FROM is the first. FAMILY=Etcd runs etcd
# clusters, and FAMILY=LoneCaller those with one caller and no failure.
sim:
	go test ./internal/test/sim -count=1 -v -timeout 0 -run '^Test$(FAMILY)Seeds$$' -seeds=$(SEEDS) -for=$(FOR) -from=$(FROM)

# The hash of each trace of the first 300 seeds, in bin/traces.txt. A change that only moves code leaves them all the same.
traces:
	mkdir -p bin
	go test ./internal/test/sim -count=1 -run TestSeeds -hashes=$(CURDIR)/bin/traces.txt

# How much of the core the seeds and stories reach, with no unit test. `go tool cover -html=bin/sim.cover` shows the rest.
coverage: SEEDS = 500
coverage:
	rm -rf bin/coverage && mkdir -p bin/coverage
	go test ./internal/test/sim -count=1 -timeout 0 -run 'TestSeed|TestStory' -coverpkg=$$(echo ./raft ./shard ./router $(NODE) | tr ' ' ,) \
		-seeds=$(SEEDS) -from=$(FROM) -test.gocoverdir=$(CURDIR)/bin/coverage
	go tool covdata textfmt -i=bin/coverage -o=bin/sim.cover
	go tool covdata percent -i=bin/coverage

# Removes one safety rule at a time, and wants a test to fail for each. `make mutants ARGS=-help` lists the options.
mutants:
	go run ./tools/mutants $(ARGS)

# Real processes under faults, with every history checked. SEED=N draws the same faults and calls again,
# and RACE=1 runs the nodes under the race detector. ETCD=1 runs an etcd cluster, through etcd's client.
chaos:
	GORACE=halt_on_error=1 go $(if $(ETCD),-C compat test ./chaos,test ./e2e) -count=1 -v -timeout 0 -run TestChaos \
		-chaos=$(DURATION) -chaos-seed=$(or $(SEED),0) $(if $(RACE),-race-in-nodes)

# Far more callers than a cluster can serve, at full size.
overload:
	go test ./e2e -count=1 -v -timeout 0 -run TestOverload -overload

lint: LINT ?= $(shell go tool -modfile=tools/lint/go.mod -n golangci-lint)
lint:
	go vet -tags etcd,fulldisk,grpcurl,manual,production,kubernetes,browser,screenshots,sample ./...
	go -C bench vet ./...
	go -C raft/oracle vet ./...
	go -C compat vet ./...
	$(LINT) run ./...
	cd bench && $(LINT) run ./...
	cd raft/oracle && $(LINT) run ./...
	cd compat && $(LINT) run ./...
	cd compat/kubernetes/standin && $(LINT) run ./...

# shardd beside etcd, on the rows that have targets. `make bench ARGS=-help` lists the other groups of rows, and the options.
bench: build
	CGO_ENABLED=0 go -C bench build -trimpath -o ../bin/ .
	CGO_ENABLED=0 go -C bench build -trimpath -o ../bin/etcd go.etcd.io/etcd/server/v3
	bin/bench $(ARGS)

# The Go code in api/ and internal/wire/, from api/proto/.
generate:
	$(PROTO_TOOL) buf generate

# A data directory and a backup as this build writes them, for every later one to open: make sample NAME=2
sample:
	go test -count=1 -v -tags sample ./server -run TestWriteSample -name=$(NAME)

# In bin/dist, an archive for each of PLATFORMS, and their checksums. This machine's build prints the completions.
dist: RELEASE = shardd-$(or $(VERSION),devel)
dist: build
	rm -rf bin/dist bin/completions && mkdir -p bin/dist bin/completions
	set -e; for program in shardd shardctl; do \
		bin/$$program completion bash >bin/completions/$$program.bash; \
		bin/$$program completion fish >bin/completions/$$program.fish; \
		bin/$$program completion zsh >bin/completions/_$$program; \
	done
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=$(RELEASE)-$$os-$$arch; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build $(BUILD_FLAGS) -o bin/dist/$$name/ ./cmd/...; \
		for path in $(SHIPPED); do mkdir -p bin/dist/$$name/$$(dirname $$path); cp -R $$path bin/dist/$$name/$$path; done; \
		cp -R bin/completions bin/dist/$$name; \
		tar -C bin/dist --owner=0 --group=0 --numeric-owner -czf bin/dist/$$name.tar.gz $$name; \
		rm -r bin/dist/$$name; \
	done
	cd bin/dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz >SHA256SUMS

# Into GOBIN, or else ~/go/bin.
install:
	CGO_ENABLED=0 go install $(BUILD_FLAGS) ./cmd/...

clean:
	rm -rf bin
