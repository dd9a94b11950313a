//go:build compat

package compat

import (
	"testing"

	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// The first release passes over the first slot's padding, and does not read the P-256 certificate of the high range.
func TestAChipKeepsTheHashThatItEnrolledWith(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		maker, chip := swtpm.NewMaker(t), swtpm.StartBlank(t)
		chip.WriteNV("0x1c00002", make([]byte, 64))
		chip.WriteNV("0x1c00014", maker.Issue(swtpm.EKProfile(), chip.HighRangeEK("ecc256")).Raw)
		chip.WriteNV("0x1c00016", maker.Issue(swtpm.EKProfile(), chip.EK("ecc384")).Raw)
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
