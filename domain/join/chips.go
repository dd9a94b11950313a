package join

import (
	"cmp"
	"maps"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
)

// ListedChip is a TPM that an operator vouches for. Its name and labels go over the rule's.
type ListedChip struct {
	Chip   attest.Chip     `json:"ek_hash"`
	Name   string          `json:"name,omitempty"`
	Labels identity.Labels `json:"labels,omitempty"`
}

// CheckChip refuses an entry with which no host could join.
func (r Rule) CheckChip(listed ListedChip) error {
	if listed.Chip.IsZero() {
		return malformed("a chip has no ek_hash").Hint("`scout tpm-info` prints it on the host")
	}
	return checkBinding(r.bindingOf(listed))
}

func (r Rule) bindingOf(listed ListedChip) lineage.Binding {
	labels := identity.Labels{}
	maps.Copy(labels, r.Assigns.Labels)
	maps.Copy(labels, listed.Labels)
	return lineage.Binding{Name: cmp.Or(listed.Name, r.Assigns.Name), Segment: r.Assigns.Segment, Labels: labels}
}

// GrantByChip decides on a TPM that has proved that it holds the key, or that it seals it. Listed is the rule's
// entry for it, or zero.
func (r Rule) GrantByChip(listed ListedChip, sealed bool) (none lineage.JoinGrant, _ error) {
	switch {
	case !r.TPM:
		return none, lineage.JoinRefusal("the rule takes an OIDC token, and the host showed a TPM")
	case listed.Chip.IsZero():
		return none, lineage.JoinRefusal("the TPM is not listed")
	case sealed && !r.AllowSealed:
		return none, lineage.JoinRefusal("the TPM %s only seals the key, and the rule lacks --allow-sealed", listed.Chip)
	}
	return lineage.JoinGrant{
		Joined:  lineage.Joined{Rule: r.Name, Instance: lineage.Instance(listed.Chip.Hex())},
		Binding: r.bindingOf(listed), Description: "the TPM " + listed.Chip.String(), Chip: listed.Chip, Sealed: sealed,
	}, nil
}
