package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"time"

	"cyphers.example/scout/adapters/metrics"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
)

const listenRetryPause = 10 * time.Second

func parseMetricsAddr(text string) (string, error) {
	addr, _ := cli.OptionalAddr(text) // it refuses nothing
	_, port, _ := net.SplitHostPort(addr)
	if number, err := strconv.ParseUint(port, 10, 16); addr != "" && (err != nil || number == 0) {
		return "", fault.Usage.Errorf("%q is not a host and a port", text).Hint("write 127.0.0.1:9464, or :9464 for every interface")
	}
	return addr, nil
}

// serveMetrics retries a port that is taken, since that must not stop Scout.
func serveMetrics(ctx context.Context, addr string, scout *agent.Agent) {
	registry := scoutMetrics(scout)
	for logged := false; ; logged = true {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
		if err == nil {
			err = metrics.Serve(ctx, listener, registry, func(context.Context) error { return usable(scout.Status()) })
		}
		if ctx.Err() == nil && !logged {
			slog.Warn("metrics are not served", "error", err, "hint", "free the port, or change --metrics-addr; Scout keeps trying")
		}
		select {
		case <-time.After(listenRetryPause):
		case <-ctx.Done():
			return
		}
	}
}

func scoutMetrics(scout *agent.Agent) *metrics.Registry {
	r := metrics.NewRegistry("scout", cli.Version())
	metrics.Gauge(r, "scout_enrolled", "1 if this host has an identity.", func() int { return oneIf(scout.Status().AgentID != "") })
	metrics.Gauge(r, "scout_connected", "1 while Scout is connected to a broker.", func() int { return oneIf(scout.Status().Connected) })
	metrics.Timestamp(r, "scout_certificate_expiry_timestamp_seconds", "When the certificate ends.", func() time.Time { return scout.Status().NotAfter })
	metrics.Timestamp(r, "scout_rotate_after_timestamp_seconds", "When the certificate is due to be replaced.", func() time.Time { return scout.Status().RotateAfter })
	metrics.Timestamp(r, "scout_policy_expiry_timestamp_seconds", "When the policy in force ends.", func() time.Time { return scout.Status().PolicyExpiresAt })
	metrics.Gauge(r, "scout_workloads", "How many identities the host has for its workloads.", func() int { return len(scout.Status().Workloads) })
	metrics.Timestamp(r, "scout_workload_expiry_timestamp_seconds", "When the first of their certificates ends.", func() time.Time { return scout.Status().WorkloadsValidUntil })
	metrics.GaugeBy(r, "scout_warning", "1 for each warning that stands.", "code", func() map[message.WarningCode]int {
		return message.WarningGauges(scout.Status().Warnings)
	})
	return r
}

// usable says whether the identity works now. An outage of the Hub does not count, so that it cannot
// take a fleet out of service. The error is only a code, since anyone may ask.
func usable(status agent.Status) error {
	if status.AgentID == "" {
		return errors.New(string(agent.NotEnrolled))
	}
	for _, warning := range status.Warnings {
		switch warning.Code {
		case agent.CertificateExpired, agent.CertificateTooEarly, agent.KeyStoreFailed, agent.Revoked, agent.IdentityNotStored:
			return errors.New(string(warning.Code))
		}
	}
	return nil
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
