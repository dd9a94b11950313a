package setupweb

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const (
	// maxField leaves room for a whole CA bundle.
	maxField     = 1 << 20
	maxFieldText = "1 MiB"
	// maxBody bounds what is read and discarded to reach the fields that follow a file that is too large.
	maxBody = 1 << 30
)

// input is what the browser sent for one field.
type input struct {
	fileName string
	content  []byte
	tooLarge bool // content is then empty
}

func (in input) isZero() bool { return in.fileName == "" && len(in.content) == 0 && !in.tooLarge }

// submission is a form as it was sent, by field name.
type submission map[string]input

func (s submission) text(name string) string { return string(s[name].content) }

// digest is the same for a form that is sent twice.
func (s submission) digest() [sha256.Size]byte {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(hash, "%q %q %q\n", name, s[name].fileName, s[name].content)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// readSubmission reads the named fields into memory. ParseMultipartForm would put a large key file in a temporary file.
func readSubmission(w http.ResponseWriter, r *http.Request, names []string) (submission, error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	parts, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return readURLEncoded(w, r, names)
	} else if err != nil {
		return nil, err
	}
	sent := submission{}
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives a wrapped EOF
			return sent, nil
		} else if err != nil {
			return nil, err
		}
		// A browser writes a quotation mark in a file's name as %22.
		in := input{fileName: strings.ReplaceAll(part.FileName(), "%22", `"`)}
		if in.content, err = io.ReadAll(io.LimitReader(part, maxField+1)); err != nil {
			return nil, err
		}
		if in.tooLarge = len(in.content) > maxField; in.tooLarge {
			in.content = nil
		}
		if slices.Contains(names, part.FormName()) {
			sent[part.FormName()] = in
		} else if in.tooLarge {
			return nil, errors.New("an unknown field is too large")
		}
	}
}

// readURLEncoded reads a form without files, as a script may send it.
func readURLEncoded(w http.ResponseWriter, r *http.Request, names []string) (submission, error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxField)
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	sent := submission{}
	for _, name := range names {
		sent[name] = input{content: []byte(r.PostForm.Get(name))}
	}
	return sent, nil
}
