package message

import (
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Link names one of the things that the doctor tests.
type Link string

// The links, in the order in which they are tested.
const (
	FilesLink       Link = "files"
	KeyStoreLink    Link = "key_store"
	ClockLink       Link = "clock"
	CertificateLink Link = "certificate"
	PinsLink        Link = "pins"
	PolicyLink      Link = "policy"
	EnrollPortLink  Link = "enroll_port"
	AdmissionLink   Link = "admission"
	NATSPortLink    Link = "nats_port"
	PKIPortLink     Link = "pki_port"
	ExportLink      Link = "export"
	ServiceLink     Link = "service"
)

// Title is the link's name for people.
func (l Link) Title() string {
	return strings.NewReplacer("_", " ", "nats", "NATS", "pki", "PKI").Replace(string(l))
}

// Outcome is how a test went.
type Outcome string

// The outcomes. A link is skipped when an earlier failure leaves no way to test it.
const (
	Passed  Outcome = "ok"
	Warned  Outcome = "warning"
	Failed  Outcome = "failed"
	Skipped Outcome = "skipped"
)

// Finding is one thing that the doctor saw. A link has one or more.
type Finding struct {
	Link    Link    `json:"check"`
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
