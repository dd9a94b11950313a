package workloads

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// The oracle says who has which names, from what the operator did and what was seen on the network.
// It uses none of the product's logic.

const life = time.Hour

// rule is for the hosts that have a name assigned, and the role too if it has one.
type rule struct {
	role string
	// edition is in the path, and in the name of the user who may have the identity.
	edition int
}

// facts are what an operator has assigned to an agent, and when.
type facts struct {
	name, role string
	at         time.Time
}

// names are a certificate's SPIFFE path and DNS names. The empty ones stand for no identity.
type names string

func namesIn(cert *x509.Certificate) names {
	return names(fmt.Sprint(cert.URIs[0].Path, cert.DNSNames))
}

// certificate is one that the Hub has handed out.
type certificate struct {
	*x509.Certificate
	agent identity.AgentID
	name  workload.Name
}

// receipt is what one stood for when the Hub signed it.
type receipt struct {
	facts
	signer int
}

// keyID is a workload CA's subject key id, or a token key's kid.
type keyID string

// keys are those of one purpose that are in the bundle.
type keys struct {
	current, prepared keyID
	former            []keyID
}

func (k keys) all() []keyID {
	all := slices.DeleteFunc(append([]keyID{k.current, k.prepared}, k.former...), func(id keyID) bool { return id == "" })
	slices.Sort(all)
	return all
}

func casIn(bundle workload.Bundle) (ids []keyID) {
	for _, der := range bundle.Anchors {
		ids = append(ids, keyID(parse(der).SubjectKeyId))
	}
	slices.Sort(ids)
	return ids
}

func tokenKeysIn(bundle workload.Bundle) (ids []keyID) {
	for _, key := range bundle.TokenKeys {
		ids = append(ids, keyID(key.ID))
	}
	slices.Sort(ids)
	return ids
}

// knowledge is all that a backup holds, and a restore takes back.
type knowledge struct {
	rules  map[workload.Name]rule
	facts  map[identity.AgentID]facts
	barred map[identity.AgentID]bool
	// revoked has every certificate that is recorded, and whether it is revoked.
	revoked        map[*certificate]bool
	cas, tokenKeys keys
}

func newKnowledge() knowledge {
	return knowledge{
		rules: map[workload.Name]rule{}, facts: map[identity.AgentID]facts{},
		barred: map[identity.AgentID]bool{}, revoked: map[*certificate]bool{},
	}
}

func (k knowledge) clone() knowledge {
	k.rules, k.facts, k.barred, k.revoked = maps.Clone(k.rules), maps.Clone(k.facts), maps.Clone(k.barred), maps.Clone(k.revoked)
	k.cas.former, k.tokenKeys.former = slices.Clone(k.cas.former), slices.Clone(k.tokenKeys.former)
	return k
}

// gives returns the names that an operator has given to a workload of an agent.
func (k knowledge) gives(agent identity.AgentID, name workload.Name) names {
	rule, exists := k.rules[name]
	facts := k.facts[agent]
	if !exists || k.barred[agent] || facts.name == "" || rule.role != "" && rule.role != facts.role {
		return ""
	}
	return names(fmt.Sprintf("/%s/%d[%s.example.org]", name, rule.edition, facts.name))
}

func (k knowledge) stillGiven(cert *certificate) bool {
	return k.gives(cert.agent, cert.name) == namesIn(cert.Certificate)
}

func (k knowledge) revoke(which func(*certificate) bool) {
	for cert := range k.revoked {
		k.revoked[cert] = k.revoked[cert] || which(cert)
	}
}

// assign revokes the certificates of each identity that the agent loses, or has other names for.
func (k knowledge) assign(agent identity.AgentID, next facts) {
	before := k.clone()
	k.facts[agent] = next
	k.revoke(func(cert *certificate) bool {
		had := before.gives(agent, cert.name)
		return cert.agent == agent && had != "" && had != k.gives(agent, cert.name)
	})
}

// mustBeListed returns the serials that a CA's CRL must have.
func (k knowledge) mustBeListed(ca keyID) (serials []pki.Serial) {
	for cert, revoked := range k.revoked {
		if revoked && keyID(cert.AuthorityKeyId) == ca && time.Now().Before(cert.NotAfter) {
			serials = append(serials, pki.SerialOf(cert.Certificate))
		}
	}
	return serials
}
