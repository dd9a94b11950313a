package console

import (
	"fmt"
	"slices"
	"strings"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
)

// purpose is the keys that do one job.
type purpose struct {
	Title, Meaning string
	// command is the start of the commands that replace the key, and args is their end.
	command, args string
	name          ca.Purpose

	Keys []ca.ListedKey
	// Steps is empty unless a switch is under way.
	Steps []step
}

// step is one part of a switch. Next says how to do it.
type step struct {
	Title, Next string
	Done        bool
	// Moved and Of are set for a step that hosts take.
	Moved, Of int
}

func keysPage(v *visit) (page, error) {
	keys, err := call(v, wire.ListKeys, wire.None{})
	if err != nil {
		return page{}, err
	}
	purposes := []purpose{
		{Title: "Host CA", Meaning: "Signs the certificates of hosts and Hubs. Every host pins it.", command: "ca", name: ca.ForCA},
		{Title: "Policy signer", Meaning: "Signs the policy, and each change of CA. Every host pins it.", command: "signer", name: ca.ForSigner},
		{Title: "Workload CA", Meaning: "Signs the certificates of workloads.", command: "key", args: " workload-ca", name: ca.ForWorkloadCA},
		{Title: "Token key", Meaning: "Signs the JWT-SVIDs of workloads.", command: "key", args: " jwt", name: ca.ForTokens},
	}
	for i := range purposes {
		p := &purposes[i]
		for _, key := range slices.Backward(keys) {
			if key.Purpose == p.name {
				p.Keys = append(p.Keys, key)
			}
		}
		if p.Steps, err = p.steps(v); err != nil {
			return page{}, err
		}
	}
	return page{Template: "keys", Title: "Keys", Section: "keys", Data: purposes, Refresh: 15}, nil
}

func (p purpose) at(stage ca.Stage) int {
	return slices.IndexFunc(p.Keys, func(key ca.ListedKey) bool { return key.Stage == stage })
}

func (p purpose) steps(v *visit) ([]step, error) {
	next, switched := p.at(ca.Prepared), false
	if next < 0 && p.name != ca.ForSigner && p.at(ca.Former) >= 0 { // a former signer is never retired
		next, switched = p.at(ca.Current), true
	}
	if next < 0 {
		return nil, nil
	}
	key, run := p.Keys[next], func(verb string) string { return fmt.Sprintf("run `scout-hub %s %s%s`", p.command, verb, p.args) }
	steps := []step{
		{Title: "The next key is prepared", Done: true},
		{Title: "Every Hub has it", Done: len(key.Lacking) == 0, Next: fmt.Sprintf("copy `%s` to %s", key.KeyFile, strings.Join(key.Lacking, ", "))},
		{Title: "A backup holds it", Done: key.BackedUp, Next: "run `scout-hub backup FILE`"},
		{Title: "It signs", Done: switched, Next: run("switch")},
	}
	if p.name == ca.ForCA {
		status, err := call(v, wire.ShowAuthority, wire.None{})
		if err != nil {
			return nil, err
		}
		moving := step{Title: "Hosts have moved to it", Next: "`scout-hub ca status` names those that have not"}
		for _, issuer := range status.CAs {
			if issuer.Pin == key.Pin {
				moving.Moved = issuer.Agents
			}
			if issuer.Stage != ca.Retired {
				moving.Of += issuer.Agents
			}
		}
		moving.Done = switched && moving.Moved == moving.Of
		steps = append(steps, moving)
	}
	if p.name != ca.ForSigner {
		steps = append(steps, step{Title: "The former key is retired", Next: run("retire")})
	}
	// Only the first step that is open says what to do.
	for i := slices.IndexFunc(steps, func(s step) bool { return !s.Done }) + 1; i < len(steps); i++ {
		steps[i].Next = ""
	}
	return steps, nil
}
