//go:build compat

package compat

import (
	"testing"

	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// The first release passed over the first slot's certificate for its header, which today's build can read.
func TestAChipKeepsTheHashThatItEnrolledWith(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		maker, chip := swtpm.NewMaker(t), swtpm.StartBlank(t)
		chip.WriteNV("0x1c00002", swtpm.WithHeader(maker.Issue(swtpm.EKProfile(), chip.EK("rsa")).Raw))
		chip.WriteNV("0x1c0000a", maker.Issue(swtpm.EKProfile(), chip.EK("ecc")).Raw)
		hash := func(scout *programs.Scout) string {
			return programs.JSON[struct {
				Hash string `json:"ek_hash"`
			}](scout.Do("tpm-info", "--json", "--key-store", string(chip.Store()))).Hash
		}
		older, newer := release.newScout(t), today(t).newScout(t)
		if before, now := hash(older), hash(newer); before == "" || before != now {
			t.Fatalf("the hash was %q, and is %q", before, now)
		}
		hub := release.newHub(t).Init().Serve("--tpm-roots", maker.RootsFile)
		older.Enroll(hub.Invite("--ek-hash", hash(older)), "--key-store", string(chip.Store("pcrs=7"))).OK()
		newer.Dir = older.Dir
		newer.Do("rotate").OK()
	})
}
