package statedir

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/jsondoc"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// format is that of state.json and the journal. Legacy state has none.
const format = 1

var errNewer = errors.New("is from a newer release")

// fileSet is the content of the four files. A file that is absent is nil.
type fileSet struct {
	Key   []byte `json:"agent.key"`
	Chain []byte `json:"ca.crt"`
	State []byte `json:"state.json"`
	Cert  []byte `json:"agent.crt"`
}

// files has agent.crt last, since its presence means "enrolled".
func (s fileSet) files() []file {
	return []file{{keyFile, s.Key, private}, {chainFile, s.Chain, public}, {stateFile, s.State, private}, {certFile, s.Cert, public}}
}

func (s fileSet) sum() string {
	content, _ := json.Marshal(s) // bytes always encode
	return fmt.Sprintf("%x", sha256.Sum256(content))
}

type versioned struct {
	Format int `json:"format"`
}

type stateDocument struct {
	versioned
	ports.HostState
}

type journalDocument struct {
	versioned
	Files fileSet `json:"files"`
	// Sum keeps a journal that the disk has spoiled from being installed over good files.
	Sum string `json:"sha256"`
}

func encode(id ports.HostIdentity) fileSet {
	return fileSet{Key: id.Key, Chain: pki.EncodeCertificates(id.Chain...), State: encodeState(id.State), Cert: pki.EncodeCertificates(id.Cert)}
}

func encodeState(state ports.HostState) []byte {
	content, _ := json.MarshalIndent(stateDocument{versioned{format}, state}, "", "  ") // text always encodes
	return append(content, '\n')
}

// rewriteState encodes state.json with those fields of the stored one that only a later release knows.
// It keeps none from a file that is unreadable, or that belongs to another agent.
func (d *Dir) rewriteState(state ports.HostState) []byte {
	stored, _ := d.read(stateFile)
	if old, err := decodeState(stored); err != nil || old.AgentID != "" && old.AgentID != state.AgentID {
		return encodeState(state)
	}
	merged, _ := jsondoc.Rewrite(text.Decode(stored), stateDocument{versioned{format}, state}) // it has just been decoded
	content, _ := json.MarshalIndent(json.RawMessage(merged), "", "  ")
	return append(content, '\n')
}

func encodeJournal(set fileSet) []byte {
	content, _ := json.Marshal(journalDocument{versioned{format}, set, set.sum()}) // bytes always encode
	return content
}

// decodeDocument looks at the format first, since a newer one may give fields other types.
func decodeDocument[T stateDocument | journalDocument](content []byte) (document T, err error) {
	var head *versioned
	if err := json.Unmarshal(content, &head); err != nil || head == nil {
		return document, cmp.Or(err, errors.New("it holds no JSON object"))
	}
	if head.Format > format {
		return document, fmt.Errorf("%w: it has format %d, and this program reads %d", errNewer, head.Format, format)
	}
	var whole T
	if err := json.Unmarshal(content, &whole); err != nil {
		return document, err
	}
	return whole, nil
}

func decodeState(content []byte) (ports.HostState, error) {
	document, err := decodeDocument[stateDocument](text.Decode(content))
	return document.HostState, err
}

func decodeJournal(content []byte) (fileSet, error) {
	document, err := decodeDocument[journalDocument](content)
	if err == nil && document.Sum != document.Files.sum() {
		err = errors.New("its checksum is wrong")
	}
	return document.Files, err
}

// decode leaves agent.key for the key store to judge, so that status works without it.
func (d *Dir) decode(set fileSet) (ports.HostIdentity, error) {
	stored := ports.HostIdentity{Key: set.Key, Addresses: d.readAddresses(), Receipt: d.readReceipt()}
	if set.State != nil {
		var err error
		if stored.State, err = decodeState(set.State); err != nil {
			return stored, d.refuse(stateFile, err)
		}
	}
	switch {
	case set.Cert == nil:
		return stored, nil
	case set.State == nil:
		return stored, d.missing(stateFile)
	case set.Chain == nil:
		return stored, d.missing(chainFile)
	}
	certs, err := pki.ParseCertificates(set.Cert)
	if err != nil {
		return stored, d.refuse(certFile, err)
	}
	if stored.Chain, err = pki.ParseCertificates(set.Chain); err != nil {
		return stored, d.refuse(chainFile, err)
	}
	stored.Cert = certs[0]
	return stored, nil
}

const recoveryHint = "restore it from a copy, or get a token (`scout-hub token create --recover AGENT`) and run `scout enroll --replace`. Nothing was changed."

func (d *Dir) refuse(name string, cause error) error {
	if errors.Is(cause, errNewer) {
		return fault.LocalState.Errorf("%s %w", d.pathOf(name), cause).Hint("upgrade scout. Nothing was changed.")
	}
	return fault.LocalState.Errorf("%s is damaged: %w", d.pathOf(name), cause).Hint(recoveryHint)
}

func (d *Dir) missing(name string) error {
	return fault.LocalState.Errorf("%s is missing", d.pathOf(name)).Hint(recoveryHint)
}
