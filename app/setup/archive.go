package setup

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// A backup is one gzip stream of:
//
//	scout-hub backup 1
//	the manifest, as a line of JSON
//	the store's export
//	sha256:<hex of all the above>
//
// It names no file, so it cannot control where a restore writes.
const (
	magic         = "scout-hub backup "
	archiveFormat = 1
	gzipMagic     = "\x1f\x8b"

	maxHeader   = 16 << 20
	trailerSize = len("sha256:\n") + 2*sha256.Size
)

// Manifest describes a backup.
type Manifest struct {
	TakenAt time.Time `json:"taken_at"`
	policy.Pins
	// Keys are the ring's files, which are secret.
	Keys map[pki.Fingerprint]ports.KeyRef `json:"keys"`
	// Lacking are the workloads' keys that the Hub did not have.
	Lacking []pki.Fingerprint `json:"lacking_keys,omitempty"`
}

// Held lists the keys in the backup.
func (m Manifest) Held() []pki.Fingerprint { return slices.Collect(maps.Keys(m.Keys)) }

func writeArchive(w io.Writer, manifest Manifest, export func(io.Writer) error) error {
	header, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for an unknown level
	sum := sha256.New()
	summed := io.MultiWriter(sum, packed)
	if _, err := fmt.Fprintf(summed, "%s%d\n%s\n", magic, archiveFormat, header); err != nil {
		return err
	}
	if err := export(summed); err != nil {
		return err
	}
	if _, err := packed.Write(trailer(sum)); err != nil {
		return err
	}
	return packed.Close()
}

func trailer(sum hash.Hash) []byte { return fmt.Appendf(nil, "sha256:%x\n", sum.Sum(nil)) }

// ErrNotBackup is the error for a file that does not begin like a backup.
var ErrNotBackup = fault.LocalState.Errorf("this is not a backup of a Hub").
	Hint("give a file that `scout-hub backup` wrote, as it wrote it: still compressed")

// Archive is a backup that is being read. Its content is unverified until Read has returned io.EOF.
type Archive struct {
	Manifest
	rest *bufio.Reader
	sum  hash.Hash
	end  error
}

// OpenArchive reads a backup's manifest.
func OpenArchive(r io.Reader) (*Archive, error) {
	// Package gzip takes any file of under ten bytes for a stream that was cut short.
	packed := bufio.NewReader(r)
	if start, _ := packed.Peek(len(gzipMagic)); !strings.HasPrefix(gzipMagic, string(start)) {
		return nil, ErrNotBackup
	}
	unpacked, err := gzip.NewReader(packed)
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.EOF) {
		return nil, ErrNotBackup
	} else if err != nil {
		return nil, damaged(err)
	}
	limited := &io.LimitedReader{R: unpacked, N: maxHeader}
	a := &Archive{rest: bufio.NewReaderSize(limited, 64<<10), sum: sha256.New()}
	if err := a.readHeader(); err != nil {
		return nil, err
	}
	limited.N = math.MaxInt64
	return a, nil
}

func (a *Archive) readHeader() error {
	if start, _ := a.rest.Peek(len(magic)); !strings.HasPrefix(magic, string(start)) {
		return ErrNotBackup
	}
	first, err := a.line()
	if err != nil {
		return err
	}
	switch format, _ := strconv.Atoi(strings.TrimPrefix(string(first), magic)); {
	case format > archiveFormat:
		return fault.LocalState.Errorf("the backup is from a newer release: its format is %d, and this program reads up to %d", format, archiveFormat).
			Hint("upgrade scout-hub")
	case format < 1:
		return damaged(errors.New("it has no format number"))
	}
	second, err := a.line()
	if err != nil {
		return err
	}
	// The decoder's error is left out, since it may quote a key.
	if json.Unmarshal(second, &a.Manifest) != nil || a.CA.IsZero() || len(a.Keys[a.Signer]) == 0 || slices.Contains(a.Held(), pki.Fingerprint{}) {
		return damaged(errors.New("its manifest cannot be read"))
	}
	return nil
}

func (a *Archive) line() ([]byte, error) {
	line, err := a.rest.ReadBytes('\n')
	if err != nil {
		return nil, damaged(err)
	}
	a.sum.Write(line)
	return line[:len(line)-1], nil
}

// Read yields the store's export. It ends in io.EOF only if the whole backup is intact.
func (a *Archive) Read(p []byte) (int, error) {
	if a.end != nil {
		return 0, a.end
	}
	// The last bytes seen are always held back, since they may be the trailer.
	ahead, err := a.rest.Peek(trailerSize + 1)
	switch {
	case err == nil:
		n, _ := a.rest.Read(p[:min(len(p), a.rest.Buffered()-trailerSize)])
		a.sum.Write(p[:n])
		return n, nil
	case !errors.Is(err, io.EOF):
		a.end = damaged(err)
	case !bytes.Equal(ahead, trailer(a.sum)):
		a.end = damaged(errors.New("its checksum does not match"))
	default:
		a.end = io.EOF
	}
	return 0, a.end
}

// Verify reads what is left, and fails unless the whole backup is intact.
func (a *Archive) Verify() error {
	_, err := io.Copy(io.Discard, a)
	return err
}

func damaged(cause error) error {
	const hint = "copy it again from where it is kept, or use another backup"
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		// The cause is not wrapped, so that no reader mistakes it for a normal end of file.
		return fault.LocalState.Errorf("the backup is cut short").Hint(hint)
	}
	return fault.LocalState.Errorf("the backup is damaged: %w", cause).Hint(hint)
}
