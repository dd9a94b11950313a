package reference

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig/programs"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/reference.md")

func TestTheReferenceIsInStepWithThePrograms(t *testing.T) {
	scout, hub := both(t)
	page := read(t, "docs/reference.md")
	for name, table := range map[string]string{
		"ports": ports(t, hub), "settings": settingsTable(), "intervals": intervals(t), "scout": commands(scout), "scout-hub": commands(hub),
	} {
		begin, end := "<!-- "+name+" -->\n", "<!-- end -->"
		before, rest, begun := strings.Cut(page, begin)
		held, after, ended := strings.Cut(rest, end)
		if !begun || !ended {
			t.Fatalf("docs/reference.md has no place for %s", name)
		}
		if held != table && !*update {
			t.Errorf("the part on %s is out of step: run `go test ./test/reference -update`", name)
		}
		page = before + begin + table + end + after
	}
	if *update {
		if err := os.WriteFile(filepath.Join(programs.Root(t), "docs/reference.md"), []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(programs.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.NewReplacer("|", `\|`, "<", `\<`).Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func heading(cells ...string) string {
	return row(cells...) + strings.Repeat("|---", len(cells)) + "|\n"
}

func ports(t *testing.T, hub *command) string {
	leaves := hub.leaves()
	serve := leaves[slices.IndexFunc(leaves, func(c *command) bool { return c.path == "scout-hub serve" })]
	transports := map[string]string{
		"--enroll-addr": "TLS 1.3", "--nats-addr": "NATS over mTLS", "--pki-addr": "HTTP", "--admin-addr": "TLS 1.3",
		"--cluster-addr": "NATS over mTLS", "--metrics-addr": "HTTP", "--setup-addr": "HTTP",
	}
	table := heading("Flag of `serve`", "Default", "Transport", "Is the")
	for _, o := range serve.flags {
		if meaning, value, _ := strings.Cut(o.meaning, " (default"); strings.HasSuffix(o.name, "-addr") {
			if transports[o.name] == "" {
				t.Errorf("the transport of %s is not known", o.name)
			}
			table += row("`"+o.name+"`", "`"+strings.Trim(strings.TrimPrefix(value, ":"), ` ")`)+"`", transports[o.name], meaning)
		}
	}
	return table
}

func settingsTable() string {
	table := heading("Setting", "Default", "From", "To", "Is the")
	for _, s := range append(settings.All(), settings.JWTLifetime(), settings.SessionTTL()) {
		table += row("`"+string(s.Name)+"`", span.Span(s.Default).String(), span.Span(s.Min).String(), span.Span(s.Max).String(), s.Meaning)
	}
	c := settings.MaxCertificates()
	table += row("`"+string(c.Name)+"`", fmt.Sprint(c.Default), fmt.Sprint(c.Min), fmt.Sprint(c.Max), c.Meaning)
	return table + row("`"+string(settings.JWTIssuer)+"`", "none", "", "", settings.JWTIssuerMeaning)
}

func intervals(t *testing.T) string {
	table := heading("What", "How long")
	for _, interval := range [][3]string{
		{"Life of the Hub's certificate", "domain/pki", "hubLife"},
		{"Life of a staple, an OCSP answer or a CRL", "domain/pki", "statusLife"},
		{"They are signed again, and on revocation, after", "app/ca", "resignInterval"},
		{"Life of the policy, which is signed again daily", "domain/policy", "life"},
		{"The Hub renews what is due every", "app/ca", "refreshInterval"},
		{"The Hub warns before its CA expires", "app/ca", "expiryNotice"},
		{"A Hub looks for revocations and other changes every", "app/state", "pollInterval"},
		{"A retired certificate raises no suspicion for", "domain/lineage", "Overlap"},
		{"Life of a TPM challenge", "domain/attest", "challengeLife"},
		{"Scout notices sleep or a step of the clock within", "app/agent", "pollInterval"},
		{"Scout's longest pause after a failed rotation", "app/agent", "maxRetryPause"},
		{"Scout's longest pause before it reconnects", "app/agent", "maxReconnectPause"},
		{"Scout waits for a CRL", "app/agent", "crlTimeout"},
		{"Either program waits for a TPM or an HSM", "adapters/keystore/internal/device", "Timeout"},
	} {
		table += row(interval[0], span.Span(duration(t, constants(t, interval[1])[interval[2]])).String())
	}
	return table
}

// constants are those of a package, by name.
func constants(t *testing.T, dir string) map[string]*ast.ValueSpec {
	found := map[string]*ast.ValueSpec{}
	paths, _ := filepath.Glob(filepath.Join(programs.Root(t), dir, "*.go"))
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, declared := range file.Decls {
			if group, ok := declared.(*ast.GenDecl); ok && group.Tok == token.CONST {
				for _, spec := range group.Specs {
					found[spec.(*ast.ValueSpec).Names[0].Name] = spec.(*ast.ValueSpec)
				}
			}
		}
	}
	return found
}

// duration works out a constant such as 5 * time.Minute.
func duration(t *testing.T, node ast.Node) time.Duration {
	units := map[string]time.Duration{"Millisecond": time.Millisecond, "Second": time.Second, "Minute": time.Minute, "Hour": time.Hour, "Day": span.Day}
	switch node := node.(type) {
	case *ast.ValueSpec:
		if node != nil {
			return duration(t, node.Values[0])
		}
	case *ast.BinaryExpr:
		if node.Op == token.MUL {
			return duration(t, node.X) * duration(t, node.Y)
		}
	case *ast.SelectorExpr:
		return units[node.Sel.Name]
	case *ast.BasicLit:
		if n, err := strconv.Atoi(node.Value); err == nil {
			return time.Duration(n)
		}
	}
	t.Fatal("an interval's constant is gone, or is no longer a plain product")
	return 0
}

// commands lists a program's commands, and then each flag once with those that take it.
func commands(program *command) string {
	leaves := program.leaves()
	short := func(text string) string { return "`" + strings.TrimPrefix(text, program.path+" ") + "`" }
	table := heading("Command", "Does")
	var options []option
	takers := map[option][]string{}
	for _, c := range leaves {
		table += row(short(c.usage), c.summary)
		for _, o := range c.flags {
			if takers[o] == nil {
				options = append(options, o)
			}
			takers[o] = append(takers[o], short(c.path))
		}
	}
	slices.SortStableFunc(options, func(a, b option) int { return strings.Compare(a.name, b.name) })
	table += "\n" + heading("Flag", "Of", "Meaning")
	for _, o := range options {
		of := strings.Join(takers[o], ", ")
		if len(takers[o]) > len(leaves)/2 {
			var others []string
			for _, c := range leaves {
				if !slices.Contains(takers[o], short(c.path)) {
					others = append(others, short(c.path))
				}
			}
			of = strings.TrimSuffix(fmt.Sprint("all but ", strings.Join(others, ", ")), " but ")
		}
		table += row("`"+strings.TrimSpace(o.name+" "+o.value)+"`", of, o.meaning)
	}
	return table
}
