package joining

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func hashOf(t *testing.T, chip *swtpm.TPM) attest.Chip {
	return rig.Must(tpm.InspectWith(t.Context(), chip.Store(), nil)).EKHash
}

func (s *site) metalHost(store ports.KeyStore) *hosttest.Host {
	host := s.host("")
	host.Config.Join, host.Config.OIDCTokens, host.Config.KeyStore = "metal", nil, store
	return host.Restart()
}

func (s *site) allow(chips ...join.ListedChip) {
	rig.Must(s.Joining.Allow(s.t.Context(), setup.Operator, joining.ChipsRequest{Rule: "metal", Chips: chips}))
}

func TestOnlyListedChipsJoin(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) *swtpm.TPM{"with a certificate": swtpm.Start, "with none": swtpm.StartBlank} {
		t.Run(name, func(t *testing.T) {
			s, chip, ctx := newSite(t), start(t), t.Context()
			s.AddJoinRule(join.Rule{Name: "metal", TPM: true, Assigns: lineage.Binding{Segment: "db", Labels: identity.Labels{"site": "fra", "rack": "0"}}})
			host, listed := s.metalHost(chip.Store()), join.ListedChip{Chip: hashOf(t, chip), Name: "db-01", Labels: identity.Labels{"rack": "12"}}
			another := func() error { return errOf(s.metalHost(chip.Store()).Enroll(ctx)) }
			s.refused("the TPM is not listed", func() error { return errOf(host.Enroll(ctx)) })
			s.allow(listed)
			restore := s.backUp()
			rig.Must(host.Enroll(ctx))
			agent := s.Agent(host.Status().AgentID)
			if !agent.KeyMadeInTPM() || agent.Chip != listed.Chip || agent.Bound.Name != "db-01" || agent.Segment != "db" ||
				!agent.Bound.Labels.Include(identity.Labels{"site": "fra", "rack": "12"}) {
				t.Errorf("the agent is %+v", agent)
			}
			s.refused("a second key", another)

			restore()
			rig.OK(t, host.Check(ctx))
			s.RevokeAgent(agent.ID)
			s.refused("is barred", another)
			rig.Must(s.Joining.Unbar(ctx, setup.Operator, listed.Chip.String()))
			rig.Must(s.Joining.Disallow(ctx, setup.Operator, joining.ChipsRequest{Rule: "metal", Chips: []join.ListedChip{listed}}))
			s.refused("the TPM is not listed", another)

			s.allow(listed)
			rig.Must(s.Joining.Remove(ctx, setup.Operator, "metal"))
			s.AddJoinRule(join.Rule{Name: "metal", TPM: true})
			s.refused("the TPM is not listed", another)
		})
	}
}

func TestASealedKeyJoinsOnlyIfTheRuleAllowsIt(t *testing.T) {
	t.Parallel()
	s, chip := newSite(t), swtpm.StartBlank(t)
	s.AddJoinRule(join.Rule{Name: "metal", TPM: true})
	s.allow(join.ListedChip{Chip: hashOf(t, chip)})
	host := s.metalHost(chip.Store("mode=sealed"))
	s.refused("lacks --allow-sealed", func() error { return errOf(host.Enroll(t.Context())) })
	wantCode(t, errOf(s.metalHost("file").Enroll(t.Context())), fault.AttestationRequired)

	s.AddJoinRule(join.Rule{Name: "metal", TPM: true, AllowSealed: true})
	rig.Must(host.Enroll(t.Context()))
	cert := host.Stored().Cert
	if named, sealed := attest.ChipNamedBy(cert); !sealed || named != hashOf(t, chip) || string(lineage.JoinedAs(cert).Instance) != named.Hex() {
		t.Errorf("the certificate is for %s", cert.Subject)
	}
}

func TestAChipsProofServesOnlyItsKeyChipAndRule(t *testing.T) {
	t.Parallel()
	s, chip, listed, ctx := newSite(t), swtpm.StartBlank(t), hashOf(t, swtpm.StartBlank(t)), t.Context()
	s.AddJoinRule(join.Rule{Name: "metal", TPM: true})
	s.allow(join.ListedChip{Chip: listed})
	key := rig.Must(s.Keys.Create(ctx, chip.Store(), ""))
	prove := func(rule lineage.JoinRule) attest.Proof {
		for attester, err := range key.(ports.ChipProver).Attesters(ctx, ports.EKChoice{}) {
			rig.OK(t, err)
			request := message.JoinAttestRequest{Rule: rule, Evidence: rig.Must(attester.Evidence(ctx))}
			return rig.Must(attester.Answer(ctx, rig.Must(s.Enrollment.JoinChallenge(ctx, enrollment.Peer{}, request))))
		}
		return ""
	}
	ask := func(rule lineage.JoinRule, csr []byte, proof attest.Proof) error {
		return errOf(s.Enrollment.Join(ctx, enrollment.Peer{}, message.JoinRequest{Rule: rule, CSR: string(csr), Proof: proof}))
	}
	csr, proof := rig.Must(pki.NewRequest("", key)), prove("metal")
	wantCode(t, ask("metal", csr, attest.Proof(strings.Replace(string(proof), proof.ClaimedChip().Hex(), listed.Hex(), 1))), fault.AttestationFailed)
	s.allow(join.ListedChip{Chip: proof.ClaimedChip()})
	wantCode(t, ask("metal", rig.Must(pki.NewRequest("", newKey())), proof), fault.AttestationFailed)
	wantCode(t, ask("metal", csr, prove("nothing")), fault.AttestationFailed)
	s.refused("takes an OIDC token", func() error { return ask("cloud", csr, prove("cloud")) })
	rig.OK(t, ask("metal", csr, proof))
}

func TestTenThousandChipsLoadWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("join", "add", "metal", "--tpm").OK()
	var list strings.Builder
	list.WriteString("ek_hash,name,label.rack\r\n")
	for i := range 10_000 {
		fmt.Fprintf(&list, "sha256:%x,host-%d,%d\r\n", sha256.Sum256(fmt.Append(nil, i)), i, i/40)
	}
	send := func(verb, content string) programs.Result {
		command := hub.Command("join", verb, "metal", "--file", "-", "--json")
		command.Stdin = content
		return command.Run(t)
	}
	send("allow", list.String()+"1.2E+63,typo,1\r\n").Fails(fault.Usage, "line 10002")
	loaded, again := programs.JSON[joining.ChipsOutcome](send("allow", list.String())), programs.JSON[joining.ChipsOutcome](send("allow", list.String()))
	if loaded != (joining.ChipsOutcome{Changed: 10_000, ChipCount: 10_000}) || again != (joining.ChipsOutcome{ChipCount: 10_000}) {
		t.Errorf("loaded %+v, and again %+v", loaded, again)
	}
	send("disallow", list.String()+strings.Repeat("ab", 32)).Fails(fault.Usage, "does not list")
	if shown := programs.JSON[joining.Details](hub.Do("join", "show", "metal", "--json")); len(shown.Chips) != 10_000 {
		t.Errorf("%d chips are left", len(shown.Chips))
	}
}
