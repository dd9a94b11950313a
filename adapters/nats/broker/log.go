package broker

import (
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

var (
	aboutClient = regexp.MustCompile(`^(\S+) - cid:\d+`)
	// The server quotes what a client sent, which may hold a password. So of a line about a
	// client only these words are logged. Refused logins are logged where the reason is known.
	clientTrouble = regexp.MustCompile(`TLS handshake error|(Publish|Subscription) Violation|Slow Consumer|maximum [a-z]+ (line )?exceeded`)
)

// logger passes the server's log to slog. Clients have a limit of their own, so that they
// can neither flood the log nor crowd out what the server says of itself.
type logger struct {
	clients, others *rate.Limiter
	// fatal gets the reason why the server could not start.
	fatal chan string
}

func newLogger() *logger {
	return &logger{clients: newLogLimit(), others: newLogLimit(), fatal: make(chan string, 1)}
}

func newLogLimit() *rate.Limiter { return rate.NewLimiter(rate.Every(10*time.Second), 20) }

func (l *logger) Warnf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	switch client := aboutClient.FindStringSubmatch(line); {
	case strings.Contains(line, "cid:"):
		if trouble := clientTrouble.FindString(line); client != nil && trouble != "" && l.clients.Allow() {
			slog.Warn("trouble with a NATS client", "from", client[1], "what", trouble)
		}
	case strings.Contains(line, "solicited routes will not be verified"): // they are, by their key
	case l.others.Allow():
		slog.Warn("NATS", "says", line)
	}
}

func (l *logger) Errorf(format string, args ...any) { l.Warnf(format, args...) }

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
	}
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}
