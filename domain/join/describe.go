package join

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cyphers.example/scout/domain/lineage"
)

// String says all that a rule admits and gives, on one line.
func (r Rule) String() string {
	parts := []string{"listed TPMs"}
	add := func(wanted bool, part string) {
		if wanted {
			parts = append(parts, part)
		}
	}
	if o := r.OIDC; o != nil {
		parts[0] = "tokens of " + string(o.Issuer)
		add(o.JWKS != "", "with the keys "+hash(o.JWKS)[:12])
		for _, claim := range slices.Sorted(maps.Keys(o.Claims)) {
			parts = append(parts, fmt.Sprintf("claim %q", string(claim)+"="+o.Claims[claim]))
		}
		parts = append(parts, fmt.Sprintf("instance claim %q", o.InstanceClaim))
		add(o.RejoinAfter != 0, "rejoin after "+o.RejoinAfter.String())
	}
	add(r.AllowSealed, "allowing a sealed key")
	add(!r.Assigns.IsEmpty(), "assigns "+lineage.Edit{Binding: r.Assigns}.String())
	add(r.ForgetAfter != 0, "forget after "+r.ForgetAfter.String())
	return strings.Join(parts, ", ")
}
