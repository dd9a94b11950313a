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
	// The server quotes what a client sent, which may hold a password, so only these words of a line about a
	// client are logged. Refused logins are logged where the reason is known.
	clientProblem = regexp.MustCompile(`TLS handshake error|(Publish|Subscription) Violation|Slow Consumer|maximum [a-z]+ (line )?exceeded`)
)

// logger passes the server's log to slog. Lines about clients have their own rate limit, so that they can neither
// flood the log nor displace the server's other lines.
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
	switch {
	case strings.Contains(line, "cid:"):
		if l.clients.Tokens() < 1 { // matching lines that are then dropped would be most of what a flood costs
			return
		}
		client, problem := aboutClient.FindStringSubmatch(line), clientProblem.FindString(line)
		if client != nil && problem != "" && l.clients.Allow() {
			slog.Warn("trouble with a NATS client", "from", client[1], "what", problem)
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
