package faults

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
)

// roundKind is the operation that a round disturbs.
type roundKind int

const (
	enrollment roundKind = iota
	rotation
	oidcJoin
	chipJoin
	renewal
	chipReturn
	roundKinds
)

func (k roundKind) String() string {
	return [roundKinds]string{"enrollment", "rotation", "join by OIDC", "join by chip", "workload renewal", "return by chip"}[k]
}

// kindTally counts the rounds of one kind by where the kill landed.
type kindTally struct {
	// early is before Scout had dialed the Hub. late is after it had stored the result, with work still to do.
	early, middle, late int
	// missed are tries whose operation was over first. They are not rounds.
	missed               int
	scoutKills, hubKills int
	// spent includes the checks, and all else that a step does between its rounds.
	spent time.Duration
}

func (k kindTally) rounds() int { return k.early + k.middle + k.late }

// tally is what one or more campaigns did.
type tally struct {
	kinds                                         [roundKinds]kindTally
	hosts, hostCertificates, workloadCertificates int
	// outages are the times that a host's services had to have their identities with no Hub.
	outages int
	// expired are the checks that came too late to show anything, as on a machine that stalls.
	expired int
}

func (t *tally) add(other tally) {
	for kind, o := range other.kinds {
		k := &t.kinds[kind]
		k.early += o.early
		k.middle += o.middle
		k.late += o.late
		k.missed += o.missed
		k.scoutKills += o.scoutKills
		k.hubKills += o.hubKills
		k.spent += o.spent
	}
	t.hosts += other.hosts
	t.hostCertificates += other.hostCertificates
	t.workloadCertificates += other.workloadCertificates
	t.outages += other.outages
	t.expired += other.expired
}

func (t tally) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "kind\trounds\tbefore the first dial\tin the middle\tafter storing\tScout killed\tHub killed\ttries too late\trounds a minute in one campaign")
	rounds, middle := 0, 0
	for kind, k := range t.kinds {
		if k.rounds() > 0 {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%.0f\n", roundKind(kind), k.rounds(), k.early, k.middle, k.late,
				k.scoutKills, k.hubKills, k.missed, float64(k.rounds())/k.spent.Minutes())
		}
		rounds, middle = rounds+k.rounds(), middle+k.middle
	}
	table.Flush()
	return fmt.Sprintf("%d rounds, %d in the middle; %d hosts; %d host and %d workload certificates on record; %d outages served through; %d checks after an expiry\n%s",
		rounds, middle, t.hosts, t.hostCertificates, t.workloadCertificates, t.outages, t.expired, &text)
}
