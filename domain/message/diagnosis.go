package message

import (
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Check names one of the things that the doctor tests.
type Check string

// The checks, in order.
const (
	FilesCheck       Check = "files"
	KeyStoreCheck    Check = "key_store"
	ClockCheck       Check = "clock"
	CertificateCheck Check = "certificate"
	PinsCheck        Check = "pins"
	PolicyCheck      Check = "policy"
	EnrollPortCheck  Check = "enroll_port"
	AdmissionCheck   Check = "admission"
	NATSPortCheck    Check = "nats_port"
	PKIPortCheck     Check = "pki_port"
	ExportCheck      Check = "export"
	ServiceCheck     Check = "service"
)

// Title is the check's name for people.
func (c Check) Title() string {
	return strings.NewReplacer("_", " ", "nats", "NATS", "pki", "PKI").Replace(string(c))
}

// Outcome is how a check went.
type Outcome string

// The outcomes. A check is skipped when an earlier failure prevents it.
const (
	Passed  Outcome = "ok"
	Warned  Outcome = "warning"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Finding is one thing that the doctor saw. A check has one or more.
type Finding struct {
	Link    Check   `json:"check"`
	Outcome Outcome `json:"result"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
	// Kind is set for a failure.
	Kind fault.Kind `json:"exit_code,omitempty"`
}

// Diagnosis is the output of the doctor command.
type Diagnosis struct {
	// OK means that nothing failed.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"checks"`
}

// Err is the first failure in one line, or nil.
func (d Diagnosis) Err() error {
	for _, f := range d.Findings {
		if f.Outcome == Failed {
			cause, _, _ := strings.Cut(f.Detail, "\n")
			return f.Kind.Errorf("%s: %s", f.Link.Title(), cause).Hint("%s", f.Fix)
		}
	}
	return nil
}
