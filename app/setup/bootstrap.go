// Package setup makes a deployment, from an operator's choices or from a backup, and takes backups.
//
// A deployment exists once the database commits it. Its files are written before that, with a
// note of the attempt, so that after a crash the next start can finish it or begin again.
package setup

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Store is what setup needs of the database.
type Store interface {
	ports.Documents
	ports.Audit
	ports.Backup
}

// Site is a data directory and a database. The caller holds the directory's lock.
type Site struct {
	Home  ports.HubDir
	Ring  ports.SetupRing
	Keys  ports.Keys
	Store Store
	// Database is where Store is, for the directory to remember. It is empty for the directory's own.
	Database string
	Now      func() time.Time
}

// Choice is what an operator decides. Only the plan's hosts are required.
type Choice struct {
	ca.Plan
	// Certs are a supplied CA's. With no Key, the key is the one that `ca csr` made.
	Certs []*x509.Certificate
	Key   ports.KeyRef

	Admin         account.Name
	AdminPassword string
	ClusterSecret string
}

// Outcome is a deployment that is ready to serve.
type Outcome struct {
	policy.Pins
	Hosts []string `json:"hosts,omitempty"`
	// RootKey is the path of a generated root's key.
	RootKey string       `json:"root_key,omitempty"`
	Admin   account.Name `json:"-"`

	// These say what was made. They are zero for a deployment that was already there.
	TrustDomain      spiffeid.TrustDomain `json:"-"`
	Chain            pki.Chain            `json:"-"`
	HasClusterSecret bool                 `json:"-"`
}

// Exists is the error for a database that already has a deployment.
type Exists struct{ Pins policy.Pins }

func (e Exists) Error() string {
	return "there is already a deployment here, whose CA is " + e.Pins.CA.String()
}

// BadCA is the error for a supplied CA that cannot be used.
type BadCA struct {
	error
	// OfKey is set if the key is at fault: it is missing, unusable, or not a certificate's.
	OfKey bool
}

func (e BadCA) Unwrap() error { return e.error }

// Operator is the audit origin of commands that work on the data directory, without a login.
var Operator = audit.Origin{Actor: audit.Actor(account.Node)}

// Bootstrap makes a deployment, unless there is one.
func (s Site) Bootstrap(ctx context.Context, choice Choice) (Outcome, error) {
	if err := s.checkNoDeployment(ctx); err != nil {
		return Outcome{}, err
	}
	keys := &trackedKeys{Keys: s.Keys}
	deployment, outcome, err := s.prepare(ctx, keys, choice)
	if err == nil {
		var created bool
		if created, err = ca.Bootstrap(ctx, s.Store, deployment, s.Now()); err != nil {
			// The commit may still have succeeded, so keep everything for the next start to check.
			return Outcome{}, err
		} else if created {
			_, err = s.resume(ctx)
			return outcome, err
		}
	}
	// The choice was refused, or another Hub on this database came first.
	if undoErr := errors.Join(s.Home.Abandon(), keys.discard(ctx, s.Ring)); err != nil || undoErr != nil {
		return Outcome{}, errors.Join(err, undoErr)
	}
	return Outcome{}, s.checkNoDeployment(ctx)
}

// CheckCA says all that is wrong with a supplied CA, and saves nothing. The choice may be incomplete.
func (s Site) CheckCA(ctx context.Context, choice Choice) ca.SupplyErrors {
	return ca.CheckSupply(ctx, s.Keys, s.Ring, choice.Plan, choice.Certs, choice.Key, s.Now())
}

// prepare makes the keys and writes the files, which comes before the commit.
func (s Site) prepare(ctx context.Context, keys *trackedKeys, choice Choice) (deployment ca.NewDeployment, _ Outcome, err error) {
	attempt := ports.Attempt{Admin: choice.Admin}
	if choice.Admin != "" {
		if attempt.AdminHash, err = account.HashPassword(choice.AdminPassword); err != nil {
			return deployment, Outcome{}, err
		}
	}
	if choice.Hosts, err = ca.ParseHosts(choice.Hosts); err != nil {
		return deployment, Outcome{}, err
	}
	outcome := Outcome{Hosts: choice.Hosts, Admin: choice.Admin, HasClusterSecret: choice.ClusterSecret != ""}
	if len(choice.Certs) == 0 {
		deployment, err = ca.Generate(ctx, keys, s.Ring, choice.Plan, s.Now())
		outcome.RootKey = s.Home.RootKeyPath()
	} else if deployment, err = ca.Supply(ctx, keys, s.Ring, choice.Plan, choice.Certs, choice.Key, s.Now()); err != nil {
		err = keys.asBadCA(err, choice.Certs)
	}
	if err != nil {
		return deployment, Outcome{}, err
	}
	attempt.Pins, outcome.Pins = deployment.Pins(), deployment.Pins()
	outcome.TrustDomain, outcome.Chain = deployment.TrustDomain(), deployment.Chain()
	return deployment, outcome, s.Home.Begin(attempt, ports.SetupFiles{
		Hosts: choice.Hosts, Database: s.Database, ClusterSecret: choice.ClusterSecret, RootKey: deployment.RootKey,
	})
}

func (s Site) checkNoDeployment(ctx context.Context) error {
	pins, err := s.resume(ctx)
	switch {
	case errors.Is(err, ports.ErrNotFound):
		return nil
	case err != nil:
		return err
	}
	return AlreadyExists(pins)
}

// AlreadyExists is the error for a database that has a deployment. It wraps Exists.
func AlreadyExists(pins policy.Pins) error {
	return fault.LocalState.Errorf("%w", Exists{pins}).Code(fault.Conflict).
		Hint("nothing was changed. `scout-hub serve` runs it; a new one needs its own --data-dir and database")
}

// Join readies the directory to serve the database's deployment, and returns its pins.
// It fails with ports.ErrNotFound if the database has none and bootstrap is allowed.
func (s Site) Join(ctx context.Context) (policy.Pins, error) {
	pins, err := s.resume(ctx)
	if err != nil {
		return pins, err
	}
	if _, err = s.Home.Attempt(); err == nil {
		// Another Hub came first, so the files of this one's attempt must go.
		err = s.Home.Begin(ports.Attempt{Pins: pins}, ports.SetupFiles{Database: s.Database})
	}
	if err != nil && !errors.Is(err, ports.ErrNotFound) {
		return pins, err
	}
	return pins, s.Home.Finish()
}

// resume returns the deployment's pins. If this directory's attempt committed it, it finishes that attempt.
func (s Site) resume(ctx context.Context) (policy.Pins, error) {
	pins, err := ca.ReadPins(ctx, s.Store)
	if errors.Is(err, ports.ErrNotFound) {
		return pins, NoDeployment(s.Home)
	} else if err != nil {
		return pins, err
	}
	attempt, err := s.Home.Attempt()
	if err != nil && !errors.Is(err, ports.ErrNotFound) {
		return pins, err
	}
	if attempt.Pins != pins {
		return pins, nil
	}
	if attempt.Admin != "" {
		admin := auth.NewUser{Name: string(attempt.Admin), Role: string(account.Admin), Hash: string(attempt.AdminHash)}
		if _, err := auth.SeedUsers(ctx, s.Store, Operator, []auth.NewUser{admin}, s.Now()); err != nil {
			return pins, err
		}
	}
	return pins, s.Home.Finish()
}

// NoDeployment is the error for a database with no deployment. It wraps ports.ErrNotFound unless the
// directory once had one: making a new CA because the database is lost or mistyped would strand the fleet.
func NoDeployment(home ports.HubDir) error {
	setUp, err := home.IsSetUp()
	switch {
	case err != nil:
		return err
	case setUp:
		return fault.LocalState.Errorf("%s belongs to a deployment, and the database holds none", home.Path()).
			Hint("check --database. If the database is lost, use `scout-hub restore` with a new --data-dir")
	}
	return fault.Usage.Errorf("a deployment was %w in %s", ports.ErrNotFound, home.Path()).
		Hint("make one with `scout-hub init --host NAME`, or in a browser with `scout-hub serve --setup`; " +
			"for one that exists, check --data-dir and --database")
}
