package main

import (
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/console"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "See and manage the fleet in a browser",
		Long: `Serve a web console on loopback, and print the address that lets one browser in. The console acts under
your own login, found as for any other command, and can do nothing that the commands cannot.`,
		Example: `  scout-hub console
  scout-hub console --profile staging --console-addr 127.0.0.1:7447`,
	}
	// At a fixed port, another local user could leave a service worker in the browser for the next console.
	addr := netip.MustParseAddrPort("127.0.0.1:0")
	cmd.Flags().Var(cli.Value(&addr, console.ParseAddr), "console-addr", "loopback `address` of the console; port 0 is any")
	login := &consoleLogin{admin: adminFlags(cmd), cmd: cmd}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hub, err := login.open()
		if err == nil {
			_, err = client.Call(cmd.Context(), hub, wire.WhoAmI, wire.None{})
		}
		if err != nil {
			return login.explainEnded(err)
		}
		login.first, login.impatient = hub, true
		again := "stop `scout-hub console`, and start it again with a login that works"
		if login.bySession {
			again = fmt.Sprintf("run `scout-hub login%s` in a terminal", login.profileArgs())
		}
		return console.Serve(cmd.Context(), addr, console.Config{Connect: login.open, LogInAgain: again, Announce: func(url string, first bool) error {
			words := cli.Line("A browser is in. For another, open\n\n  %s\n", url)
			if first {
				words = cli.Line("Open the console at\n\n  %s\n\nThe address works once. Ctrl-C stops the console.", url)
			}
			return cli.PrintLine(cmd, map[string]string{"console_url": url}, words)
		}})
	}
	return cmd
}

// consoleLogin connects the console, again after each failure.
type consoleLogin struct {
	*admin
	cmd *cobra.Command
	// first is the client that was tried at the start.
	first *client.Client
	// refused keeps a password that no longer works from being sent with every page, which would lock this address out.
	refused error
}

// open trades a password for a session where it can, since each request with a password costs a hash.
func (l *consoleLogin) open() (*client.Client, error) {
	if first := l.first; first != nil || l.refused != nil {
		l.first = nil
		return first, l.refused
	}
	config, err := l.resolve(l.cmd)
	if err != nil {
		return nil, err
	}
	if l.typedPassword != "" {
		switch started, err := callOnce(l.cmd.Context(), config, wire.StartSession, wire.None{}); {
		case err == nil:
			config.Session = started.Token
		case fault.CodeOf(err) == fault.Unauthenticated:
			l.refused = err
			return nil, err
		}
	}
	return client.New(config)
}
