package issuance

import (
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
)

func TestAnAgentsLimitsAreForgottenOnlyOnceTheyAreFull(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var all limits
		var agent identity.AgentID
		own := all.of(agent)
		owe(own.heals, 1+workload.MaxIdentities)
		owe(own.tokens, tokenBurst)
		for start := time.Now(); len(all.byAgent) > 0; all.forgetIdle() {
			if time.Since(start) > time.Hour {
				t.Fatal("an idle agent's limits are kept")
			}
			time.Sleep(time.Second)
		}
		if own.heals.Tokens() < 1 || own.tokens.Tokens() < tokenBurst {
			t.Errorf("forgotten with room for %.0f requests and %.0f tokens", own.heals.Tokens(), own.tokens.Tokens())
		}
	})
}
