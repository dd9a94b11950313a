package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	_ "embed" // for the script
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"text/template"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/scout/packaging"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

//go:embed installer.sh.tmpl
var installerTemplate string

// installer is what the script's template is filled from.
type installer struct {
	wire.EnrollInfo
	Binaries []scoutBinary
}

func (i installer) script() (*strings.Builder, error) {
	parsed, err := template.New("installer").Funcs(template.FuncMap{"quote": text.ShellWord}).Parse(installerTemplate)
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

// FilesUnit is changed likewise.
func (installer) FilesUnit() string {
	return strings.Replace(packaging.FilesUnit, "ExecStart=/usr/", "ExecStart=/usr/local/", 1)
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

// machines are the architectures that the script can tell apart.
var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

const binaryHint = "give --binary amd64=FILE or --binary arm64=FILE; `make dist` builds dist/scout-linux-ARCH"

// scoutBinary is a scout that was checked to be for its architecture.
type scoutBinary struct {
	Arch    string
	content []byte
	dynamic bool
}

// readBinaries takes files by architecture. With none, it takes the scout beside this program.
func readBinaries(files map[string]string) ([]scoutBinary, error) {
	if len(files) == 0 {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		files = map[string]string{runtime.GOARCH: filepath.Join(filepath.Dir(self), "scout")}
	}
	var binaries []scoutBinary
	for _, arch := range slices.Sorted(maps.Keys(files)) {
		binary, err := readBinary(arch, files[arch])
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, binary)
	}
	return binaries, nil
}

func readBinary(arch, path string) (scoutBinary, error) {
	refuse := func(format string, args ...any) (scoutBinary, error) {
		return scoutBinary{}, fault.Usage.Errorf(format, args...).Hint(binaryHint)
	}
	machine, known := machines[arch]
	if !known {
		return refuse("the installer does not know the architecture %q", arch)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return refuse("cannot read the scout for %s: %w", arch, err)
	}
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return refuse("%s is not a whole Linux program (ELF): %w", path, err)
	}
	if file.Machine != machine {
		return refuse("%s is not for %s: its machine is %s", path, arch, file.Machine)
	}
	if info, err := buildinfo.Read(bytes.NewReader(content)); err != nil || !strings.HasSuffix(info.Path, "/cmd/scout") {
		return refuse("%s is another program than scout", path)
	}
	dynamic := slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	return scoutBinary{arch, content, dynamic}, nil
}
