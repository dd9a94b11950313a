package message

import (
	"cmp"
	"encoding/json"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
)

// MaxSize is the most bytes that a report or a command's result may have.
const MaxSize = 256 << 10

// WarningCode names a kind of warning. Programs branch on it, so a code never changes.
type WarningCode string

// WorkloadRenewalOverdue is the warning of a host that should have renewed a workload's certificate by now.
const WorkloadRenewalOverdue WarningCode = "workload_renewal_overdue"

// Warning is something wrong that has not stopped the program.
type Warning struct {
	Code    WarningCode `json:"code"`
	Message string      `json:"message"`
	Hint    string      `json:"hint,omitempty"`
	// Kind is set if the warning comes from an error.
	Kind fault.Kind `json:"exit_code,omitempty"`
}

// WarningOf makes a warning of an error.
func WarningOf(code WarningCode, cause error) Warning {
	return Warning{Code: code, Message: cause.Error(), Hint: fault.HintOf(cause), Kind: fault.KindOf(cause)}
}

// Err is the error that the warning was made of.
func (w Warning) Err() error {
	return cmp.Or(w.Kind, fault.Internal).Errorf("%s", w.Message).Hint("%s", w.Hint)
}

// WarningGauges has a 1 for each code among the warnings.
func WarningGauges(warnings []Warning) map[WarningCode]int {
	gauges := map[WarningCode]int{}
	for _, warning := range warnings {
		gauges[warning.Code] = 1
	}
	return gauges
}

// ProcessID is random for each run of Scout. Two that alternate reveal a clone.
type ProcessID string

// Heartbeat says that a Scout is alive, and how it is.
type Heartbeat struct {
	Process ProcessID `json:"process_id"`
	Version string    `json:"version"`
	// KeyStore is the kind of store. The Hub cannot verify it.
	KeyStore      string    `json:"key_store"`
	PolicyVersion int64     `json:"policy_version"`
	Warnings      []Warning `json:"warnings"`
	// PCRs is the selection that the key is bound to.
	PCRs attest.PCRs `json:"pcrs,omitzero"`
	// AddressesDigest names the address list that the Scout last got. The Hub does not store it.
	AddressesDigest string `json:"addresses_digest,omitempty"`
	// ReceiptVersion is that of the Scout's receipt of its assignments, or 0. An older Scout leaves it out.
	ReceiptVersion *int64 `json:"receipt_version,omitempty"`
	// HostTrust is set by a host that exports the issuing CAs' bundle and CRLs.
	HostTrust *hosttrust.Versions `json:"host_trust,omitempty"`
	// Brief asks for a reply without a large policy, so that the Hub's version arrives on any link.
	Brief bool `json:"brief,omitempty"`
	// Workloads are the versions that the host holds, and WorkloadCount is how many identities it has.
	Workloads     workload.Versions `json:"workloads,omitzero"`
	WorkloadCount int               `json:"workload_count,omitempty"`
}

// HeartbeatReply lets a Scout catch up on what it missed.
type HeartbeatReply struct {
	Interval span.Span `json:"interval"`
	// Policy is set if the heartbeat named another version than the Hub's.
	Policy policy.Signed `json:"policy,omitempty"`
	// Addresses is set if the heartbeat named another address list than the Hub's.
	Addresses policy.SignedAddresses `json:"addresses,omitempty"`
	// PolicyVersion is set in place of a newer Policy that is too large for a brief reply.
	PolicyVersion int64 `json:"policy_version,omitempty"`
	// Workloads are the versions that the Hub has. A Scout whose own are lower fetches.
	Workloads workload.Versions `json:"workloads,omitzero"`
}

// CommandName is one of the few things that the Hub can ask of a host.
type CommandName string

// The commands. The Hub cannot make a host run anything else.
const (
	Ping   CommandName = "ping"
	Status CommandName = "status"
	Rotate CommandName = "rotate"
	Doctor CommandName = "doctor"
)

// ParseCommandName refuses all but the known commands.
func ParseCommandName(text string) (CommandName, error) {
	switch name := CommandName(text); name {
	case Ping, Status, Rotate, Doctor:
		return name, nil
	}
	return "", fault.Usage.Errorf("%.80q is not a command", text).Code(fault.Malformed).Hint("use ping, status, rotate or doctor")
}

// CommandID is random, and the same in every repeat of a command. It is a subject token.
type CommandID string

// Command is sent until its result comes or its deadline passes.
type Command struct {
	ID       CommandID   `json:"id"`
	Name     CommandName `json:"name"`
	Deadline time.Time   `json:"deadline"`
	// Remaining is the time to the deadline at sending. Scout goes by it, since its clock may be off.
	Remaining span.Span `json:"remaining"`
}

// Result is the outcome of a command. It failed if Error is set.
type Result struct {
	Output json.RawMessage `json:"output,omitempty"`
	Error  string          `json:"error,omitempty"`
	Hint   string          `json:"hint,omitempty"`
}

// ReportAck answers a report: stored, or refused for good. A Hub that cannot store it yet sends none.
type ReportAck struct {
	Stored bool   `json:"stored"`
	Error  string `json:"error,omitempty"`
	Hint   string `json:"hint,omitempty"`
}
