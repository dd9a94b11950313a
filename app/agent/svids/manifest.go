package svids

import (
	"cmp"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// maxEntries leaves room for disputed identities beside all that the Hub gives.
const maxEntries = 2 * workload.MaxIdentities

// apply takes the identities of a manifest. Only newer rules or assignments take one away that is
// still valid, since any other Hub is sick or restored. The caller holds mu.
func (k *Keeper) apply(manifest workload.Manifest, domain spiffeid.TrustDomain) (problem error) {
	if len(manifest.Identities) > workload.MaxIdentities {
		return fault.Protocol.Errorf("the Hub names %d identities, and the limit is %d", len(manifest.Identities), workload.MaxIdentities).
			Hint("upgrade scout on this host")
	}
	given := map[workload.Name]workload.Identity{}
	for _, id := range manifest.Identities {
		err := id.Check(domain)
		if problem = cmp.Or(problem, err); err == nil {
			given[id.Name] = id
		}
	}
	now, v := k.cfg.Now(), manifest.Versions
	var next []*entry
	for _, e := range k.entries {
		id, named := given[e.Name]
		switch e.disputed = !named || id.Digest() != e.Digest(); {
		case !e.disputed:
			e.given = highest(e.given, v)
			e.replace = e.chain != nil && (e.replace || !slices.Contains(manifest.Recorded, pki.SerialOf(e.chain[0])))
		case highest(e.given, v) != e.given || !e.outlastsDispute(named, now):
			k.cfg.Log.Info("workload identity withdrawn", "name", e.Name)
			k.edited = true
			continue
		default:
			e.failure, problem = nil, cmp.Or(problem, errDisputed(e.Name))
		}
		next = append(next, e)
		delete(given, e.Name)
	}
	for _, id := range given {
		if len(next) < maxEntries {
			next, k.edited = append(next, &entry{Identity: id, given: highest(workload.Versions{}, v)}), true
		}
	}
	slices.SortFunc(next, func(a, b *entry) int { return cmp.Compare(a.Name, b.Name) })

	k.edited = k.edited || k.seen.Rules != v.Rules || k.seen.Assignments != v.Assignments
	k.known, k.entries, k.seen.Rules, k.seen.Assignments = true, next, v.Rules, v.Assignments
	return problem
}

func highest(a, b workload.Versions) workload.Versions {
	return workload.Versions{Rules: max(a.Rules, b.Rules), Assignments: max(a.Assignments, b.Assignments)}
}

// outlastsDispute is true until the certificate expires, when the Hub's form of the identity takes over. If the Hub has
// none, the entry stays for one more life, so that the warning does, and Scout keeps asking.
func (e *entry) outlastsDispute(named bool, now time.Time) bool {
	if e.chain == nil {
		return false
	}
	return now.Before(e.chain[0].NotAfter) || !named && now.Before(e.chain[0].NotAfter.Add(e.life()))
}

func errDisputed(name workload.Name) error {
	return fault.Denied.Errorf("the Hub no longer gives this host the workload %s as it was, and has no newer rules or assignments: Scout serves it until it expires", name).
		Hint("`scout-hub workload show %s` says why; after a restore, make the lost edits again. Any edit of the rules settles it", name)
}
