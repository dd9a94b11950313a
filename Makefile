VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X cyphers.example/scout/cmd/internal/cli.version=$(VERSION)

LINT_VERSION := v2.15.0
LINT_DIR := $(HOME)/.cache/scout-tools/golangci-lint-$(LINT_VERSION)

# What `make test` runs, as arguments to `go test`.
TESTS ?= ./...

# Debian keeps haproxy and nginx off an ordinary user's path.
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: build test lint demo man clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

test:
	@test/install-tools.sh
	go run ./test/run -race -timeout 30m $(TESTS)

lint: $(LINT_DIR)/golangci-lint
	$< run --allow-serial-runners ./...

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

demo: build
	test/demo.sh

man:
	go run -tags man -ldflags '$(LDFLAGS)' ./cmd/scout man dist/man
	go run -tags man -ldflags '$(LDFLAGS)' ./cmd/scout-hub man dist/man

clean:
	rm -rf bin dist
