package main

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

// setupResultTime is how long the setup page shows its result once the Hub serves.
const setupResultTime = 10 * time.Minute

// askOnPage returns once the page has made a deployment. The page then waits for started or closePage.
func (b *firstBoot) askOnPage(cmd *cobra.Command, s *storage, given setup.Choice) (_ setup.Outcome, err error) {
	hasSecret := cli.Given(cmd, "cluster-secret") || cli.Given(cmd, "cluster-secret-file")
	b.page, err = setupweb.Page{
		Given: given, HasUsers: b.hasUsers, HasClusterSecret: hasSecret, NeedsClusterSecret: b.options.clusterAddr != "" && !hasSecret,
		CheckPorts: b.checkPorts, CheckCA: s.setup().CheckCA, Found: s.setup().Bootstrap,
		Steps:      func(outcome setup.Outcome) []setupweb.Step { return nextSteps(s, outcome, b.hub) },
		ResultTime: setupResultTime,
	}.Open(cmd.Context(), b.addr, func(url string) error {
		return cli.Print(cmd, map[string]string{"setup_url": url},
			cli.Line("To set this Hub up, open\n\n  %s\n\nFrom another machine, first run: ssh -L %[2]d:%[3]s THIS_HOST\n", url, b.addr.Port(), b.addr))
	})
	if err != nil {
		return setup.Outcome{}, err
	}
	return b.page.Wait()
}

// started lets the page, if there is one, show its result.
func (b *firstBoot) started(h *hub) {
	if b.hub = h; b.page != nil {
		b.page.Started()
	}
}

// closePage ends the page, if there is one. A browser that still waits for the Hub to start is shown the cause.
func (b *firstBoot) closePage(cause error) {
	if b.page != nil {
		b.page.Close(cause)
	}
}

// checkPorts opens every port that the Hub will, and closes them again. It holds them all at once, so that it also
// finds two that are the same.
func (b *firstBoot) checkPorts() (errs []error) {
	o := b.options
	holders := map[string]string{portOf(b.addr.String()): "this page"} // by port number
	for _, port := range []struct{ purpose, flag, addr string }{
		{"enrollment", "enroll-addr", o.enrollAddr},
		{"NATS", "nats-addr", o.natsAddr},
		{"CRLs and OCSP", "pki-addr", o.pkiAddr},
		{"the admin API", "admin-addr", o.adminAddr},
		{"metrics", "metrics-addr", o.metricsAddr},
		{"the cluster", "cluster-addr", o.clusterAddr},
	} {
		if port.addr == "" {
			continue
		}
		listener, err := net.Listen("tcp", port.addr)
		if err == nil {
			defer listener.Close()
			holders[portOf(listener.Addr().String())] = port.purpose
			continue
		}
		restart := "start scout-hub again with another --" + port.flag
		switch holder, taken := holders[portOf(port.addr)], errors.Is(err, syscall.EADDRINUSE); {
		case taken && holder != "":
			err = fault.Usage.Errorf("the port for %s, %s, is also the one for %s", port.purpose, port.addr, holder).Hint("%s", restart)
		case taken:
			err = fault.LocalState.Errorf("the port for %s, %s, is in use by another program", port.purpose, port.addr).
				Hint("stop that program and submit this form, or %s", restart)
		default:
			err = fault.Usage.Errorf("the port for %s cannot be opened: %w", port.purpose, err).Hint("%s", restart)
		}
		errs = append(errs, err)
	}
	return errs
}
