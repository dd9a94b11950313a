VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X cyphers.example/scout/cmd/internal/cli.version=$(VERSION)

LINT_VERSION := v2.15.0
LINT_DIR := $(HOME)/.cache/scout-tools/golangci-lint-$(LINT_VERSION)

# The later releases need a newer Go than go.mod asks for.
NFPM_VERSION := v2.46.3
NFPM_DIR := $(HOME)/.cache/scout-tools/nfpm-$(NFPM_VERSION)

# Scout is on every host and nearly always idle, so it is built for size: only the runtime and the arithmetic of
# cryptography are inlined.
SMALL := -gcflags=all=-l $(foreach p,runtime internal/... crypto/internal/... math/...,-gcflags=$p=)

PROGRAMS := scout scout-hub
PREFIX ?= /usr/local

# A package's version starts with a digit, and sorts ~rc1 before a release and +3.gabc after it.
PACKAGE_VERSION = $(shell echo '$(VERSION)' | sed -E \
	's/^v?([0-9]+\.)/\1/; /^[0-9]+\./!s/^/0.0.0+/; s/-([0-9]+)-g/+\1.g/; s/-dirty$$/+dirty/; s/-/~/g')

# What `make test` runs, as arguments to `go test`.
TESTS ?= ./...

# The race detector slows these libraries tenfold, and they share no memory of ours between goroutines.
# Add none that uses sync.Map: the linker may take its unwatched copy for all, and false races follow.
UNWATCHED := $(foreach p,$(addprefix crypto/internal/fips140/,nistec/... bigmod edwards25519/... mlkem) math/big \
	golang.org/x/crypto/argon2 compress/flate modernc.org/sqlite/lib,-gcflags=$p=-race=false)

# Which benchmarks `make bench` runs, and the sizes that test/bench takes, as in SIZES='-scouts 1000'.
BENCH ?= .
SIZES ?=

# Debian keeps haproxy and nginx off an ordinary user's path.
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: build scout quick test compat faults bench lint demo demo-console man install dist clean

build: scout
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/scout-hub

SCOUT_DIR := bin
scout:
	go build $(SMALL) -ldflags '$(LDFLAGS)' -o '$(SCOUT_DIR)/' ./cmd/scout

# The tag leaves out the few tests that need an installed program.
quick:
	go test -tags quick ./domain/... ./app/... ./test/deps

# Many tests mostly wait, so two packages run for each core. `make lint` does vet's work.
# The timeout only ends a hang: on a busy machine the emulator of test/boot takes many times as long.
test:
	@test/install-tools.sh
	go run ./test/run -race $(UNWATCHED) -p $$(($$(nproc) * 2)) -vet=off -count=1 -tags man -timeout 1h $(TESTS)

# It needs the git history, from which it builds each commit in test/compat/releases.txt.
compat:
	@test/install-tools.sh
	go run ./test/run -count=1 -tags compat -timeout 30m ./test/compat

# `make faults SEED=7` makes other random choices.
SEED ?= 1
faults:
	@test/install-tools.sh
	go test -count=1 -v -timeout 4h ./test/faults -full -seed $(SEED)
	go test -count=1 -v ./test/cluster -run "Outlives|HoldsOnAll" -parallel 1 -scouts 500
	go test -count=1 -v -timeout 60m ./test/cluster -run SickHubs -parallel 2 -full -scouts 500
	go test -count=1 -v ./test/hardware -run AFleetComesBack -full
	go test -count=1 -v -timeout 60m ./test/histories -run Joins -seeds 1000
	go test -count=1 -v -timeout 60m ./test/histories -run Rules -every-clause
	go test -count=1 -v -timeout 60m ./test/histories/workloads -full -seeds 100
	test/fuzz.sh

# One package at a time, since each needs the cores to itself.
bench:
	@test/install-tools.sh
	go test -p 1 -run '^$$' -bench '$(BENCH)' $$(grep -rl --include='*_test.go' --exclude-dir=bench '^func Benchmark' . | xargs dirname | sort -u)
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 3h ./test/bench $(SIZES)

lint: $(LINT_DIR)/golangci-lint
	$< run --allow-serial-runners ./...

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

demo: build
	test/demo.sh

demo-console: build
	test/demo-console.sh

man:
	rm -rf dist/man
	for p in $(PROGRAMS); do go run -tags man -ldflags '$(LDFLAGS)' ./cmd/$$p man dist/man/$$p || exit; done

# $(call lay_out,PROGRAM,DESTDIR,PREFIX,ZSH_FOLDER) writes nothing outside the prefix.
define lay_out
	set -e; umask 022; p=$(1); from=cmd/$(1)/packaging; to="$(2)$(3)"; \
	install -D -m 755 bin/$$p "$$to/bin/$$p"; \
	install -D -m 644 $$from/sysusers.conf "$$to/lib/sysusers.d/$$p.conf"; \
	install -D -m 644 $$from/tmpfiles.conf "$$to/lib/tmpfiles.d/$$p.conf"; \
	install -D -m 644 $$from/config.toml "$$to/share/doc/$$p/config.toml"; \
	$(if $(filter scout-hub,$(1)),install -D -m 644 $$from/alerts.yml "$$to/share/$$p/alerts.yml";) \
	mkdir -p "$$to/lib/systemd/system" "$$to/share/man/man1" "$$to/share/zsh/$(4)" \
		"$$to/share/bash-completion/completions" "$$to/share/fish/vendor_completions.d"; \
	for unit in $$from/*.service; do sed "s|^ExecStart=/usr/|ExecStart=$(3)/|" $$unit >"$$to/lib/systemd/system/$${unit##*/}"; done; \
	bin/$$p completion bash >"$$to/share/bash-completion/completions/$$p"; \
	bin/$$p completion zsh >"$$to/share/zsh/$(4)/_$$p"; \
	bin/$$p completion fish >"$$to/share/fish/vendor_completions.d/$$p.fish"; \
	for page in dist/man/$$p/*; do gzip -9n <$$page >"$$to/share/man/man1/$${page##*/}.gz"; done

endef

install: build man
	$(foreach p,$(PROGRAMS),$(call lay_out,$p,$(DESTDIR),$(PREFIX),site-functions))

# $(call package,PROGRAM,FORMAT,ZSH_FOLDER) packs what `make install` would lay out.
define package
	$(call lay_out,$(1),dist/stage,/usr,$(3))
	STAGE=dist/stage ARCH=$$(go env GOARCH) PACKAGE_VERSION='$(PACKAGE_VERSION)' \
	GLIBC=$$(objdump -p bin/$(1) | sed -n 's/.* GLIBC_\([0-9]\)/\1/p' | sort -V | tail -n 1) \
		$(NFPM_DIR)/nfpm package --config cmd/$(1)/packaging/nfpm.yaml --packager $(2) --target dist/
	rm -r dist/stage

endef

# The packages have cgo, for PKCS#11. The static scout runs on any Linux, and has no PKCS#11.
dist: export CGO_ENABLED := 1
dist: build man $(NFPM_DIR)/nfpm
	rm -rf dist/scout* dist/stage
	$(foreach p,$(PROGRAMS),$(call package,$p,deb,vendor-completions)$(call package,$p,rpm,site-functions))
	for arch in amd64 arm64; do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build $(SMALL) -ldflags '$(LDFLAGS)' -o dist/scout-linux-$$arch ./cmd/scout || exit; \
	done
	cd dist && sha256sum scout* >SHA256SUMS

$(NFPM_DIR)/nfpm:
	GOBIN=$(NFPM_DIR) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

clean:
	rm -rf bin dist
