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

func (s *session) report(ctx context.Context, kind identity.ReportKind, body []byte, running func() bool) error {
	if err := CheckReport(kind, body); err != nil {
		return err
	}
	if s.keeper.current.get() == nil {
		return errNotEnrolled
	}
	var last error
	for ctx.Err() == nil {
		conn, changed := s.conn.watch()
		own := !running()
		if own {
			if conn, _, last = s.connect(ctx, &reconnectStorm{}); last != nil {
				return last
			}
		} else if conn == nil {
			sleep(ctx, pollInterval, changed)
			last = s.failure.get()
			continue
		}
		call, cancel := context.WithTimeout(ctx, answerTimeout)
		ack, err := conn.Report(call, kind, body)
		if cancel(); own {
			conn.Close()
		}
		switch last = err; {
		case err != nil:
			sleep(ctx, time.Second, nil)
		case ack.Stored:
			return nil
		default:
			return fault.Usage.Errorf("the Hub refused the report: %s", ack.Error).Hint("%s", ack.Hint)
		}
	}
	last = cmp.Or(last, interrupted(ctx))
	return fault.KindOf(last).Errorf("the Hub has not confirmed the report: %w", last)
}
