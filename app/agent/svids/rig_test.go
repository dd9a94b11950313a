package svids_test

import (
	"bytes"
	"context"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/hubtest"
)

const life = time.Hour

func rule(name workload.Name) workload.Rule {
	return workload.Rule{
		Name: name, Hosts: workload.Hosts{Labels: identity.Labels{"role": "web"}}, Callers: workload.Callers{User: "shop"},
		DNS: []workload.Template{"{name}.example.org"}, Life: span.Span(life),
	}
}

// world is a real Hub and one running host, on fake time.
type world struct {
	*hosttest.Host
	t    *testing.T
	hub  *hubtest.Hub
	net  *hubtest.Network
	stop func() error
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// run gives the test a host that holds an identity for each name.
func run(t *testing.T, names string, test func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		hub := hubtest.Start(t)
		w := &world{t: t, hub: hub, net: hub.Network()}
		w.Host = hosttest.New(t, agent.Settings{HubURL: "https://hub.test:7443", Pins: hub.Pins(), Token: w.newToken()})
		w.net.Attach(&w.Config)
		w.start()
		for _, name := range strings.Fields(names) {
			w.add(rule(workload.Name(name)))
		}
		w.serves(names)
		w.warns()
		test(w)
	})
}

func (w *world) newToken() lineage.Token {
	return w.hub.Token(enrollment.TokenRequest{Binding: lineage.Binding{Name: "web-01", Labels: identity.Labels{"role": "web"}}})
}

// start lets no time pass.
func (w *world) start() {
	w.stop = w.Restart().Start()
	synctest.Wait()
}

func (w *world) halt() { rig.OK(w.t, w.stop()) }

func (w *world) reboot() {
	w.halt()
	w.start()
}

func (w *world) set(faults hubtest.Faults) { w.net.SetFaults(faults) }

// change gives a change the 5 s in which it must reach a connected host.
func (w *world) change(change func()) {
	w.net.Change(change)
	pass(5 * time.Second)
}

func (w *world) add(rule workload.Rule) { w.change(func() { w.hub.AddWorkload(rule) }) }

func (w *world) remove(name workload.Name) {
	w.change(func() {
		rig.Must(w.hub.WorkloadRules.Remove(w.t.Context(), setup.Operator, workloads.RemoveRequest{Name: name}))
	})
}

// restartHub gives the bundle a new version, and waits for the host to connect again.
func (w *world) restartHub() {
	w.change(func() { rig.OK(w.t, w.hub.Restart()) })
	pass(10 * time.Second)
}

// backUp returns what restores the Hub to this moment.
func (w *world) backUp() (restore func()) {
	var file bytes.Buffer
	w.change(func() {
		rig.OK(w.t, setup.Backups{Store: w.hub.Store, Ring: w.hub.Ring, Now: w.hub.Now}.Write(w.t.Context(), setup.Operator, &file))
	})
	return func() {
		w.change(func() {
			w.hub.Wipe()
			rig.Must(w.hub.Site().Restore(w.t.Context(), rig.Must(setup.OpenArchive(&file))))
			rig.OK(w.t, w.hub.Restart())
		})
		pass(time.Minute)
	}
}

func (w *world) snapshot() *workload.Snapshot {
	snapshot, _ := w.Workloads().Workloads()
	return snapshot
}

func (w *world) svid(name workload.Name) workload.SVID {
	w.t.Helper()
	for _, svid := range w.snapshot().SVIDs {
		if svid.Name == name && svid.Chain != nil {
			return svid
		}
	}
	w.t.Fatalf("%s is not served: %v", name, w.Status().Warnings)
	return workload.SVID{}
}

func (w *world) leaf(name workload.Name) *x509.Certificate {
	w.t.Helper()
	return w.svid(name).Chain[0]
}

// serves fails unless exactly these identities have a certificate.
func (w *world) serves(names string) {
	w.t.Helper()
	var served []string
	for _, svid := range w.snapshot().SVIDs {
		if svid.Chain != nil {
			served = append(served, string(svid.Name))
		}
	}
	if !slices.Equal(served, strings.Fields(names)) {
		w.t.Fatalf("the host serves %v, want [%s]; it warns %v", served, names, w.Status().Warnings)
	}
}

// warns fails unless the warnings about workloads are exactly these. It returns their text.
func (w *world) warns(codes ...message.WarningCode) (text string) {
	w.t.Helper()
	var got []message.WarningCode
	for _, warning := range w.Status().Warnings {
		if strings.HasPrefix(string(warning.Code), "workload") {
			got, text = append(got, warning.Code), text+warning.Message+"\n"
		}
	}
	if slices.Sort(codes); !slices.Equal(got, codes) {
		w.t.Fatalf("the warnings are %v, want %v", w.Status().Warnings, codes)
	}
	return text
}

func (w *world) says(text, want string) {
	w.t.Helper()
	if !strings.Contains(text, want) {
		w.t.Fatalf("%q lacks %q", text, want)
	}
}

// requests returns a count of those that are made from now on.
func (w *world) requests(route hubtest.Route) func() int {
	before := w.net.Count(route)
	return func() int { return w.net.Count(route) - before }
}

func (w *world) token(audience ...string) (workload.Token, error) {
	return w.Workloads().WorkloadToken(w.t.Context(), workload.TokenRequest{Name: "shop", Audience: audience}, func() error { return nil })
}

func (w *world) file() string { return filepath.Join(w.Config.DataDir, ".workloads") }

func (w *world) hasFile() bool {
	_, err := os.Stat(w.file())
	return err == nil
}

func refusing(route hubtest.Route, err error) hubtest.Faults {
	return hubtest.Faults{Refuse: func(_ string, asked hubtest.Route) error {
		if asked == route {
			return err
		}
		return nil
	}}
}

func delaying(route hubtest.Route, pause time.Duration) hubtest.Faults {
	return hubtest.Faults{Delay: func(ctx context.Context, asked hubtest.Route) {
		if asked == route {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}}
}
