package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/policy"
)

// The routes for logging in and out.
var (
	ShowLoginInfo   = Call[None, LoginInfo](get("/v1/login", auth.Anyone))
	StartSession    = Call[None, auth.StartedSession](post("/v1/sessions", auth.ManageOwnLogin))
	StartSSOSession = Call[auth.SSORequest, auth.StartedSession](post("/v1/sessions/sso", auth.Anyone))
	EndSession      = Call[None, None](post("/v1/sessions/end", auth.ManageOwnLogin))
	SetOwnPassword  = Call[auth.OwnPassword, account.User](post("/v1/password", auth.ManageOwnLogin))
	// ShowCaller is WhoAmI with all of its reply.
	ShowCaller = Call[None, auth.Caller](WhoAmI)
)

// LoginInfo is what a client needs before it logs in. None of it is secret.
type LoginInfo struct {
	policy.Pins
	Successions []policy.Succession `json:"successions"`
	// SSO is nil while single sign-on is off.
	SSO *access.Provider `json:"sso,omitempty"`
}

// The routes for the settings of single sign-on.
var (
	ShowSSO   = Call[None, access.SSO](get("/v1/sso", auth.Administer))
	SetSSO    = Call[access.SSO, access.SSO](post("/v1/sso", auth.Administer))
	RemoveSSO = Call[None, None](post("/v1/sso/remove", auth.Administer))
)
