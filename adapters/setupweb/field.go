package setupweb

import (
	"bytes"
	"crypto/rand"
	"errors"
	"strings"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/pki"
)

// inputType is the type attribute of an input.
type inputType string

const (
	textInput     inputType = "text"
	passwordInput inputType = "password"
	fileInput     inputType = "file"
)

// field is one input. Only a text field has a Value, so no secret returns to the browser.
type field struct {
	Name, Label, Help, Value string
	Type                     inputType
	Fixed, Focus             bool
	Problem                  *problem
	Warning                  *localweb.Problem
	// Kept is the file or the secret in effect, which the next try may use again.
	Kept *kept
}

// kept stays in the Hub's memory. The page has only its ID, in a checkbox, and a try uses it only if it sends that ID.
// So nothing is used that the form did not show, even if the page is open twice.
type kept struct {
	ID string
	input
	// summary says what a file turned out to hold.
	summary string
}

// KeepName is the name of the checkbox for Kept.
func (f field) KeepName() string { return "keep_" + f.Name }

// KeptLabel is that checkbox's label.
func (f field) KeptLabel() string {
	if f.Type != fileInput {
		return "Use the one that is kept"
	}
	return "Kept from your last try: " + f.Kept.fileName + f.Kept.summary + ". Choose a file only to replace it."
}

func (f *field) fix(value string) {
	f.Value, f.Help, f.Fixed = value, "Set in this Hub's config.", true
}

// fill takes the field's value from a submission, or else from what the last try kept.
func (f *field) fill(sent submission, last *kept) {
	in, keep := sent[f.Name], sent.text(f.KeepName())
	switch {
	case f.Fixed:
		return
	case f.Type == textInput:
		f.Value = strings.TrimSpace(string(in.content))
	case !in.isZero():
		f.Kept = &kept{ID: rand.Text(), input: in}
		if last != nil && last.fileName == in.fileName && bytes.Equal(last.content, in.content) {
			f.Kept.ID = last.ID // the page may be the answer to either half of a double click
		}
	case last != nil && keep == last.ID:
		in = last.input
		f.Kept = &kept{ID: last.ID, input: in}
	case keep != "":
		f.refuse("What you gave here before is no longer kept.", "The form was sent from another tab since. Give it again.")
	}
	switch {
	case in.tooLarge && f.Type == fileInput:
		f.refuse("The file is larger than "+maxFieldText+".", "A certificate chain or a key takes a few kilobytes. Check that it is the right file.")
	case in.tooLarge:
		f.refuse("This is longer than "+maxFieldText+".", "Check what was pasted here.")
	case in.fileName != "" && len(in.content) == 0:
		f.refuse("The file is empty.", "Check that it is the right file, and that it was copied whole.")
	}
}

// given is the file or the secret in effect. It is zero if there is none.
func (f *field) given() input {
	if f.Kept == nil {
		return input{}
	}
	return f.Kept.input
}

// refuse notes a problem, unless the field has one. The first is the cause of any that follow.
func (f *field) refuse(message, hint string) {
	if f.Problem == nil {
		f.Problem = &problem{Problem: localweb.Problem{Message: message, Hint: hint}}
	}
}

// fail is refuse for an error, which may be nil.
func (f *field) fail(err error) {
	if f.Problem == nil && err != nil {
		f.Problem = problemOf(err)
	}
}

// problem is an error beside a field. It may have a command to copy, and what to do once that has run.
type problem struct {
	localweb.Problem
	Command, Then string
}

// problemOf replaces the hints that were written for a command line.
func problemOf(err error) *problem {
	p := &problem{Problem: *localweb.ProblemOf(err)}
	switch file, convertible := errors.AsType[pki.Convertible](err); {
	case convertible:
		p.Hint, p.Command, p.Then = "In the file's folder, convert it with", file.Command, "Then choose "+file.Output+" here."
		if file.CertificateAndKey {
			p.Then = "Then choose " + file.Output + " as both the certificate and the key."
		}
	case errors.Is(err, pki.ErrNotCA):
		p.Hint, p.Command = "The Hub signs certificates, so it needs a CA. Let it generate one, or request one with", pki.RequestCACommand
		p.Then = "Have your PKI sign issuing.csr as a CA. Then choose the new certificate with its chain, and issuing.key as the key."
	case errors.Is(err, ca.ErrNoKey):
		p.Message, p.Hint = "The CA's private key is missing.", "Choose its file. This Hub did not make the key of any of these certificates."
	}
	return p
}
