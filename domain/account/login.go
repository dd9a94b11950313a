package account

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"cyphers.example/scout/domain/fault"
)

const (
	// Node is the admin that commands on a Hub's own host log in as.
	Node Name = "@node"
	// Builtin is the name of the built-in viewer, and also its password.
	Builtin Name = "scout"
	// unknownName replaces an unknown name in the audit log, since that may be a mistyped password.
	unknownName Name = "@unknown"
)

// NodePassword derives Node's password, which reveals nothing about the secret.
func NodePassword(nodeSecret []byte) string {
	mac := hmac.New(sha256.New, nodeSecret)
	mac.Write([]byte("scout @node password"))
	return hex.EncodeToString(mac.Sum(nil))
}

// Attempt is a password login, on the admin API or on NATS.
type Attempt struct {
	Name, Password string
	// From is the connection's own source address. It is zero if the connection came through a load balancer.
	From netip.Addr
}

func (a Attempt) name() Name { return Name(norm.NFC.String(a.Name)) }

// Login is an accepted attempt.
type Login struct {
	Name Name `json:"name"`
	Role Role `json:"role"`
	// stamp changes with the stored password. It is zero for Node and the built-in viewer.
	stamp [sha256.Size]byte
}

var (
	nodeLogin    = Login{Name: Node, Role: Admin}
	builtinLogin = Login{Name: Builtin, Role: Viewer}
)

func (r Record) login() Login {
	return Login{Name: r.Name, Role: r.Role, stamp: sha256.Sum256([]byte(r.Hash))}
}

// LoginID tells one user and password from any other. It cannot be used to log in, or to test a guess.
type LoginID string

// ID identifies the login.
func (l Login) ID() LoginID {
	return LoginID(fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%x %s %s", l.stamp, l.Role, l.Name))))
}

// LoginID changes with the user's password and role.
func (r Record) LoginID() LoginID { return r.login().ID() }

// LoginIDs returns the ID of each user's login, sorted.
func (u Users) LoginIDs() (ids []LoginID) {
	for _, record := range u {
		ids = append(ids, record.LoginID())
	}
	slices.Sort(ids)
	return ids
}

// Directory is everyone who can log in.
type Directory struct {
	// NodePassword is empty where Node cannot log in.
	NodePassword string
	Users        Users
	// Builtin turns the built-in login on.
	Builtin bool
	// SSORevision counts the changes to the settings of single sign-on.
	SSORevision int64
}

// Decide checks a login: Node first, then a stored user, then the built-in login.
// Every denial costs one argon2 run, so timing does not reveal which names exist.
func (d Directory) Decide(attempt Attempt) (Login, error) {
	if d.IsNode(attempt) {
		return nodeLogin, nil
	}
	if record, stored := d.Users[attempt.name()]; stored {
		if record.Hash.matches(attempt.Password) {
			return record.login(), nil
		}
		return Login{}, attempt.denial()
	}
	if d.Builtin && attempt.isBuiltinPair() && attempt.From.IsLoopback() {
		return builtinLogin, nil
	}
	blank().encode().matches(attempt.Password)
	return Login{}, attempt.denial()
}

// IsNode reports whether Decide would accept the attempt as Node's. It costs no hashing.
func (d Directory) IsNode(attempt Attempt) bool {
	return d.NodePassword != "" && attempt.name() == Node && hmac.Equal([]byte(attempt.Password), []byte(d.NodePassword))
}

// Holds reports whether a login is still good: not after its user was removed, or got a new password or role.
func (d Directory) Holds(login Login) bool {
	if record, stored := d.Users[login.Name]; stored {
		return login == record.login()
	}
	if login.Name.IsSSO() {
		return login == ssoLogin(login.Name, login.Role, d.SSORevision)
	}
	return login == nodeLogin || login == builtinLogin && d.Builtin
}

// BuiltinWorks reports whether the built-in login is on, and no stored user has replaced it.
func (d Directory) BuiltinWorks() bool { return d.Holds(builtinLogin) }

// Claimed is the attempt's name if that is safe to record, and otherwise unknownName.
func (d Directory) Claimed(attempt Attempt) Name {
	name := attempt.name()
	if _, stored := d.Users[name]; stored || name == Node || name == Builtin {
		return name
	}
	return unknownName
}

func (a Attempt) isBuiltinPair() bool { return a.name() == Builtin && a.Password == string(Builtin) }

// denial depends only on the attempt, so its message does not reveal which names exist.
func (a Attempt) denial() error {
	const addUser = "on the Hub's host, run `scout-hub user add NAME --role viewer`, and log in as that user"
	denied := func(why string) *fault.Error { return fault.Denied.Errorf("%s", why).Code(fault.Unauthenticated) }
	switch {
	case a.isBuiltinPair() && !a.From.IsLoopback():
		return denied("the built-in login works only from loopback").Hint(addUser)
	case a.isBuiltinPair():
		return denied("the built-in login is turned off, or a stored user has replaced it").Hint(addUser)
	default:
		return denied("wrong user name or password").
			Hint("check both; on the Hub's host, `scout-hub user passwd NAME` sets a new password")
	}
}

const minClusterSecret = 32

// CheckClusterSecret refuses a secret so short that it could be guessed.
func CheckClusterSecret(secret string) error {
	if length := utf8.RuneCountInString(secret); length < minClusterSecret {
		return malformed("a cluster needs a secret of at least %d characters, and this one has %d", minClusterSecret, length).
			Hint("make one with `openssl rand -hex 32`, and give it to every Hub with --cluster-secret-file")
	}
	return nil
}
