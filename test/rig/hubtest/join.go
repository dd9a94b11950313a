package hubtest

import (
	"context"

	"cyphers.example/scout/adapters/oidc"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
)

// Join is the route of a join.
const Join Route = "join"

func (h *Hub) openJoining() (err error) {
	h.Joining, err = joining.Open(h.t.Context(), joining.Config{
		Store: h.Store, Verifier: &oidc.Verifier{Transport: h.Issuers, Now: h.Now}, Hubs: h.Cluster, Fleet: h.Fleet, Now: h.Now,
	})
	h.Enrollment.Joining = h.Joining
	return err
}

// AddJoinRule adds or replaces a rule.
func (h *Hub) AddJoinRule(rule join.Rule) {
	h.t.Helper()
	_, err := h.Joining.Add(h.t.Context(), setup.Operator, joining.AddRequest{Rule: rule, Replace: true})
	rig.OK(h.t, err)
}

func (c *client) Join(ctx context.Context, request message.JoinRequest) (message.EnrollReply, error) {
	return carry(ctx, c, Join, with((*enrollment.Service).Join, request), nil)
}

func (c *client) JoinChallenge(ctx context.Context, request message.JoinAttestRequest) (attest.Challenge, error) {
	return carry(ctx, c, Other, with((*enrollment.Service).JoinChallenge, request), nil)
}
