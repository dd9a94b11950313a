package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"syscall"
	"time"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	defaultTimeout = 5 * time.Minute
	// doctorTimeout leaves time for a device and every port to time out.
	doctorTimeout = 90 * time.Second
)

// ErrNotRunning means that no Scout listens in the directory, and so that nothing was asked.
var ErrNotRunning = errors.New("`scout run` is not running")

// Client reaches the Scout that runs in a data directory.
type Client struct{ Dir string }

// Status returns the running Scout's status.
func (c Client) Status(ctx context.Context) (agent.Status, error) {
	answer, err := c.call(ctx, request{Verb: status, Timeout: requestTimeout})
	return answer.Status, err
}

// Rotate has it rotate, and returns its status afterwards.
func (c Client) Rotate(ctx context.Context, store ports.KeyStore) (agent.Status, error) {
	answer, err := c.call(ctx, request{Verb: rotate, KeyStore: store})
	return answer.Status, err
}

// RotateAs is Rotate with a name, location or labels. Applied is false if the running Scout is too old to take
// them, and has rotated without.
func (c Client) RotateAs(ctx context.Context, store ports.KeyStore, profile identity.Profile) (_ agent.Status, applied bool, _ error) {
	answer, err := c.call(ctx, request{Verb: rotate, KeyStore: store, Profile: profile})
	return answer.Status, answer.ReadsProfile, err
}

// CheckAdmission fails if the Hub refuses the running Scout. One that is too old to ask is judged by its warnings.
func (c Client) CheckAdmission(ctx context.Context) error {
	answer, err := c.call(ctx, request{Verb: admission, Timeout: requestTimeout})
	if fault.KindOf(err) != fault.Usage {
		return err
	}
	for _, warning := range answer.Status.Warnings {
		if warning.Code == agent.HubUnavailable && warning.Kind == fault.Denied {
			return warning.Err()
		}
	}
	return nil
}

// Report has it send a report, and keep trying for a time.
func (c Client) Report(ctx context.Context, kind identity.ReportKind, body []byte, timeout time.Duration) error {
	_, err := c.call(ctx, request{Verb: report, Kind: kind, Body: body, Timeout: timeout})
	return err
}

// Doctor has it run the doctor, since only it has the service's user, sandbox and proxy.
func (c Client) Doctor(ctx context.Context, hub Hub) (message.Diagnosis, error) {
	if _, err := c.Status(ctx); err != nil { // its short timeout finds a hung Scout sooner
		return message.Diagnosis{}, err
	}
	answer, err := c.call(ctx, request{Verb: doctor, Hub: hub, Timeout: doctorTimeout})
	return answer.Diagnosis, err
}

func (c Client) call(ctx context.Context, asked request) (reply, error) {
	conn, err := atSocket(c.Dir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return reply{}, ErrNotRunning
	}
	if err != nil {
		return reply{}, durable.Explain("connect to", filepath.Join(c.Dir, socketName), err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// Later than the Scout's own timeout, so that its reason for giving up arrives.
	_ = conn.SetDeadline(time.Now().Add(cmp.Or(asked.Timeout, defaultTimeout) + requestTimeout))

	var answer reply
	if err = json.NewEncoder(conn).Encode(asked); err == nil {
		err = json.NewDecoder(io.LimitReader(whileAlive{conn}, maxMessage)).Decode(&answer)
	}
	if err != nil {
		return reply{}, fault.Unreachable.Errorf("the running Scout did not answer: %w", err).
			Hint("see its log (`journalctl -u scout`), and try again")
	}
	if answer.Error != "" {
		err = message.Warning{Message: answer.Error, Kind: answer.Kind, Hint: answer.Hint}.Err()
	}
	return answer, err
}
