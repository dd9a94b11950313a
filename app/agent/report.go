package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"time"
	"unicode/utf8"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// CheckReport refuses what the Hub would.
func CheckReport(kind identity.ReportKind, body []byte) error {
	if _, err := identity.ParseReportKind(string(kind)); err != nil {
		return err
	}
	if len(body) > message.MaxSize {
		return fault.Usage.Errorf("the report is larger than %d bytes", message.MaxSize).Code(fault.TooLarge).Hint("split it into several kinds")
	}
	if !utf8.Valid(body) {
		return fault.Usage.Errorf("the report is not UTF-8").Hint("convert it with iconv")
	}
	if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
		return fault.Usage.Errorf("the report is not JSON: %w", err).Hint(`give one JSON value, such as {"free_gb": 12}`)
	}
	return nil
}

// Report sends a report until the Hub has stored or refused it, or ctx ends. While Run is up
// it waits out a lost connection; otherwise it connects by itself, and fails if it cannot.
func (a *Agent) Report(ctx context.Context, kind identity.ReportKind, body []byte) error {
	if err := CheckReport(kind, body); err != nil {
		return err
	}
	if a.held.Load() == nil {
		return notEnrolledYet()
	}
	var last error
	for ctx.Err() == nil {
		link, done, err := a.borrowLink(ctx)
		if err != nil {
			return err
		}
		call, cancel := context.WithTimeout(ctx, answerLimit)
		ack, err := link.Report(call, kind, body)
		cancel()
		done()
		switch last = err; {
		case err != nil:
			sleep(ctx, time.Second, nil)
		case ack.Stored:
			return nil
		default:
			return fault.Usage.Errorf("the Hub refused the report: %s", ack.Error).Hint("%s", ack.Hint)
		}
	}
	return unconfirmed(cmp.Or(last, interrupted(ctx)))
}

func (a *Agent) borrowLink(ctx context.Context) (link ports.BrokerLink, done func(), err error) {
	if !a.running.Load() {
		if link, err = a.Connect(ctx); err != nil {
			return nil, nil, err
		}
		return link, link.Close, nil
	}
	for {
		s, changed := a.uplink.get()
		if s != nil {
			return s, func() {}, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, unconfirmed(cmp.Or(a.health.cause(NotConnected), interrupted(ctx)))
		}
	}
}

func unconfirmed(cause error) error {
	return fault.KindOf(cause).Errorf("the Hub has not confirmed the report: %w", cause)
}
