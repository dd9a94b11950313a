package agent

import (
	"cmp"
	"context"
	"fmt"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// DoctorInput is what the doctor cannot find out through a Config.
type DoctorInput struct {
	// Stored was read without the lock, and Unreadable says why it is not whole.
	Stored     ports.HostIdentity
	Unreadable error
	// Flaws are wrong modes and owners, and a full disk. Unfinished is a commit that was cut off.
	Flaws      []error
	Unfinished bool
	// ExportDir is empty if nothing is exported.
	ExportDir   string
	ExportFault error
	// Service is the status of `scout run`, and ServiceFault why one that is there did not answer.
	Service      Status
	ServiceFault error
}

// doctor shares nothing with a running Agent, so it neither waits for it nor changes its health.
type doctor struct {
	cfg     *Config
	brokers brokerDialer
	monitor *keyMonitor
	DoctorInput
	findings []message.Finding

	// id is the identity, if it passes the offline checks. Otherwise idErr says why not.
	id    *verifiedIdentity
	idErr error
	// signs is true if the key works, and is the certificate's.
	signs bool
	hub   hubProbe
}

// Diagnose makes each check in order, and goes on past a failure wherever it can. It needs no
// Config.Dir: it writes nothing. It opens the key once, so it costs at most one try at a PIN.
func Diagnose(ctx context.Context, cfg Config, input DoctorInput) message.Diagnosis {
	cfg.addresses = &addressBook{}
	cfg.addresses.load(input.Stored.Addresses)
	d := &doctor{cfg: &cfg, brokers: brokerDialer{cfg: &cfg}, monitor: newKeyMonitor(func(error) {}), DoctorInput: input}
	if d.idErr = input.Unreadable; d.idErr == nil {
		d.id, d.idErr = verifyIdentity(d.cfg, input.Stored, d.monitor)
	}
	if d.id != nil {
		if d.idErr = cfg.checkPins(d.id); d.idErr != nil {
			d.id = nil
		}
	}
	d.hub = d.probeHub(ctx)

	d.testFiles()
	d.testKey(ctx)
	d.testClock()
	d.testCertificate()
	d.testPins()
	d.testPolicy()
	d.testPorts(ctx)
	d.testExport()
	d.testService()
	diagnosis := message.Diagnosis{Findings: d.findings}
	diagnosis.OK = diagnosis.Err() == nil
	return diagnosis
}

// Why a check is skipped.
const (
	needsFiles    = "needs the files"
	needsIdentity = "needs valid files and pins"
)

func (d *doctor) pass(check message.Check, format string, args ...any) {
	d.findings = append(d.findings, message.Finding{Link: check, Outcome: message.Passed, Detail: fmt.Sprintf(format, args...)})
}

func (d *doctor) skip(check message.Check, why string) {
	d.findings = append(d.findings, message.Finding{Link: check, Outcome: message.Skipped, Detail: why})
}

func (d *doctor) warn(check message.Check, cause error) {
	d.findings = append(d.findings, message.Finding{Link: check, Outcome: message.Warned, Detail: cause.Error(), Fix: fault.HintOf(cause)})
}

func (d *doctor) fail(check message.Check, cause error) {
	d.findings = append(d.findings, message.Finding{
		Link: check, Outcome: message.Failed, Detail: cause.Error(), Kind: fault.KindOf(cause),
		Fix: cmp.Or(fault.HintOf(cause), "see Scout's log (`journalctl -u scout`) and the Hub's"),
	})
}
