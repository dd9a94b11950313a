package succession

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

// shellAt is a terminal on the Hub's host.
func shellAt(t *testing.T, hub *programs.Hub) manual.Shell {
	return manual.Shell{
		T: t, Dir: t.TempDir(), Env: []string{"SCOUT_HUB_DATA_DIR=" + hub.Dir},
		Replace: map[string]string{"/media/safe": hub.Dir, "/srv/backups": t.TempDir(), "hub.example.org": "127.0.0.1"},
	}
}

func wantPrinted(t *testing.T, result programs.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(result.OK().Stdout, text) {
			t.Errorf("%q is not in:\n%s", text, result.Stdout)
		}
	}
}

func TestTheRunbookReplacesTheSignerAndTheCA(t *testing.T) {
	t.Parallel()
	const prepare, switchOver, wait, retire = "1. Prepare", "2. Switch", "3. Wait for the hosts", "4. Retire the old CA"
	page, hub := manual.Open(t, "docs/new-ca.md"), programs.StartHub(t)
	shell, first := shellAt(t, hub), hub.Invite("--uses", "2")
	host := enrolled(t, first, "web-1").Run()
	ping(hub, "web-1")
	hub.Do("user", "add", "alice", "--password-file", tempFile(t, "a long password")).OK()
	remotely := func(pin string) programs.Result {
		return programs.Command{Env: []string{"SCOUT_HUB_PASSWORD=a long password"}, Args: []string{
			"scout-hub", "ca", "status", "--admin-url", "https://" + hub.AdminAddr, "--ca-fingerprint", pin, "--user", "alice",
		}}.Run(t)
	}

	page.Run(shell, "A new signer")
	signer := authorityOf(hub).Signer
	awaitMoved(t, host, pins{first.CA, signer})

	page.Step(shell, prepare, 1).OK()
	page.Run(shell, switchOver)
	second := authorityOf(hub).pins
	if signer == first.Signer || second.CA == first.CA {
		t.Fatalf("the pins are %v", second)
	}
	wantPrinted(t, page.Step(shell, wait, 1), "On the former CA "+first.CA, "web-1")
	page.Step(shell, retire, 1).Fails(fault.Usage, "still has agents")
	remotely(first.CA).OK()
	page.Step(shell, wait, 2).OK()
	awaitMoved(t, host, second)
	awaitVacated(t, hub)
	page.Step(shell, retire, 1).OK()
	remotely(first.CA).Fails(fault.Trust, second.CA)
	remotely(second.CA).OK()

	// A supplied CA, and a host that is cut off. It enrolls with the signer's old pin.
	invitation := hub.Invite()
	invitation.Signer = first.Signer
	absent := enrolled(t, invitation, "absent")
	id := absent.Status().AgentID
	supplied := newCompany(t, 3650).supply(rsa, 1000)
	shell.Replace["chain.pem"], shell.Replace["issuing.key"] = supplied[1], supplied[3]
	page.Step(shell, prepare, 2).OK()
	page.Run(shell, switchOver)
	third := authorityOf(hub).pins
	host.Do("rotate").OK()
	page.Step(shell, retire, 2).OK()
	awaitMoved(t, host, third)
	absent.Do("rotate").Fails(fault.Trust, "matches the pin")

	recovery := hub.Invite("--recover", id)
	absent.Env = []string{configFor(t, recovery)}
	absent.Do("enroll", "--replace", "--token", recovery.Token).OK()
	awaitMoved(t, absent.Run(), third)
	ping(hub, id)
}

func TestTheCertificatesPageIsTrue(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, "docs/certificates.md")
	for name, found := range map[string]func(c company, shell manual.Shell){
		"With its key": func(c company, shell manual.Shell) {
			supplied := c.supply(rsa, 1000)
			shell.Replace["chain.pem"], shell.Replace["issuing.key"] = supplied[1], supplied[3]
		},
		"From a request": func(c company, shell manual.Shell) {
			shell.Replace["company.pem"], shell.Replace["company.key"] = c.root, c.rootKey
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, hub := newCompany(t, 3650), programs.NewHub(t)
			shell := shellAt(t, hub)
			found(c, shell)
			page.Run(shell, name)
			invitation := hub.Serve().Invite("--uses", "2")
			host := enrolled(t, invitation, "web-1")
			c.openssl("verify -purpose sslclient -CAfile %s -untrusted %s %s", c.root, host.File("ca.crt"), host.File("agent.crt"))
			shell.Replace["/opt/cyphers/data"] = host.Dir

			printed := page.Run(shell, "Pins")
			wantPrinted(t, printed, invitation.CA, invitation.Signer)
			lines := strings.Split(strings.TrimSpace(printed.Stdout), "\n")
			invitation.CA = lines[len(lines)-1] // openssl's
			programs.NewScout(t).Enroll(invitation).OK()
			invitation.CA = read(c.openssl("x509 -in %s -noout -fingerprint -sha256", c.root))
			programs.NewScout(t).Enroll(invitation).Fails(fault.Trust, "the pin is that of the root")

			wantPrinted(t, page.Run(shell, "What is issued"),
				"web-1", "URI:"+host.Status().SPIFFEID, "TLS Web Client Authentication\n", hub.PKIAddr+"/crl/", "agent.crt: good")
			hub.Do("agent", "revoke", "web-1").OK()
			wantPrinted(t, page.Run(shell, "What is issued"), "agent.crt: revoked")
		})
	}
}

func TestThePolicyPageIsTrue(t *testing.T) {
	t.Parallel()
	const path = "docs/policy.md"
	page, hub := manual.Open(t, path), programs.StartHub(t)
	lab, other := hub.Connect("--segment", "lab"), hub.Connect("--segment", "lab2")
	shell := shellAt(t, hub)
	shell.Env = append(shell.Env, "SCOUT_DATA_DIR="+lab.Dir)
	rules := filepath.Join(shell.Dir, "rules.json")
	awaitVersion := func(applied programs.Result, hosts ...*programs.Scout) (version int64) {
		t.Helper()
		rig.Must(fmt.Sscanf(applied.OK().Stdout, "The policy is now at version %d.", &version))
		for _, host := range hosts {
			rig.Eventually(t, "a host to take the policy", func() bool { return host.Status().PolicyVersion == version })
		}
		return version
	}

	page.Run(shell, "Rules")
	_, example, _ := strings.Cut(read(filepath.Join(programs.Root(t), path)), "```json")
	wantSameJSON(t, read(rules), example)

	version := awaitVersion(page.Step(shell, "Changing them", 1), lab, other)
	wantSameJSON(t, hub.Do("policy", "show").OK().Stdout, read(rules))
	wantPrinted(t, page.Step(shell, "Changing them", 2), fmt.Sprint(version))
	for why, edit := range map[string][2]string{
		"unknown field": {`"accept"`, `"allow"`}, "use required, soft-fail or none": {"soft-fail", "soft"},
		"not a SPIFFE name": {"lab/*", "lab*"}, "two rules are for": {"lab/*", "*"},
	} {
		hub.Do("policy", "apply", tempFile(t, strings.Replace(read(rules), edit[0], edit[1], 1))).Fails(fault.Usage, why)
	}

	unforced := shell
	unforced.Replace = map[string]string{"--force": ""}
	page.Step(unforced, "Cutting Scouts off", 1).Fails(fault.Usage, "cut off 1 of 2", lab.Status().AgentID)
	awaitVersion(page.Run(shell, "Cutting Scouts off"), lab, other)
	hub.AwaitConnected(lab.Status().AgentID, false)
	if status := lab.Status(); !slices.ContainsFunc(status.Warnings, func(w struct{ Code, Message, Hint string }) bool { return w.Code == "policy_blocks_hub" }) {
		t.Errorf("the warnings are %v", status.Warnings)
	}
	lab.Do("rotate").OK()
	ping(hub, other.Status().AgentID)

	awaitVersion(hub.Do("policy", "apply", rules), lab, other)
	ping(hub, lab.Status().AgentID)
}

// wantSameJSON compares the first value in each text.
func wantSameJSON(t *testing.T, got, want string) {
	t.Helper()
	var a, b any
	rig.Check(json.NewDecoder(strings.NewReader(got)).Decode(&a))
	rig.Check(json.NewDecoder(strings.NewReader(want)).Decode(&b))
	if !reflect.DeepEqual(a, b) {
		t.Errorf("got %v, want %v", a, b)
	}
}
