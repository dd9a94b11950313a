package wire

import (
	"time"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/settings"
)

// The routes for users, settings and the audit log.
var (
	ListUsers   = Call[None, []account.User](get("/v1/users", auth.Administer))
	AddUser     = Call[auth.NewUser, account.User](post("/v1/users", auth.Administer))
	SetPassword = Call[NewPassword, account.User](post("/v1/users/password", auth.Administer))
	RemoveUser  = Call[UserName, account.User](post("/v1/users/remove", auth.Administer))
	SetUser     = Call[auth.UserChange, auth.UserDetails](post("/v1/users/set", auth.Administer))
	// ListUserDetails is ListUsers with all of its reply.
	ListUserDetails = Call[None, []auth.UserDetails](ListUsers)

	ShowSettings   = Call[None, settings.Settings](get("/v1/settings", auth.ReadFleet))
	ChangeSettings = Call[upkeep.Changes, settings.Settings](post("/v1/settings", auth.Administer))

	ListEvents = Stream[EventFilter, audit.Event](get("/v1/audit", auth.ReadFleet))
	// FollowEvents goes on until either side stops.
	FollowEvents = Stream[EventFilter, audit.Event](get("/v1/audit/follow", auth.ReadFleet))
)

// FollowKeepAlive is the time between the empty lines that tell a follower that the Hub still reads the log.
const FollowKeepAlive = 5 * time.Second

// UserName picks a stored user.
type UserName struct {
	Name string `json:"name"`
}

// NewPassword replaces a stored user's password.
type NewPassword struct {
	Name     string `json:"name"`
	Password string `json:"password"`
}

// EventFilter is audit.Filter, with the agent given by id or name.
type EventFilter struct {
	Agent  string       `json:"agent"`
	Actor  audit.Actor  `json:"actor"`
	Action audit.Action `json:"action"`
	Since  time.Time    `json:"since"`
	Until  time.Time    `json:"until"`
	Limit  int          `json:"limit"`
	// With either of these, events come in the order of their ids, and not of their times.
	After  *audit.ID `json:"after"`
	Before audit.ID  `json:"before"`
}

// The routes for backups. Taking one is a POST since it is audited, and hands out keys.
var (
	TakeBackup = Download[None](post("/v1/backup", auth.Administer))
	// BackupStored says that the backup is checked and on disk.
	BackupStored = Call[BackupKeys, None](post("/v1/backup/stored", auth.Administer))
)

// BackupKeys are the keys that a backup holds.
type BackupKeys struct {
	Keys []pki.Fingerprint `json:"keys"`
}
