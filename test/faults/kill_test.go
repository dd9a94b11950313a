package faults

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/ports"
)

var kills = flag.Int("kills", 0, "rounds of the kill campaign in all (default: 10,000 with -full)")

const (
	// roundsPerSeed is the sum of the scenarios' shares.
	roundsPerSeed = 1000
	// seedStep keeps the seeds of `-seed 2` apart from those of `-seed 1`.
	seedStep = 1000
	// campaignsAtOnce is above the number of cores, since a campaign often waits for a disk, a backoff or a renewal.
	campaignsAtOnce = 4
)

// quota is the least number of rounds of each kind.
type quota map[roundKind]int

// scenario is what one campaign does, on one key store.
type scenario struct {
	name  string
	store ports.KeyKind
	// prepare sets the Hub up. The step that it returns takes one host through the operation.
	prepare func(*campaign) (step func())
	// share is its part of a seed's rounds, and short its part of the short form.
	share, short quota
}

// The slowest come first, so that none is left to run alone at the end.
// The short form has each kind of round and each key store, but not each pair of them.
var scenarios = []scenario{
	{"renew", ports.FileKey, renewals, quota{renewal: 100}, quota{renewal: 1}},
	{"renew", ports.TPMKey, renewals, quota{renewal: 50}, nil},
	{"renew", ports.PKCS11Key, renewals, quota{renewal: 50}, nil},
	{"return", ports.TPMKey, returns, quota{chipReturn: 75}, quota{chipReturn: 1}},
	{"return", ports.SealedKey, returns, quota{chipReturn: 75}, nil},
	{"chip", ports.TPMKey, chipJoins, quota{chipJoin: 75}, nil},
	{"chip", ports.SealedKey, chipJoins, quota{chipJoin: 75}, quota{chipJoin: 1}},
	{"token", ports.PKCS11Key, enrollments, quota{enrollment: 40, rotation: 60}, quota{enrollment: 1, rotation: 1}},
	{"token", ports.SealedKey, enrollments, quota{enrollment: 40, rotation: 60}, nil},
	{"token", ports.TPMKey, enrollments, quota{enrollment: 40, rotation: 60}, nil},
	{"token", ports.FileKey, enrollments, quota{enrollment: 40, rotation: 60}, nil},
	{"oidc", ports.FileKey, oidcJoins, quota{oidcJoin: 100}, quota{oidcJoin: 1}},
}

// quotaIn rounds up, so that the campaigns of a seed reach its rounds together.
func (s scenario) quotaIn(rounds int) quota {
	if rounds == 0 {
		return s.short
	}
	scaled := quota{}
	for kind, share := range s.share {
		scaled[kind] = (share*rounds + roundsPerSeed - 1) / roundsPerSeed
	}
	return scaled
}

func TestKillsAtRandomMomentsStrandNoHostOrServiceAndLoseNoCertificate(t *testing.T) {
	t.Parallel()
	rounds, began := cmp.Or(*kills, size(0, 10_000)), time.Now()
	seeds := max(1, (rounds+roundsPerSeed-1)/roundsPerSeed)
	var (
		mu      sync.Mutex
		total   tally
		running errgroup.Group
	)
	running.SetLimit(campaignsAtOnce)
	for n := range seeds {
		seed := *seed + uint64(n)*seedStep
		for stream, s := range scenarios {
			wanted := s.quotaIn(min(rounds-n*roundsPerSeed, roundsPerSeed))
			if wanted == nil || t.Failed() {
				continue
			}
			running.Go(func() error {
				t.Run(fmt.Sprintf("%s-%s/seed-%d", s.name, s.store, seed), func(t *testing.T) {
					c := newCampaign(t, rand.New(rand.NewPCG(seed, uint64(stream))), s.store, wanted)
					defer func() { // a failure shows how far it got
						t.Log(c.tally)
						mu.Lock()
						defer mu.Unlock()
						total.add(c.tally)
					}()
					c.run(s.prepare(c))
				})
				return nil
			})
		}
	}
	_ = running.Wait() // failures go to t
	t.Logf("in all, over %d seeds and %s, with %d campaigns at once: %s", seeds, time.Since(began).Round(time.Second), campaignsAtOnce, total)
}
