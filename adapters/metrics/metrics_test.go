package metrics

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

func serve(t *testing.T, registry *Registry, ready func(context.Context) error) (get func(path string) (int, string)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- Serve(t.Context(), listener, registry, ready) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return func(path string) (int, string) {
		resp, err := http.Get("http://" + listener.Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, string(body)
	}
}

func TestAScrapeShowsThePresentValuesAndPassesPromtool(t *testing.T) {
	var rotations atomic.Uint64
	registry := NewRegistry("scout", "v1")
	Counter(registry, "scout_rotations_total", "Rotations.", rotations.Load)
	Gauge(registry, "scout_connected", "Connected.", func() int { return 1 })
	GaugeBy(registry, "scout_refusals", "Refusals.", "code", func() map[string]int64 { return map[string]int64{"spent": 2, "\xff": 1} })
	Timestamp(registry, "scout_expiry_timestamp_seconds", "Expiry.", func() time.Time { return time.Unix(1234, 0) })
	Timestamp(registry, "scout_unknown_timestamp_seconds", "Unknown.", func() time.Time { return time.Time{} })
	get := serve(t, registry, nil)
	rotations.Add(3)

	_, page := get("/metrics")
	for _, line := range []string{
		"# TYPE scout_rotations_total counter", "scout_rotations_total 3", "scout_connected 1", `scout_refusals{code="spent"} 2`,
		`scout_build_info{version="v1"} 1`, "scout_expiry_timestamp_seconds 1234", "# TYPE go_goroutines gauge",
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("the page lacks %q", line)
		}
	}
	if strings.Contains(page, "scout_unknown") {
		t.Error("an unknown time has a sample")
	}

	rig.Need(t, "promtool")
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(page)
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

func TestAnUnreadyProgramIsStillLive(t *testing.T) {
	var up atomic.Bool
	get := serve(t, NewRegistry("scout", "v1"), func(context.Context) error {
		if !up.Load() {
			return errors.New("the database is unavailable")
		}
		return nil
	})
	if status, body := get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "the database is unavailable") {
		t.Errorf("/readyz: %d %q", status, body)
	}
	if status, _ := get("/livez"); status != http.StatusOK {
		t.Errorf("/livez: %d", status)
	}
	up.Store(true)
	if status, _ := get("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz once ready: %d", status)
	}
}
