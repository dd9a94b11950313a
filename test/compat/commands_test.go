//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestNoCommandFlagOrConfigKeyIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		for _, program := range []string{"scout", "scout-hub"} {
			released := release.usages(t, program)
			wantKept(t, "command or flag", released, today(t).usages(t, program))

			var keys []string
			for _, usage := range released {
				if _, flag, ok := strings.Cut(usage, " --"); ok {
					keys = append(keys, strings.ReplaceAll(flag, "-", "_"))
				}
			}
			// A section such as [[users]] has no flag, but the release's manual shows it.
			for _, page := range rig.Must(filepath.Glob(filepath.Join(release.src, "docs", "*.md"))) {
				for _, match := range sectionLine.FindAllStringSubmatch(read(t, page), -1) {
					keys = append(keys, match[1])
				}
			}
			slices.Sort(keys)
			keys = release.knownKeys(t, program, slices.Compact(keys))
			wantKept(t, "config key of "+program, keys, today(t).knownKeys(t, program, keys))
		}
	})
}

var (
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: \S+)?  `)
	sectionLine = regexp.MustCompile(`(?m)^\[+([a-z_]+)\]+$`)
)

// usages lists a command, those under it, and each of them with each of its flags, as --help shows them.
func (v version) usages(t *testing.T, path string) []string {
	help := v.run(t, append(strings.Fields(path), "--help")...).OK().Stdout
	section := func(title string) string {
		_, rest, _ := strings.Cut(help, "\n"+title+":\n")
		body, _, _ := strings.Cut(rest, "\n\n")
		return body + "\n"
	}
	usages := []string{path}
	for _, match := range flagLine.FindAllStringSubmatch(section("Flags")+section("Global Flags"), -1) {
		for _, flag := range without(match[1:], []string{""}) {
			usages = append(usages, path+" "+flag)
		}
	}
	for _, sub := range programs.Subcommands(help) {
		usages = append(usages, v.usages(t, path+" "+sub.Name)...)
	}
	return usages
}

// knownKeys are those of which a program complains differently than of a made-up config key.
// The file's second key is always unknown, so the command never runs.
func (v version) knownKeys(t *testing.T, program string, keys []string) []string {
	file := write(t, "")
	reader := map[string]string{"scout": "status", "scout-hub": "fingerprint"}[program]
	complaint := func(key string) string {
		rig.OK(t, os.WriteFile(file, []byte(key+" = 'x'\nnever_known = 'x'"), 0o600))
		return v.run(t, program, reader, "--config", file, "--data-dir", filepath.Dir(file)).Stderr
	}
	const madeUp = "made_up_key"
	unknown := complaint(madeUp)
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return complaint(key) == strings.ReplaceAll(unknown, madeUp, key) })
}

// The constants of the exit codes are part of the Go API. This shows that failures still lead to them.
func TestAFailureKeepsItsExitCode(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		released, current := release.exitCodes(t), today(t).exitCodes(t)
		for failure, code := range released {
			if code == 0 || current[failure] != code {
				t.Errorf("%s: the release exits with %d, and today's build with %d", failure, code, current[failure])
			}
		}
	})
}

func (v version) exitCodes(t *testing.T) map[string]int {
	hub := v.newHub(t).Init().Serve()
	valid := hub.Invite()
	enroll := func(change func(*programs.Invitation), args ...string) int {
		invitation := valid
		change(&invitation)
		return v.newScout(t).Enroll(invitation, args...).Exit
	}
	return map[string]int{
		"an unknown flag":  v.run(t, "scout", "status", "--made-up").Exit,
		"an unknown agent": hub.Do("agent", "show", "nobody").Exit,
		"a closed port":    enroll(func(i *programs.Invitation) { i.HubURL = "https://" + rig.FreeAddr(t) }),
		"a plain port":     enroll(func(i *programs.Invitation) { i.HubURL = "https://" + hub.PKIAddr }),
		"a wrong pin":      enroll(func(i *programs.Invitation) { i.CA = i.Signer }),
		"a revoked token": enroll(func(i *programs.Invitation) {
			*i = hub.Invite()
			hub.Do("token", "revoke", i.ID).OK()
		}),
		"a missing TPM":      enroll(func(*programs.Invitation) {}, "--key-store", "tpm:?device="+filepath.Join(t.TempDir(), "none")),
		"no identity":        v.newScout(t).Do("status").Exit,
		"a damaged backup":   v.newHub(t).Do("restore", write(t, "no backup")).Exit,
		"a second init":      hub.Do("init", "--host", "127.0.0.1").Exit,
		"a refused password": hub.Do("agent", "list", "--user", "nobody", "--password-file", write(t, password)).Exit,
	}
}
