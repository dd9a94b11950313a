package hardware

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

var full = flag.Bool("full", false, "update the firmware of 20 hosts")

// boundHost is a running Scout whose attested key is bound to PCR 7.
type boundHost struct {
	*programs.Scout
	chip *swtpm.TPM
	id   string
}

func startBound(t *testing.T, hub *programs.Hub, maker *swtpm.Maker, name, mode string) *boundHost {
	t.Helper()
	h := &boundHost{Scout: programs.NewScout(t), chip: maker.Start()}
	h.Enroll(hub.Invite("--require-tpm", "--allow-sealed", "--name", name), in(h.chip.Store("pcrs=7", "mode="+mode))).OK()
	h.id = h.Run("--recover-by-chip").AwaitConnected(true).AgentID
	return h
}

// boot restarts the machine with a firmware, of which 0 is the one that it enrolled under.
func (h *boundHost) boot(firmware int) {
	h.Stop().OK()
	h.chip.Restart()
	for range firmware {
		h.chip.ExtendPCR(7)
	}
	h.Run("--recover-by-chip")
}

// awaitBack returns the serial of its workload's certificate.
func (h *boundHost) awaitBack(t *testing.T) (serial string) {
	t.Helper()
	type status struct {
		programs.Status
		Workloads []struct{ Serial string }
	}
	var now status
	rig.Eventually(t, h.id+" to be healthy, with its workload", func() bool {
		now = programs.JSON[status](h.Do("status", "--json"))
		return now.Connected && len(now.Warnings) == 0 && len(now.Workloads) == 1 && now.Workloads[0].Serial != ""
	})
	if now.AgentID != h.id {
		t.Fatalf("%s came back as %s", h.id, now.AgentID)
	}
	return now.Workloads[0].Serial
}

func awaitRequests(t *testing.T, hub *programs.Hub, hosts ...*boundHost) map[string]enrollment.WaitingAgent {
	t.Helper()
	var byID map[string]enrollment.WaitingAgent
	rig.Eventually(t, fmt.Sprint("the requests of exactly ", len(hosts), " hosts"), func() bool {
		byID = map[string]enrollment.WaitingAgent{}
		for _, request := range programs.JSON[struct{ Requests []enrollment.WaitingAgent }](hub.Do("agent", "requests", "--json")).Requests {
			byID[string(request.ID)] = request
		}
		return len(byID) == len(hosts) && !slices.ContainsFunc(hosts, func(h *boundHost) bool { return byID[h.id].ID == "" })
	})
	return byID
}

func wantWaitingGauge(t *testing.T, addr string, want int) {
	t.Helper()
	response, err := http.Get("http://" + addr + "/metrics")
	rig.OK(t, err)
	defer response.Body.Close()
	if line := fmt.Sprintf("\nscout_hub_agents_waiting %d\n", want); !strings.Contains(string(rig.Must(io.ReadAll(response.Body))), line) {
		t.Errorf("the metrics lack %q", line)
	}
}

func TestAFleetComesBackFromAFirmwareUpdateByTheRunbook(t *testing.T) {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	metrics := rig.FreeAddr(t)
	hub := programs.StartHub(t, "--tpm-roots", maker.RootsFile, "--metrics-addr", metrics)
	hub.Do("workload", "add", "shop", "--all-hosts", "--unit", "shop.service").OK()
	size := 2
	if *full {
		size = 20
	}
	var fleet []*boundHost
	workloads := map[string]string{}
	for i := range size {
		h := startBound(t, hub, maker, fmt.Sprintf("node-%02d", i), []string{"native", "sealed"}[i%2])
		fleet, workloads[h.id] = append(fleet, h), h.awaitBack(t)
	}
	late, other := startBound(t, hub, maker, "late", "sealed"), startBound(t, hub, maker, "other", "native")
	cleared := startBound(t, hub, maker, "web-07", "sealed")

	for _, h := range fleet {
		h.boot(1)
	}
	unchanged := keepsFiles(t, other.Scout)
	other.boot(2)
	cleared.chip.Clear()
	cleared.boot(1)
	requests := awaitRequests(t, hub, append([]*boundHost{other, cleared}, fleet...)...)
	digest := requests[fleet[0].id].Digest
	for id, request := range requests {
		reason := cmp.Or(map[string]lineage.ReturnReason{cleared.id: lineage.OldKeyUnproven}[id], lineage.PCRsChanged)
		if request.Reason != reason || (request.Digest == digest) == (id == other.id) || request.Approved {
			t.Errorf("the request is %+v, want the reason %s", request, reason)
		}
	}
	awaitWarning(t, fleet[0].Scout, "waits for an operator")
	wantWaitingGauge(t, metrics, size+2)

	runbook := manual.Open(t, "docs/firmware-updates.md")
	shell := manual.Shell{T: t, Env: []string{"SCOUT_HUB_DATA_DIR=" + hub.Dir}, Replace: map[string]string{"sha256:…": digest.String()}}
	listed := runbook.Run(shell, "Update one host, and look").OK().Stdout
	if groups := regexp.MustCompile(`PCR values`).FindAllString(listed, -1); len(groups) != 2 || !strings.Contains(listed, digest.String()) {
		t.Errorf("want two groups, got:\n%s", listed)
	}
	runbook.Run(shell, "Approve the values, and update the fleet").OK()
	for _, h := range fleet {
		if h.awaitBack(t) == workloads[h.id] {
			t.Errorf("%s serves a workload certificate that was revoked", h.id)
		}
	}
	late.boot(1)
	late.awaitBack(t)
	awaitRequests(t, hub, other, cleared)

	hub.Do("agent", "approve", "late").Fails(fault.Usage, "not waiting")
	hub.Do("agent", "approve", "other", "--pcrs", digest.String(), "--for", "1h").Fails(fault.Usage, "either agents or PCR values")
	hub.Do("agent", "approve", "--pcrs", digest.String()).Fails(fault.Usage, "--for")
	runbook.Run(shell, "Hosts that still wait").OK()
	cleared.awaitBack(t)
	awaitRequests(t, hub, other)

	// The old firmware cures a host that waits, and withdraws its request.
	unchanged()
	other.boot(0)
	other.awaitBack(t)
	awaitRequests(t, hub)
	wantWaitingGauge(t, metrics, 0)
	for action, want := range map[string]int{"agent.request": size + 2, "agent.recover": size + 2, "agent.withdraw": 1, "agent.approve": 1, "pcrs.approve": 1} {
		if got := len(hub.Events("--action", action)); got != want {
			t.Errorf("the audit log has %d of %s, want %d", got, action, want)
		}
	}

	// The new keys work under the new values, and under no others.
	runbook.Run(shell, "Finish").OK()
	for _, h := range fleet[:2] {
		h.boot(1)
		h.awaitBack(t)
		h.boot(0)
	}
	for _, request := range awaitRequests(t, hub, fleet[:2]...) {
		if old := rig.Must(attest.PCRValues{7: strings.Repeat("00", 32)}.Digest()); request.Digest != old || request.Reason != lineage.PCRsChanged {
			t.Errorf("back on the old firmware, the request is %+v", request)
		}
	}
}

func TestAReturnWithNoRebootSealsTheWorkloadsKeysAgain(t *testing.T) {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	hub := programs.StartHub(t, "--tpm-roots", maker.RootsFile)
	hub.Do("workload", "add", "shop", "--all-hosts", "--unit", "shop.service").OK()
	h := startBound(t, hub, maker, "web-01", "native")
	h.awaitBack(t)
	h.boot(0)
	h.awaitBack(t)
	h.chip.ExtendPCR(7)
	h.Do("rotate").Fails(fault.KeyStore)
	awaitRequests(t, hub, h)
	hub.Do("agent", "approve", h.id).OK()
	serial := h.awaitBack(t)
	h.boot(1)
	if h.awaitBack(t) != serial {
		t.Error("the stored workload identity did not open under the new values")
	}
}
