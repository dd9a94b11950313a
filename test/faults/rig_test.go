package faults

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var (
	seed = flag.Uint64("seed", 1, "seed of every random choice")
	full = flag.Bool("full", false, "run at full size")
)

// size picks between the short form and the full one.
func size(short, whole int) int {
	if *full {
		return whole
	}
	return short
}

func random(stream int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(stream))) }

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

const (
	// memoryCap is what a Hub under attack may have resident at any moment.
	memoryCap = 512 << 20
	// addressCap ends a Hub that runs away. It also counts what is reserved and never touched,
	// such as 8 MiB of stack for each thread, so it cannot stand in for memoryCap.
	addressCap = 2 * memoryCap
)

// cappedHub is a Hub that fails its test if it needs more than memoryCap.
type cappedHub struct {
	*programs.Hub
	metricsAddr string
	tls         *tls.Config
}

func startCapped(t *testing.T) cappedHub {
	t.Helper()
	h := cappedHub{Hub: programs.NewHub(t).Init(), metricsAddr: rig.FreeAddr(t)}
	h.Serve("--metrics-addr", h.metricsAddr)
	if err := unix.Prlimit(h.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: addressCap, Max: addressCap}, nil); err != nil {
		t.Fatal(err)
	}
	h.tls = &tls.Config{ServerName: "127.0.0.1", RootCAs: x509.NewCertPool()}
	for _, cert := range must(pki.ParseCertificates(fetch(t, h.PKIAddr, "/ca.pem")))(t) {
		h.tls.RootCAs.AddCert(cert)
	}
	t.Cleanup(func() {
		if h.Exited() {
			t.Error("the Hub ended")
			return
		}
		peak := h.peakMiB(t)
		t.Logf("the Hub's peak resident memory: %.0f MiB", peak)
		if peak > memoryCap>>20 {
			t.Errorf("that is over the cap of %d MiB", memoryCap>>20)
		}
	})
	return h
}

func (h cappedHub) peakMiB(t *testing.T) float64 {
	status := string(must(os.ReadFile("/proc/" + strconv.Itoa(h.PID()) + "/status"))(t))
	return numberAfter(t, status, "VmHWM:") / 1024
}

func (h cappedHub) client() *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: h.tls}, Timeout: rig.Timeout}
}

func fetch(t *testing.T, addr, path string) []byte {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: rig.Timeout}
	reply, err := client.Get("http://" + addr + path)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return must(io.ReadAll(reply.Body))(t)
}

// numberAfter reads a line of metrics, or of a file in /proc.
func numberAfter(t *testing.T, lines, name string) float64 {
	t.Helper()
	for line := range strings.Lines(lines) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == name {
			return must(strconv.ParseFloat(words[1], 64))(t)
		}
	}
	t.Fatalf("no %s in:\n%s", name, lines)
	return 0
}

type event struct {
	At     time.Time `json:"time"`
	Action string    `json:"action"`
	Detail string    `json:"detail"`
	Count  int       `json:"count"`
}

func events(hub *programs.Hub) []event {
	return programs.JSON[[]event](hub.Do("audit", "--json"))
}
