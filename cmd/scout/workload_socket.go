package main

import (
	"context"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"cyphers.example/scout/adapters/workloadapi"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

const (
	defaultWorkloadSocket = "/run/scout/workload.sock"
	// maxSocketPath is Linux's limit.
	maxSocketPath = 107
)

// parseSocket takes a path, or an address as in SPIFFE_ENDPOINT_SOCKET.
func parseSocket(text string) (string, error) {
	if text == "" || strings.HasPrefix(text, "unix:") || strings.HasPrefix(text, "tcp:") {
		return parseSocketURI(text)
	}
	path, err := filepath.Abs(text)
	if err == nil && len(path) > maxSocketPath {
		err = fault.Usage.Errorf("a socket's path can have at most %d bytes", maxSocketPath).Hint("choose a shorter one, such as %s", defaultWorkloadSocket)
	}
	return path, err
}

// parseSocketURI follows the SPIFFE Workload Endpoint standard: a scheme, an absolute path, and nothing else.
func parseSocketURI(text string) (string, error) {
	uri, err := url.Parse(text)
	if err != nil || uri.Scheme != "unix" || uri.Host != "" || uri.User != nil || !filepath.IsAbs(uri.Path) || strings.ContainsAny(text, "?#") {
		return "", fault.Usage.Errorf("%q is not the address of a Unix socket", text).Hint("write it as unix://%s", defaultWorkloadSocket)
	}
	return parseSocket(uri.Path)
}

func parseOptionalSocket(text string) (string, error) {
	if text, _ = cli.OptionalAddr(text); text == "" {
		return "", nil
	}
	return parseSocket(text)
}

// openWorkloadSocket returns what serves the socket until ctx ends. A failure is a warning, and is tried again.
func openWorkloadSocket(ctx context.Context, path string, scout *agent.Agent) (serve func()) {
	source := scout.Workloads()
	server, err := workloadapi.Listen(path, source)
	scout.RecordWorkloadSocket(err)
	return func() {
		for {
			if err == nil {
				scout.RecordWorkloadSocket(server.Serve(ctx))
			}
			select {
			case <-time.After(listenRetryPause):
			case <-ctx.Done():
				return
			}
			server, err = workloadapi.Listen(path, source)
			scout.RecordWorkloadSocket(err)
		}
	}
}
