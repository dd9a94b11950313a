// Package wire names the NATS subjects, for the broker and the client alike. Their
// payloads are the JSON of package message, except that PolicyUpdates carries the bare
// compact JWS and a report carries the host's own JSON.
package wire

import (
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
)

// PolicyUpdates carries each new policy to every Scout.
const PolicyUpdates = "fleet.policy"

// Subjects are one agent's subjects.
type Subjects identity.AgentID

// AnyAgent gives the subjects of all agents, as wildcards.
const AnyAgent Subjects = "*"

func (s Subjects) under(rest string) string { return "scout." + string(s) + "." + rest }

// Heartbeat is where the agent sends heartbeats.
func (s Subjects) Heartbeat() string { return s.under("heartbeat") }

// Report is where the agent sends reports of a kind.
func (s Subjects) Report(kind identity.ReportKind) string { return s.under("report." + string(kind)) }

// Command is where the Hub sends the agent commands.
func (s Subjects) Command() string { return s.under("command") }

// Result is where the agent answers a command.
func (s Subjects) Result(id message.CommandID) string { return s.under("result." + string(id)) }

// Inbox is the prefix of the only subjects on which the Hub replies to the agent.
func (s Subjects) Inbox() string { return s.under("inbox") }

// Workloads is where the Hub tells the agent of newer workload.Versions.
func (s Subjects) Workloads() string { return s.Inbox() + ".workloads" }
