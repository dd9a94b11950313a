package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	_ "embed" // for the script
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/scout/packaging"
)

//go:embed installer.sh.tmpl
var installerTemplate string

// installer is what the script's template is filled from.
type installer struct {
	wire.EnrollInfo
	Binaries []scoutBinary
}

func (i installer) script() (*strings.Builder, error) {
	parsed, err := template.New("installer").Funcs(template.FuncMap{"quote": shellWord}).Parse(installerTemplate)
	if err != nil {
		return nil, err
	}
	script := new(strings.Builder)
	return script, parsed.Execute(script, i)
}

// Unit is the service's unit, changed to run scout from /usr/local, since packages own /usr/bin.
func (installer) Unit() string {
	return strings.Replace(packaging.Unit, "ExecStart=/usr/", "ExecStart=/usr/local/", 1)
}

func (installer) Users() string       { return packaging.Users }
func (installer) Directories() string { return packaging.Directories }

func (b scoutBinary) SHA256() string { return fmt.Sprintf("%x", sha256.Sum256(b.content)) }

// Packed is the program, gzipped and in lines of base64.
func (b scoutBinary) Packed() (string, error) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if _, err := zipper.Write(b.content); err != nil {
		return "", err
	}
	if err := zipper.Close(); err != nil {
		return "", err
	}
	const bytesPerLine = 57 // 76 characters
	var lines []byte
	for chunk := range slices.Chunk(zipped.Bytes(), bytesPerLine) {
		lines = append(base64.StdEncoding.AppendEncode(lines, chunk), '\n')
	}
	return string(lines), nil
}
