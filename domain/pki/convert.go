package pki

import (
	"bytes"
	"path"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Convertible is the error for a file that the Hub reads only once openssl has converted it.
type Convertible struct {
	// Command writes the file Output into the current directory.
	Command, Output string
	// CertificateAndKey is set if Output holds both.
	CertificateAndKey bool

	why string
}

func (c Convertible) Error() string { return c.why }

// convertible builds the command. What the filters make of the file goes to another, which leaves the standard
// input free for the password.
func convertible(why, tool, name string, filters []string) Convertible {
	in, first, output := text.ShellWord(name), "", path.Base(name)+".converted.pem"
	if len(filters) > 0 {
		filters[0] += " < " + in
		in = text.ShellWord(path.Base(name) + ".decoded")
		first = strings.Join(filters, " | ") + " > " + in + " && "
	}
	return Convertible{why: why, Output: output, Command: first + "openssl " + tool + " -in " + in + " -out " + text.ShellWord(output)}
}

func (c Convertible) withHint(verb string) error {
	use := "give that file"
	if c.CertificateAndKey {
		use += " as both the certificate and the key"
	}
	return fault.Usage.Errorf("%w", c).Hint("%s it with `%s`, and %s", verb, c.Command, use)
}

func errPKCS7(name string, der, content []byte) error {
	const indefinite = 0x80
	if der[1] != indefinite {
		return fault.Usage.Errorf("the file is PKCS#7, and is cut short or damaged").Hint("copy it again")
	}
	return convertible("the file is PKCS#7 in BER, which the Hub does not read", "pkcs7 -print_certs -inform der", name, toDER(content)).withHint("convert")
}

func errPKCS12(name string, der, content []byte) error {
	tool := "pkcs12 -nodes"
	if bytes.Contains(der, []byte(derRC2)) { // as older Windows and Java write it
		tool += " -legacy"
	}
	c := convertible("the file is PKCS#12 (.pfx or .p12), which the Hub does not read", tool, name, toDER(content))
	c.CertificateAndKey = true
	return c.withHint("convert")
}

// toPEM lists the shell filters after which openssl reads a PEM file as blocks does.
func toPEM(content []byte) (filters []string) {
	if bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff")) {
		filters = append(filters, "iconv -f utf-16 -t utf-8")
	}
	if decoded := text.Decode(content); bytes.Contains(decoded, []byte(" -----BEGIN")) || bytes.Contains(decoded, []byte("\t-----BEGIN")) {
		filters = append(filters, "sed 's/^[[:blank:]]*//'")
	}
	return filters
}

// toDER lists the shell filters that make DER of a file.
func toDER(content []byte) []string {
	if bytes.Equal(binaryForm(content), content) {
		return nil
	}
	filters := toPEM(content)
	if bytes.Contains(text.Decode(content), []byte("-----BEGIN")) {
		filters = append(filters, "sed '/-----BEGIN/,/-----END/!d; /-----/d'")
	}
	return append(filters, "base64 -di")
}
