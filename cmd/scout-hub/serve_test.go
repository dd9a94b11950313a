package main

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestALocalCommandWaitsForAHubThatRestarts(t *testing.T) {
	hub := programs.StartHub(t)
	for _, end := range []func(){func() { hub.Stop() }, func() { hub.Kill() }} {
		end()
		// A starting Hub answers with a certificate that the old admin.json does not pin. This server holds that moment.
		var reached atomic.Bool
		starting := httptest.NewUnstartedServer(http.NotFoundHandler())
		starting.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			reached.Store(true)
			return nil, nil
		}}
		starting.StartTLS()
		t.Cleanup(starting.Close)
		dir := rig.Must(hubdir.Open(hub.Dir))
		stale := rig.Must(dir.ReadAccess())
		stale.URL = starting.URL
		rig.Check(dir.WriteAccess(stale))

		list := hub.Command("agent", "list").Start(t)
		rig.Eventually(t, "the command's first try", reached.Load)
		hub.Serve()
		list.Wait().OK()
	}
}

func TestOffTurnsAPortOff(t *testing.T) {
	hub := programs.StartHub(t, "--metrics-addr", "off", "--cluster-addr", "off")
	hub.Enroll()
	if log := hub.Log(); strings.Contains(log, "level=ERROR") {
		t.Error(log)
	}
}
