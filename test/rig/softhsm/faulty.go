package softhsm

import (
	_ "embed"
	"os"
	"strconv"
	"strings"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

//go:embed testdata/faulty.c
var faultySource []byte

// Fault is something that real tokens do and SoftHSM does not.
type Fault string

// The faults.
const (
	Hang         Fault = "hang"          // signing does not return
	LoseSessions Fault = "lose-sessions" // once, at the next signature
	FinalTry     Fault = "final-try"     // the token says that one more wrong PIN locks it
	Locked       Fault = "locked"        // the token says that its PIN is locked
	Slow         Fault = "slow"          // signatures take turns, of 250 ms each
)

// The faults that concern a new key.
const (
	ShortID            Fault = "short-id" // its id is cut to two bytes
	OneByteID          Fault = "one-byte-id"
	NoID               Fault = "no-id"
	SlotIDs            Fault = "slot-ids" // an id of more than a byte is refused
	ShortLabel         Fault = "short-label"
	Extractable        Fault = "extractable" // whatever the template says
	NotSensitive       Fault = "not-sensitive"
	AlwaysAuthenticate Fault = "always-authenticate"
	NoSignRecover      Fault = "no-sign-recover" // a template with CKA_SIGN_RECOVER is refused
	NoDerive           Fault = "no-derive"
	FailAfterMaking    Fault = "fail-after-making" // the key is made, and the call fails
)

// Function is a function of the module that can be made to fail.
type Function string

// The functions.
const (
	Login    Function = "C_Login"
	Sign     Function = "C_SignInit"
	Generate Function = "C_GenerateKeyPair"
)

// Faulty is the same token behind a module that adds faults and counts calls.
type Faulty struct {
	Store ports.KeyStore
	token *Token
}

// Faulty builds that module.
func (k *Token) Faulty() *Faulty {
	k.t.Helper()
	rig.Need(k.t, "cc", "go")
	// A copy of the library has its own state, apart from one that the process has loaded.
	library, err := os.ReadFile(Module)
	k.must(err)
	k.must(os.WriteFile(k.path("real.so"), library, 0o700))
	k.must(os.WriteFile(k.path("faulty.c"), faultySource, 0o600))
	headers := strings.TrimSpace(k.run("go", "list", "-m", "-f", "{{.Dir}}", "github.com/miekg/pkcs11"))
	k.run("cc", "-shared", "-fPIC", "-I", headers, "-DDIR="+strconv.Quote(k.dir+"/"), "-o", k.path("faulty.so"), k.path("faulty.c"), "-ldl")
	return &Faulty{ports.KeyStore(k.uri(k.path("faulty.so"), "")), k}
}

// Inject starts a fault, which lasts until end is called.
func (f *Faulty) Inject(fault Fault) (end func()) {
	f.token.t.Helper()
	return f.mark(string(fault), "")
}

// Fail has a function return a CKR_ value, until end is called.
func (f *Faulty) Fail(function Function, code uint) (end func()) {
	f.token.t.Helper()
	return f.mark(string(function), strconv.FormatUint(uint64(code), 10))
}

func (f *Faulty) mark(name, content string) (end func()) {
	f.token.t.Helper()
	marker := f.token.path(name)
	f.token.must(os.WriteFile(marker, []byte(content), 0o600))
	return func() { _ = os.Remove(marker) }
}

// Logins counts the PINs that reached the token.
func (f *Faulty) Logins() int { return f.count("logins") }

// Hung counts the signatures that have run into Hang.
func (f *Faulty) Hung() int { return f.count("hung") }

func (f *Faulty) count(name string) int {
	marks, _ := os.ReadFile(f.token.path(name))
	return len(marks)
}
