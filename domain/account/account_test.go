package account

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
)

var (
	here = netip.MustParseAddr("127.0.0.1")
	afar = netip.MustParseAddr("192.0.2.7")
)

// referenceHash is "password" with the salt "somesalt", from the tests of Argon2's reference code.
const referenceHash = "$argon2id$v=19$m=256,t=2,p=2$c29tZXNhbHQ$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc"

func directoryWith(t testing.TB, name Name, role Role, password string) Directory {
	t.Helper()
	hash, err := HashPassword(password)
	if err != nil {
		t.Fatal(err)
	}
	return Directory{
		NodePassword: NodePassword([]byte("secret")), Builtin: true,
		Users: Users{name: {User: User{Name: name, Role: role}, Hash: hash}},
	}
}

func TestTheLoginDecision(t *testing.T) {
	usual := directoryWith(t, "alice", Enroller, "right")
	shadowed := directoryWith(t, Builtin, Admin, "stored")
	off := usual
	off.Builtin = false
	for name, c := range map[string]struct {
		directory Directory
		attempt   Attempt
		want      Role
		denial    string
	}{
		"the node from loopback":            {usual, Attempt{"@node", usual.NodePassword, here}, Admin, ""},
		"the node from afar":                {usual, Attempt{"@node", usual.NodePassword, afar}, Admin, ""},
		"the node with its secret":          {usual, Attempt{"@node", "secret", here}, "", "wrong"},
		"the node of another Hub":           {usual, Attempt{"@node", NodePassword([]byte("other")), here}, "", "wrong"},
		"the node where it has no password": {Directory{}, Attempt{"@node", "", here}, "", "wrong"},
		"another @ name":                    {usual, Attempt{"@hub", usual.NodePassword, here}, "", "wrong"},
		"a user with the node's password":   {usual, Attempt{"alice", usual.NodePassword, here}, "", "wrong"},
		"a user from loopback":              {usual, Attempt{"alice", "right", here}, Enroller, ""},
		"a user from afar":                  {usual, Attempt{"alice", "right", afar}, Enroller, ""},
		"a user with a wrong password":      {usual, Attempt{"alice", "Right", here}, "", "wrong"},
		"an unknown name":                   {usual, Attempt{"bob", "right", here}, "", "wrong"},
		"nothing at all":                    {usual, Attempt{"", "", here}, "", "wrong"},
		"the pair from loopback":            {usual, Attempt{"scout", "scout", here}, Viewer, ""},
		"the pair from IPv6 loopback":       {usual, Attempt{"scout", "scout", netip.IPv6Loopback()}, Viewer, ""},
		"the pair from afar":                {usual, Attempt{"scout", "scout", afar}, "", "user add"},
		"the pair from no address":          {usual, Attempt{"scout", "scout", netip.Addr{}}, "", "loopback"},
		"half of the pair":                  {usual, Attempt{"scout", "other", here}, "", "wrong"},
		"the pair turned off":               {off, Attempt{"scout", "scout", here}, "", "turned off"},
		"the pair behind a stored scout":    {shadowed, Attempt{"scout", "scout", here}, "", "replaced"},
		"a stored scout from afar":          {shadowed, Attempt{"scout", "stored", afar}, Admin, ""},
	} {
		t.Run(name, func(t *testing.T) {
			login, err := c.directory.Decide(c.attempt)
			if login.Role != c.want || c.directory.Holds(login) != (c.want != "") {
				t.Fatalf("got %+v, %v; want the role %q", login, err, c.want)
			}
			if said := fmt.Sprint(err, fault.HintOf(err)); c.want == "" && (fault.KindOf(err) != fault.Denied || !strings.Contains(said, c.denial)) {
				t.Errorf("the denial is %q, and should say %q", said, c.denial)
			}
		})
	}
}

func TestAnUnknownNameReadsAndAllocatesAsAWrongPasswordDoes(t *testing.T) {
	directory := directoryWith(t, "alice", Admin, "right")
	try := func(name string) (said string, mebibytes uint64) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := directory.Decide(Attempt{name, "wrong", afar})
		runtime.ReadMemStats(&after)
		return fmt.Sprint(err, fault.HintOf(err), fault.CodeOf(err)), (after.TotalAlloc - before.TotalAlloc) >> 20
	}
	want, _ := try("alice")
	for _, name := range []string{"alice", "bob", "@node", "scout"} {
		if said, used := try(name); said != want || used != 19 {
			t.Errorf("%s: %q after %d MiB, want %q after one run of 19 MiB", name, said, used, want)
		}
	}
}

// The two take turns, so that both meet the same load on the machine.
func BenchmarkUnknownNameAgainstWrongPassword(b *testing.B) {
	directory := directoryWith(b, "alice", Admin, "right")
	spent := map[string]time.Duration{}
	for b.Loop() {
		for _, name := range []string{"alice", "bob", "bob", "alice"} {
			start := time.Now()
			if _, err := directory.Decide(Attempt{name, "wrong", afar}); err == nil {
				b.Fatal("accepted")
			}
			spent[name] += time.Since(start)
		}
	}
	b.ReportMetric(spent["alice"].Seconds()*1000/float64(2*b.N), "ms/wrong")
	b.ReportMetric(spent["bob"].Seconds()/spent["alice"].Seconds(), "unknown/wrong")
}

func TestALoginEndsWithItsPassword(t *testing.T) {
	before := directoryWith(t, "alice", Admin, "right")
	login, _ := before.Decide(Attempt{"alice", "right", afar})
	if directoryWith(t, "alice", Admin, "right").Holds(login) {
		t.Error("it outlived a new password, though an equal one")
	}
	if directoryWith(t, "bob", Admin, "right").Holds(login) {
		t.Error("it outlived its user")
	}
	pair, _ := before.Decide(Attempt{"scout", "scout", here})
	shadowed := directoryWith(t, Builtin, Viewer, "stored")
	if shadowed.Holds(pair) || shadowed.BuiltinWorks() {
		t.Error("the built-in login outlived its replacement")
	}
	if stored, _ := shadowed.Decide(Attempt{"scout", "stored", afar}); before.Holds(stored) {
		t.Error("a removed scout lives on as the built-in login")
	}
}

func TestAccentsMatchHoweverTheyWereTyped(t *testing.T) {
	name, err := ParseName(" Jose\u0301\r\n")
	if err != nil {
		t.Fatal(err)
	}
	directory := directoryWith(t, name, Admin, "cafe\u0301")
	for _, attempt := range []Attempt{{"Jos\u00e9", "caf\u00e9", afar}, {"Jose\u0301", "cafe\u0301", afar}} {
		if _, err := directory.Decide(attempt); err != nil {
			t.Errorf("%+q: %v", attempt.Name, err)
		}
	}
}

func TestBadNamesAndPasswordsAreRefusedWithoutAnEcho(t *testing.T) {
	for _, name := range []string{"", " ", "@node", " @hunter2", "alice:hunter2", "hunter2\x1b[2J", "hunter2\xff", strings.Repeat("x", 254)} {
		if _, err := ParseName(name); fault.KindOf(err) != fault.Usage || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the name %q: %v", name, err)
		}
	}
	for _, name := range []string{"alice@example.org", "東京 ops", strings.Repeat("é", 253)} {
		if got, err := ParseName(name); string(got) != name {
			t.Errorf("the name %q became %q, %v", name, got, err)
		}
	}
	for _, password := range []string{"", "hunter2 ", "hunter2\nmore", "hunter2\xff", strings.Repeat("hunter2", 200)} {
		if _, err := HashPassword(password); fault.KindOf(err) != fault.Usage || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the password %q: %v", password, err)
		}
	}
}

func TestAHashFromAnotherToolWorksWithinLimits(t *testing.T) {
	hash, err := ParseHash(referenceHash + "\n")
	if err != nil || !hash.matches("password") || hash.matches("Password") {
		t.Fatalf("the reference hash does not check its password: %v", err)
	}
	for _, edit := range [][2]string{{"argon2id", "argon2i"}, {"m=256", "m=65537"}, {"t=2", "t=0"}, {"t=2", "t=11"}, {"p=2", "p=256"}, {"$bQk8", "$bQ"}} {
		if _, err := ParseHash(strings.Replace(referenceHash, edit[0], edit[1], 1)); err == nil || strings.Contains(err.Error(), "c29tZ") {
			t.Errorf("with %s: %v", edit[1], err)
		}
	}
}

func TestAHashStaysOutOfLogs(t *testing.T) {
	var log bytes.Buffer
	slog.New(slog.NewJSONHandler(&log, nil)).Info("", "hash", Hash(referenceHash))
	if strings.Contains(log.String(), "argon2") {
		t.Error(log.String())
	}
}

func FuzzParseHash(f *testing.F) {
	f.Add(referenceHash)
	f.Add(string(blank().encode()))
	f.Fuzz(func(t *testing.T, typed string) {
		a, err := Hash(typed).decode()
		if err == nil && (a.memoryKiB > maxMemoryKiB || a.passes < 1 || a.lanes < 1 || len(a.sum) < 16 || len(a.salt) < 8) {
			t.Errorf("accepted %+v", a)
		}
	})
}

func FuzzParseName(f *testing.F) {
	f.Add("alice")
	f.Add(" @node")
	f.Add("Jose\u0301")
	f.Fuzz(func(t *testing.T, typed string) {
		name, err := ParseName(typed)
		if err == nil && (name[0] == '@' || strings.Contains(string(name), ":") || (Attempt{Name: string(name)}).name() != name) {
			t.Errorf("accepted %q", name)
		}
	})
}
