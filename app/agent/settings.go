package agent

import (
	"cmp"
	"crypto/x509"
	"path/filepath"
	"strings"

	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Settings are what flags, the environment and the config file give. Any may be empty.
type Settings struct {
	// DataDir is only named in messages.
	DataDir string
	// HubURL and Brokers are as package endpoint parses them.
	HubURL  string
	Brokers []string
	Pins    policy.Pins
	// StandingPins is true if Pins come from a config or the environment, which successions leave behind. An
	// enrollment then never goes back to them from the stored pins that they lead to.
	StandingPins bool
	Token        lineage.Token
	// Join is the rule by which the host enrolls if it has no token.
	Join lineage.JoinRule
	// KeyStore is where a first key is made.
	KeyStore ports.KeyStore
	Profile  identity.Profile
	// EKCertificates are an endorsement certificate and its CAs, for the enrollment of a TPM that holds none.
	EKCertificates []*x509.Certificate
	// RecoverByChip lets Run ask to come back by the TPM when an attested key no longer works.
	RecoverByChip bool
}

// CanEnroll names, all at once, what a first enrollment still needs beside what is stored.
func (s Settings) CanEnroll(stored ports.HostState) error {
	var missing []string
	need := func(lacking bool, what string) {
		if lacking {
			missing = append(missing, what)
		}
	}
	pins := s.pinsOver(stored.Pins)
	need(s.Token == "" && s.Join == "", "a token (--token or --token-file)")
	need(pins.CA.IsZero(), "--ca-fingerprint")
	need(pins.Signer.IsZero(), "--policy-signer-fp")
	need(cmp.Or(s.HubURL, stored.HubURL) == "", "--hub-url")
	if len(missing) > 0 {
		return fault.Usage.Errorf("enrollment needs %s", strings.Join(missing, ", ")).
			Hint("`scout-hub token create` on the Hub prints a ready `scout enroll` line; with a join rule, --join takes the token's place")
	}
	return s.Profile.Check()
}

func (s Settings) pinsOver(stored policy.Pins) policy.Pins {
	return policy.Pins{CA: cmp.Or(s.Pins.CA, stored.CA), Signer: cmp.Or(s.Pins.Signer, stored.Signer)}
}

// enrollmentPins lists the pins under which an enrollment may dial, in order, each with the successions that lead
// to it. Only a configured signer can vouch for a move from a configured CA.
func (s Settings) enrollmentPins(stored ports.HostState) (choices []policy.Progress) {
	given := s.pinsOver(stored.Pins)
	vouched := !s.Pins.Signer.IsZero() || given.CA == stored.CA
	leads := vouched && s.Pins.LeadTo(stored.Pins, stored.Successions) && !stored.CA.IsZero() && !stored.Signer.IsZero()
	if !leads || !s.StandingPins && given != stored.Pins {
		choices = append(choices, policy.Progress{Pins: given})
	}
	if !leads {
		return choices
	}
	choices = append(choices, policy.Progress{Pins: stored.Pins, Successions: stored.Successions})
	// The host may have heard of a new CA, and lost its key before it rotated.
	if ahead, err := stored.Follow(stored.Successions, stored.Successions); err == nil && ahead.Pins != stored.Pins {
		choices = append(choices, ahead)
	}
	return choices
}

// checkPins fails unless the stored successions lead from the configured pins to the stored ones.
func (s Settings) checkPins(id *verifiedIdentity) error {
	given, stored := s.Pins, id.pins()
	stored.Signer = cmp.Or(stored.Signer, given.Signer) // legacy state may have none yet
	if given.LeadTo(stored, id.State.Successions) {
		return nil
	}
	what, was, is := "CA", stored.CA, given.CA
	if is.IsZero() || is == was {
		what, was, is = "policy signer", stored.Signer, given.Signer
	}
	return fault.Trust.Errorf("the %s in %s is not the one that flags or config pin\n  stored:     %s\n  configured: %s", what, s.DataDir, was, is).
		Hint("compare with `scout-hub fingerprint` on the Hub; to join another Hub, use `scout enroll --replace`")
}

func (s Settings) file(name string) string { return filepath.Join(s.DataDir, name) }

func (s Settings) hubURL(state ports.HostState) (string, error) {
	url, err := endpoint.Enroll.Parse(cmp.Or(s.HubURL, state.HubURL))
	if err != nil {
		return "", fault.Usage.Errorf("%s has no usable hub_url", s.file("state.json")).Hint("give the Hub's https:// URL with --hub-url")
	}
	return url, nil
}

func (s Settings) brokerURLs(named []string) []string {
	if len(s.Brokers) > 0 {
		return s.Brokers
	}
	return named
}

// over returns the state with the settings that may change after enrollment.
func (s Settings) over(state ports.HostState, profile identity.Profile) ports.HostState {
	state.HubURL = cmp.Or(s.HubURL, state.HubURL)
	profile = overlay(profileOf(state), profile)
	state.Name, state.Location, state.Labels = cmp.Or(profile.Name, s.Profile.Hostname), profile.Location, profile.Labels
	return state
}
