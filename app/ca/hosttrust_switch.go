package ca

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// bundleWait is how long `ca switch` waits for hosts. It then goes ahead, since one host must not hold a stolen CA in place.
const bundleWait = 10 * time.Second

// lackingBundle counts the connected hosts that export a bundle without a CA, by their last heartbeats, and names a few.
func (s *SigningKeys) lackingBundle(ctx context.Context, ca pki.Chain) (count int, names []string, _ error) {
	if err := s.hostTrust.doc.Refresh(ctx); err != nil || s.hostTrust.doc.Version() == 0 {
		return 0, nil, err
	}
	r := s.hostTrust.doc.Get()
	at := slices.IndexFunc(r.CAs, func(stored trustedCA) bool { return sameChain(stored.Chain, ca) })
	for agent, err := range s.agents.Members(ctx, ports.AgentFilter{}) {
		if err != nil {
			return 0, nil, err
		}
		held := agent.Sighting.Heartbeat.HostTrust
		if held == nil || agent.IsRevoked() || s.connected != nil && !s.connected(agent.ID) {
			continue
		}
		// A version above the latest is from before a restore, and proves nothing.
		if at >= 0 && r.CAs[at].Since <= held.Bundle && held.Bundle <= r.BundleVersion {
			continue
		}
		if count++; count <= maxNamedHosts {
			names = append(names, fmt.Sprintf("%.80q", agent.Name))
		}
	}
	return count, names, nil
}

// awaitBundle gives the connected hosts time to export the prepared CA. The switch itself reports any error.
func (s *SigningKeys) awaitBundle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, bundleWait)
	defer cancel()
	if s.source.load(ctx) != nil {
		return
	}
	next := s.source.view().CAs.at(Prepared)
	if next == nil || !next.BackedUp {
		return
	}
	for ctx.Err() == nil {
		if count, _, err := s.lackingBundle(ctx, next.Chain); err != nil || count == 0 {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second / 2):
		}
	}
}

// addLackingBundle counts those hosts for the CAs of a replacement in progress. It warns once the new CA issues.
func (s *SigningKeys) addLackingBundle(ctx context.Context, status *Status) error {
	replacing := slices.ContainsFunc(status.CAs, func(ca IssuerStatus) bool { return ca.Stage == Former })
	for i, ca := range status.CAs {
		if ca.Stage != Prepared && (ca.Stage != Current || !replacing) {
			continue
		}
		count, names, err := s.lackingBundle(ctx, ca.Chain)
		if err != nil {
			return err
		}
		if status.CAs[i].LackingBundle = count; count > 0 && ca.Stage == Current {
			status.Warnings = append(status.Warnings, message.Warning{
				Code:    "bundle_behind",
				Message: fmt.Sprintf("connected hosts whose bundle.pem lacks the current CA: %d, such as %s", count, strings.Join(names, ", ")),
				Hint:    "their servers refuse the hosts that have moved to it; `scout-hub agent show` has their warnings",
			})
		}
	}
	return nil
}
