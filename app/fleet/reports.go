package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"unicode/utf8"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	// maxDepth keeps a host's JSON parsable after it is wrapped in a reply and indented.
	maxDepth = 100
	// maxBacklog is how many units of reports may wait for the database.
	maxBacklog = 32 << 20 / unitSize
	maxWriters = 16
)

var errRevoked = errors.New("the agent was revoked")

// Report stores a report and then acknowledges it. After a transient failure it does not reply, and
// the host sends the report again. It does not block.
func (s *Service) Report(ctx context.Context, agent identity.AgentID, kind string, body []byte, acknowledge func(message.ReportAck)) {
	from, cost := s.senders.get(agent), int64(units(len(body)))
	if !from.withinLimit(len(body)) || !from.backlog.TryAcquire(cost) {
		return
	}
	if !s.reportBacklog.TryAcquire(cost) {
		from.backlog.Release(cost)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	earlier, done := from.queueReport()
	go func() { // awaitReports waits for it
		defer s.reportBacklog.Release(cost)
		defer from.backlog.Release(cost)
		defer cancel()
		defer close(done)
		// A host's reports are stored in order, so the latest wins and no host occupies two writers.
		if earlier != nil {
			<-earlier
		}
		switch err := s.storeReport(ctx, agent, kind, body); {
		case err == nil:
			acknowledge(message.ReportAck{Stored: true})
		case fault.CodeOf(err) == fault.Malformed, fault.CodeOf(err) == fault.TooLarge:
			acknowledge(message.ReportAck{Error: err.Error(), Hint: fault.HintOf(err)})
		default:
			slog.Debug("cannot store a report yet", "agent", agent, "error", err)
		}
	}()
}

// awaitReports waits for the reports in progress. It keeps the whole backlog, so no later report starts.
func (s *Service) awaitReports() {
	_ = s.reportBacklog.Acquire(context.Background(), maxBacklog) // fails only if its context ends
}

func (s *sender) queueReport() (earlier <-chan struct{}, done chan<- struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, s.stored = s.stored, make(chan struct{})
	return earlier, s.stored
}

func (s *Service) storeReport(ctx context.Context, agent identity.AgentID, kindText string, body []byte) error {
	if err := s.reportWriters.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.reportWriters.Release(1)
	if revoked, err := s.revokedAmong(ctx, agent); err != nil || len(revoked) > 0 {
		return cmp.Or(err, errRevoked)
	}
	kind, err := identity.ParseReportKind(kindText)
	if err != nil {
		return err
	}
	if err := checkJSON("the report", body); err != nil {
		return err
	}
	return s.Store.PutReport(ctx, agent, ports.Report{Kind: kind, At: s.Now(), Body: body})
}

func checkJSON(what string, body []byte) error {
	if len(body) > message.MaxSize {
		return fault.Usage.Errorf("%s has %d bytes, and the limit is %d", what, len(body), message.MaxSize).
			Code(fault.TooLarge).Hint("send less, or split it into kinds")
	}
	if !utf8.Valid(body) || !json.Valid(body) {
		return fault.Usage.Errorf("%s is not JSON", what).Code(fault.Malformed).Hint("send one JSON value, in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber() // a number too large for a float would otherwise end the loop
	for depth := 0; depth <= maxDepth; {
		switch token, _ := decoder.Token(); token {
		case json.Delim('['), json.Delim('{'):
			depth++
		case json.Delim(']'), json.Delim('}'):
			depth--
		}
		if depth == 0 {
			return nil
		}
	}
	return fault.Usage.Errorf("%s is nested more than %d deep", what, maxDepth).Code(fault.TooLarge).Hint("flatten it")
}
