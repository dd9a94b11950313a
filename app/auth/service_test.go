package auth

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

var (
	here      = netip.MustParseAddr("127.0.0.1")
	stranger  = netip.MustParseAddr("192.0.2.7")
	elsewhere = netip.MustParseAddr("192.0.2.8")
	node      = audit.Origin{Actor: "@node", Addr: here}
	secret    = []byte("node secret")
)

func newStore(t *testing.T) *sqlstore.Store {
	store := rig.Must(sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db")))
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// open returns a service whose clock stands still.
func open(t *testing.T, store *sqlstore.Store) *Service {
	now := time.Now()
	return rig.Must(Open(t.Context(), Config{
		Store: store, Refusals: auditlog.NewRefusals(store), Now: func() time.Time { return now }, NodeSecret: secret, Builtin: true,
	}))
}

func TestGuessingIsThrottledWithoutLockingAnyoneOut(t *testing.T) {
	s := open(t, newStore(t))
	rig.Must(s.AddUser(t.Context(), node, NewUser{Name: "alice", Password: "right"}))
	for range freeFailures {
		if _, err := s.Login(t.Context(), "alice", "guess", stranger); fault.KindOf(err) != fault.Denied {
			t.Fatalf("an early guess: %v", err)
		}
	}
	_, err := s.Login(t.Context(), "alice", "right", netip.MustParseAddr("::ffff:192.0.2.7"))
	if fault.CodeOf(err) != fault.Throttled || fault.RetryAfterOf(err) != failureCost {
		t.Fatalf("a late guess, though right: %v, retry after %s", err, fault.RetryAfterOf(err))
	}
	if _, err := s.Login(t.Context(), "alice", "right", elsewhere); err != nil {
		t.Errorf("the user from elsewhere: %v", err)
	}
	if _, err := s.Login(t.Context(), "@node", account.NodePassword(secret), stranger); err != nil {
		t.Errorf("the node from the throttled address: %v", err)
	}
	later := s.config.Now().Add(failureCost)
	s.config.Now = func() time.Time { return later }
	if _, err := s.Login(t.Context(), "alice", "right", stranger); err != nil {
		t.Errorf("after the wait: %v", err)
	}
}

func TestGuessingAllAtOnceGainsNoGuesses(t *testing.T) {
	s := open(t, newStore(t))
	verdicts := make(chan fault.Kind, 50)
	for range cap(verdicts) {
		go func() {
			_, err := s.Login(t.Context(), "alice", "guess", stranger)
			verdicts <- fault.KindOf(err)
		}()
	}
	checked := 0
	for range cap(verdicts) {
		if <-verdicts == fault.Denied {
			checked++
		}
	}
	if checked == 0 || checked > freeFailures+1 {
		t.Errorf("%d guesses were checked", checked)
	}
}

func TestTheNodeNeedsNoTurn(t *testing.T) {
	s := open(t, newStore(t))
	s.hashing = gate.New(gate.Capacity{})
	if _, err := s.Login(t.Context(), "alice", "guess", here); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("a user behind a full queue: %v", err)
	}
	if _, err := s.Login(t.Context(), "@node", account.NodePassword(secret), here); err != nil {
		t.Errorf("the node behind a full queue: %v", err)
	}
}

func TestRefusalsAreCountedWithoutWhatWasTyped(t *testing.T) {
	store := newStore(t)
	s := open(t, store)
	rig.Must(s.AddUser(t.Context(), node, NewUser{Name: "alice", Password: "hunter2"}))
	for _, pair := range [][2]string{{"hunter2", "alice"}, {"hunter22", ""}, {"alice", "hunter3"}, {"scout", "scout"}} {
		_, _ = s.Login(t.Context(), pair[0], pair[1], stranger)
	}
	if err := s.config.Refusals.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	counts := map[audit.Actor]int64{}
	for event, err := range store.Events(t.Context(), audit.Filter{Action: "login.refuse"}) {
		if err != nil || event.Addr != stranger || strings.Contains(fmt.Sprint(event), "hunter") {
			t.Errorf("%+v, %v", event, err)
		}
		if event.Actor == "scout" && !strings.Contains(event.Detail, "user add") {
			t.Errorf("the built-in pair from afar is not told what to do: %s", event.Detail)
		}
		counts[event.Actor] += event.Count
	}
	if got := fmt.Sprint(counts); got != "map[@unknown:2 alice:1 scout:1]" {
		t.Error(got)
	}
}

func TestAnotherHubEndsALoginOnceItRefreshes(t *testing.T) {
	store := newStore(t)
	first, second := open(t, store), open(t, store)
	rig.Must(first.AddUser(t.Context(), node, NewUser{Name: "alice", Password: "one"}))
	loginEnds := func(password string, change func() (account.User, error)) {
		t.Helper()
		rig.Must(second.Users(t.Context()))
		login := rig.Must(second.Login(t.Context(), "alice", password, stranger))
		if !second.Holds(login) {
			t.Fatal("a fresh login does not hold")
		}
		rig.Must(change())
		if err := second.Refresh(t.Context()); err != nil || first.Holds(login) || second.Holds(login) {
			t.Errorf("the login still holds (%v)", err)
		}
		if _, err := second.Login(t.Context(), "alice", password, stranger); err == nil {
			t.Error("the old password still works")
		}
	}
	loginEnds("one", func() (account.User, error) { return first.SetPassword(t.Context(), node, "alice", "two") })
	loginEnds("two", func() (account.User, error) { return first.RemoveUser(t.Context(), node, "alice") })
}

func TestLoginsWorkWhileTheDatabaseIsUnavailable(t *testing.T) {
	store := newStore(t)
	s := open(t, store)
	rig.Must(s.AddUser(t.Context(), node, NewUser{Name: "alice", Password: "right"}))
	_ = store.Close()
	if _, err := s.Login(t.Context(), "alice", "right", stranger); err != nil {
		t.Error(err)
	}
}

func TestConfigSeedsUsersOnlyOnce(t *testing.T) {
	store := newStore(t)
	seed := func(users ...NewUser) (bool, error) { return SeedUsers(t.Context(), store, node, users, time.Now()) }
	alice := NewUser{Name: "alice", Role: "admin", Password: "right"}
	for _, bad := range []NewUser{alice, {Name: "@bob", Password: "x"}, {Name: "bob", Role: "root", Password: "x"}, {Name: "bob", Hash: "x"}} {
		if _, err := seed(alice, bad); fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), "user 2") {
			t.Errorf("%+v: %v", bad, err)
		}
	}
	if rig.Must(seed()) || rig.Must(UsersWritten(t.Context(), store)) {
		t.Fatal("no users, or bad ones, wrote the document")
	}
	if !rig.Must(seed(alice)) {
		t.Fatal("the first users were not taken")
	}
	s := open(t, store)
	if login := rig.Must(s.Login(t.Context(), "alice", "right", stranger)); login.Role != account.Admin {
		t.Errorf("%+v", login)
	}
	rig.Must(s.RemoveUser(t.Context(), node, "alice"))
	if rig.Must(seed(alice)) || len(rig.Must(s.Users(t.Context()))) > 0 {
		t.Error("config brought a removed user back")
	}
}

func TestTheWarningLastsAsLongAsTheBuiltinPair(t *testing.T) {
	s := open(t, newStore(t))
	if len(s.Warnings()) != 1 {
		t.Error("no warning while it works")
	}
	rig.Must(s.AddUser(t.Context(), node, NewUser{Name: "scout", Password: "stored"}))
	if len(s.Warnings()) != 0 {
		t.Error("a warning after it was replaced")
	}
}

func TestConcurrentEditsToUsersAndSettingsLoseNothing(t *testing.T) {
	const hash = "$argon2id$v=19$m=256,t=2,p=2$c29tZXNhbHQ$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc"
	const users = 20
	store := newStore(t)
	openSettings := func() *upkeep.Service {
		return rig.Must(upkeep.Open(t.Context(), upkeep.Config{Store: store, Now: time.Now}))
	}
	var edits sync.WaitGroup
	start := make(chan struct{})
	for i := range users {
		hub := open(t, store)
		edits.Go(func() {
			<-start
			rig.Must(hub.AddUser(t.Context(), node, NewUser{Name: fmt.Sprint("user", i), Hash: hash}))
		})
	}
	const value = span.Span(17 * time.Minute)
	for _, setting := range settings.All() {
		hub := openSettings()
		edits.Go(func() { <-start; rig.Must(hub.Set(t.Context(), node, upkeep.Values{setting.Name: value})) })
	}
	close(start)
	edits.Wait()
	if got := rig.Must(open(t, store).Users(t.Context())); len(got) != users {
		t.Errorf("%d users of %d are left", len(got), users)
	}
	for _, setting := range settings.All() {
		if got := setting.Of(openSettings().Settings()); got != value {
			t.Errorf("%s is %s", setting.Name, got)
		}
	}
	events := 0
	for event, err := range store.Events(t.Context(), audit.Filter{}) {
		rig.Must(event, err)
		events++
	}
	if want := users + len(settings.All()); events != want {
		t.Errorf("%d events for %d edits", events, want)
	}
}

// An HTTP client that closes its sending half ends the request's context, and can still read the answer.
func TestAGuessIsAuditedEvenIfTheGuesserHasHungUp(t *testing.T) {
	s := open(t, newStore(t))
	ctx, hangUp := context.WithCancel(t.Context())
	now, readings := s.config.Now(), 0
	s.config.Now = func() time.Time {
		if readings++; readings == 2 { // once the guess has its turn
			hangUp()
		}
		return now
	}
	_, err := s.Login(ctx, "alice", "guess", stranger)
	if ctx.Err() == nil || fault.KindOf(err) != fault.Denied || s.config.Refusals.Total() != 1 {
		t.Errorf("got %v, and %d refusals were counted", err, s.config.Refusals.Total())
	}
}
