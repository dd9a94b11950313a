package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/domain/lineage"
)

// The routes for join rules, their chips, and barred instances.
var (
	ListJoinRules  = Call[None, []joining.Summary](get("/v1/join", auth.Administer))
	ShowJoinRule   = Call[JoinRuleName, joining.Details](get("/v1/join/show", auth.Administer))
	AddJoinRule    = Call[joining.AddRequest, joining.Summary](post("/v1/join", auth.Administer))
	RemoveJoinRule = Call[JoinRuleName, joining.Summary](post("/v1/join/remove", auth.Administer))
	AllowChips     = Call[joining.ChipsRequest, joining.ChipsOutcome](post("/v1/join/allow", auth.Administer))
	DisallowChips  = Call[joining.ChipsRequest, joining.ChipsOutcome](post("/v1/join/disallow", auth.Administer))
	ListBars       = Call[None, []joining.Bar](get("/v1/join/bars", auth.Administer))
	Unbar          = Call[BarredInstance, joining.Bar](post("/v1/join/unbar", auth.Administer))
)

// JoinRuleName picks a join rule.
type JoinRuleName struct {
	Name lineage.JoinRule `json:"name"`
}

// BarredInstance picks an instance by its hash, or by its revoked agent's id or name.
type BarredInstance struct {
	Instance string `json:"instance"`
}
