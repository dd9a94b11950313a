// Package pkcs11 keeps keys in an HSM or another PKCS#11 token. The key file holds the
// key's RFC 7512 URI. Reaching a token needs cgo; reading a URI does not.
package pkcs11

import (
	"encoding/hex"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	pkcs11uri "github.com/stefanberger/go-pkcs11uri"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// Store is the PKCS#11 store. Its zero value is ready for use.
type Store struct {
	// Timeout replaces the default limit on one operation.
	Timeout time.Duration
	// DataDir, if set, holds the key files. A rejected PIN is recorded there for later processes.
	DataDir string
	// ReadOnly reads those records, and adds none.
	ReadOnly bool
}

// Check reports whether a key-store string is well formed.
func (Store) Check(store ports.KeyStore) error {
	_, err := parseStore(store)
	return err
}

// Locate reads a key's URI without touching the token.
func (Store) Locate(ref ports.KeyRef) (ports.KeyLocation, error) {
	u, err := parseRef(ref)
	if err != nil {
		return ports.KeyLocation{}, err
	}
	return ports.KeyLocation{Kind: ports.PKCS11Key, Store: u.store(), ID: hex.EncodeToString([]byte(u.id))}, nil
}

// selector picks a token. An empty field matches any.
type selector struct{ label, serial, manufacturer, model, slot string }

// location is a token, with its module and its PIN file.
type location struct {
	selector
	module, pinFile string
}

// uri is an RFC 7512 URI: a location, and for a key its label, its id or both.
type uri struct {
	location
	object, id string
}

type attribute struct {
	name  string
	value *string
}

func (u *uri) path() []attribute {
	return []attribute{
		{"token", &u.label}, {"serial", &u.serial}, {"manufacturer", &u.manufacturer}, {"model", &u.model},
		{"slot-id", &u.slot}, {"object", &u.object}, {"id", &u.id},
	}
}

func (u *uri) query() []attribute {
	return []attribute{{"module-path", &u.module}, {"pin-source", &u.pinFile}}
}

// parseURI never quotes its input, which may hold a PIN.
func parseURI(raw string) (u uri, err error) {
	parsed := pkcs11uri.New()
	if parsed.Parse(raw) != nil || strings.ContainsAny(raw, "\r\n") {
		return u, badURI("is malformed, repeats an attribute, or has a module-path that is not absolute")
	}
	for _, a := range u.path() {
		*a.value, _ = parsed.GetPathAttribute(a.name, false)
		parsed.RemovePathAttribute(a.name)
	}
	for _, a := range u.query() {
		*a.value, _ = parsed.GetQueryAttribute(a.name, false)
		parsed.RemoveQueryAttribute(a.name)
	}
	parsed.RemovePathAttribute("type")
	u.pinFile = strings.TrimPrefix(strings.TrimPrefix(u.pinFile, "file://"), "file:")
	switch rest, _ := parsed.Format(); {
	case strings.Contains(rest, "pin-value="):
		return u, badURI("holds a PIN, which would end up in the key file: put it in a file and name that with pin-source")
	case rest != "pkcs11:":
		// Ignoring a misspelt attribute could select another token or key.
		return u, badURI("has an unknown attribute: before the ? it takes token, serial, manufacturer, model, " +
			"slot-id, object, id and type, and after it module-path and pin-source")
	case u.label == "" && u.serial == "" && u.slot == "":
		return u, badURI("names no token")
	case u.module == "":
		return u, badURI("has no module-path")
	case !filepath.IsAbs(u.pinFile):
		return u, badURI("needs a pin-source that is an absolute path")
	}
	return u, nil
}

func badURI(problem string) error {
	return fault.Usage.Errorf("the PKCS#11 URI %s", problem).
		Hint("the form is 'pkcs11:token=LABEL?module-path=/path/to/module.so&pin-source=/path/to/pin', in quotes")
}

func parseStore(store ports.KeyStore) (location, error) {
	u, err := parseURI(string(store))
	if err == nil && (u.object != "" || u.id != "") {
		err = badURI("names a key, and a key store names only a token: leave out object and id")
	}
	return u.location, err
}

func parseRef(ref ports.KeyRef) (uri, error) {
	u, err := parseURI(strings.TrimSpace(string(text.Decode(ref))))
	if err == nil && u.object == "" && u.id == "" {
		err = fault.Usage.Errorf("the PKCS#11 URI names no key").Hint("add ;object=LABEL or ;id=%%01 after the token")
	}
	if err != nil {
		return u, fault.LocalState.Errorf("%w", err)
	}
	return u, nil
}

// String is canonical, unlike the library's format.
func (u uri) String() string {
	return "pkcs11:" + join(u.path(), ";") + "?" + strings.ReplaceAll(join(u.query(), "&"), "%2F", "/")
}

func join(attributes []attribute, separator string) string {
	var parts []string
	for _, a := range attributes {
		value := strings.ReplaceAll(url.QueryEscape(*a.value), "+", "%20")
		if a.name == "id" {
			value = ""
			for _, b := range []byte(*a.value) {
				value += fmt.Sprintf("%%%02X", b)
			}
		}
		if value != "" {
			parts = append(parts, a.name+"="+value)
		}
	}
	return strings.Join(parts, separator)
}

func (u uri) ref() ports.KeyRef          { return ports.KeyRef(u.String() + "\n") }
func (p location) store() ports.KeyStore { return ports.KeyStore(uri{location: p}.String()) }

// name describes the token in messages.
func (p location) name() string {
	return "the PKCS#11 token " + join((&uri{location: p}).path(), ";")
}
