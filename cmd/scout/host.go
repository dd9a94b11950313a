package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"cyphers.example/scout/adapters/control"
	enrollclient "cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/adapters/exportdir"
	"cyphers.example/scout/adapters/joincommand"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/keystore/tpm"
	natsclient "cyphers.example/scout/adapters/nats/client"
	pkiclient "cyphers.example/scout/adapters/pkiapi/client"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
)

// host holds the settings, and wires an Agent to its adapters.
type host struct {
	agent.Settings
	export         exportdir.Dir
	workloadSocket string
	ekCertFile     string
	joinCommand    joincommand.Command
}

// hubFlags say which Hub this is, and how to reach it.
func (h *host) hubFlags(flags *pflag.FlagSet) {
	flags.Var(cli.Value(&h.HubURL, endpoint.Enroll.Parse), "hub-url", "the Hub's https:// `URL`, port 7443 if it has none")
	flags.Var(cli.Text(&h.Pins.CA), "ca-fingerprint", "`pin` of the Hub's issuing CA, from scout-hub fingerprint")
	flags.Var(cli.Text(&h.Pins.Signer), "policy-signer-fp", "`pin` of the policy signer, from scout-hub fingerprint")
	flags.Var(cli.List(&h.Brokers, endpoint.NATS.Parse), "nats-url", "a broker's tls:// `URL`, in place of those that the Hub names; repeatable")
	cli.Conceal(flags, "hub-url", "ca-fingerprint", "policy-signer-fp", "nats-url")
}

// profileFlags say what the host tells the Hub of itself, at enrollment and at each rotation.
func (h *host) profileFlags(flags *pflag.FlagSet) {
	flags.StringVar(&h.Profile.Name, "name", "", "`name` under which the Hub lists this host (default: the host name)")
	flags.StringVar(&h.Profile.Location, "location", "", "where this host is, as free `text`")
	flags.Var(cli.Pairs(&h.Profile.Labels), "label", "a `key=value` tag; repeatable")
}

func (h *host) segmentFlag(flags *pflag.FlagSet) {
	flags.Var(cli.Value(&h.Profile.Segment, identity.ParseSegment), "segment", "`segment` of the fleet, which is part of the identity for good")
}

// enrollFlags are all that a first enrollment takes.
func (h *host) enrollFlags(flags *pflag.FlagSet) (token cli.Secret) {
	h.hubFlags(flags)
	h.profileFlags(flags)
	h.exportFlags(flags)
	h.segmentFlag(flags)
	h.joinFlags(flags)
	keyStoreFlag(flags, &h.KeyStore, "`store` in which to make the key: file (the default), tpm, or a pkcs11: URI")
	ekCertFlag(flags, &h.ekCertFile)
	return cli.SecretFlags(flags, "token", "the enrollment token")
}

func keyStoreFlag(flags *pflag.FlagSet, store *ports.KeyStore, usage string) {
	flags.Var(cli.Value(store, func(text string) (ports.KeyStore, error) {
		store := ports.KeyStore(strings.TrimSpace(text))
		return store, keystore.Check(store)
	}), "key-store", usage)
	cli.Conceal(flags, "key-store")
}

// prepare reads the token and checks the settings before anything is created. An enrolled host
// needs no token, and may long since have lost its token file.
func (h *host) prepare(cmd *cobra.Command, token cli.Secret, replace bool) error {
	if err := cmp.Or(h.checkExportFlags(), h.checkJoinFlags()); err != nil {
		return err
	}
	h.StandingPins = !cli.OnCommandLine(cmd, "ca-fingerprint") && !cli.OnCommandLine(cmd, "policy-signer-fp")
	stored, err := statedir.Peek(h.DataDir)
	if !replace && (err != nil || stored.Cert != nil) {
		return h.Profile.Check() // opening the directory reports any fault in it
	}
	secret, err := token.Read(cmd)
	if err != nil {
		return err
	}
	h.Token, h.KeyStore = lineage.Token(secret), tpm.OnDeviceOf(stored.Key, h.KeyStore)
	if h.EKCertificates, err = readEKCert(h.ekCertFile); err != nil {
		return err
	}
	return cmp.Or(h.CanEnroll(stored.State), h.exporter().CheckEnrollment(h.KeyStore, stored.Key))
}

func (h *host) config(dir ports.DataDir) agent.Config {
	settings := h.Settings
	settings.Profile.Hostname, _ = os.Hostname() // the Hub does not need it
	return agent.Config{
		Settings: settings, Dir: dir, Keys: keystore.For(h.DataDir),
		Hub: enrollclient.Dialer{}, Broker: natsclient.Dialer{}, CRLs: pkiclient.CRLs{},
		Now: time.Now, Uptime: uptime, Version: cli.Version(),
		Installed: h.exporter().Install, TrustExport: h.trustExport(), Doctor: h.answerDoctor, OIDCTokens: h.oidcTokens(),
	}
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that Go runs on has it
	return time.Duration(now.Nano())
}

// inspect reads the identity without the lock.
func (h *host) inspect(ctx context.Context) (*agent.Agent, error) {
	stored, err := statedir.Peek(h.DataDir)
	if err != nil {
		return nil, err
	}
	scout := agent.New(h.config(nil))
	return scout, scout.Inspect(ctx, stored)
}

const (
	lockTimeout = 30 * time.Second
	lockPoll    = 50 * time.Millisecond
)

// withLock locks the directory and does work. While another process has the lock, it asks viaRun to
// have a running Scout do the work, and keeps waiting if that returns control.ErrNotRunning.
func (h *host) withLock(ctx context.Context, viaRun func(context.Context, control.Client) error, work func(*agent.Agent) error) error {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(lockPoll) {
		dir, err := statedir.Open(h.DataDir)
		if err == nil {
			if err := work(agent.New(h.config(dir))); err != nil {
				dir.Abandon()
				return err
			}
			dir.Close()
			return nil
		}
		if !errors.Is(err, statedir.ErrLocked) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		if err := viaRun(ctx, control.Client{Dir: h.DataDir}); !errors.Is(err, control.ErrNotRunning) {
			return err
		}
	}
}

// refuseIfRunning is the viaRun of work that a running Scout cannot do.
func refuseIfRunning(ctx context.Context, running control.Client) error {
	if _, err := running.Status(ctx); errors.Is(err, control.ErrNotRunning) {
		return err
	}
	return fault.LocalState.Errorf("%s is locked: `scout run` is already using it", running.Dir).
		Hint("stop it first (`systemctl stop scout`), or choose another directory with --data-dir")
}

// withIdentity is withLock for work that needs an enrolled host. It creates no directory.
func (h *host) withIdentity(ctx context.Context, viaRun func(context.Context, control.Client) error, work func(*agent.Agent) error) error {
	if _, err := os.Stat(h.DataDir); err != nil {
		_, err := h.inspect(ctx)
		return cmp.Or(statedir.CheckDisplaced(h.DataDir), err)
	}
	return h.withLock(ctx, viaRun, func(scout *agent.Agent) error {
		if err := scout.Open(ctx); err != nil {
			return err
		}
		return work(scout)
	})
}
