package statedir

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
)

// Any user who can read the parent directory can lock a byte of it. So a claim counts only if /proc shows it in
// the hands of a user as whom this directory's Scout could run.

var (
	realUser  = regexp.MustCompile(`(?m)^Uid:\s+(\d+)`)
	openFlags = regexp.MustCompile(`(?m)^flags:\s+([0-7]+)`)
	lockStart = regexp.MustCompile(`(?m)^lock:.* OFDLCK .* (\d+) \d+$`)
)

// scoutUsers are root, the caller, the service's account and the owners of some directories.
func scoutUsers(dirs []fs.FileInfo) []string {
	users := []string{"0", strconv.Itoa(os.Geteuid())}
	if service, err := user.Lookup(layout.Program); err == nil {
		users = append(users, service.Uid)
	}
	for _, dir := range dirs {
		users = append(users, strconv.FormatUint(uint64(statOf(dir).Uid), 10))
	}
	return users
}

// locksHeldBy returns the offsets at which these users' processes have locked a directory.
func locksHeldBy(users []string, dir fs.FileInfo) (offsets []int64) {
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	for _, process := range processes {
		if !slices.Contains(users, firstMatch(realUser, readProc(process, "status"))) {
			continue
		}
		descriptors, _ := os.ReadDir(filepath.Join(process, "fdinfo")) // it may have ended, or be hidden
		for _, fd := range descriptors {
			info := readProc(process, "fdinfo", fd.Name())
			offset, err := strconv.ParseInt(firstMatch(lockStart, info), 10, 64)
			// Without O_CLOEXEC it may be another user's, which a set-user-ID program has inherited.
			if flags, _ := strconv.ParseInt(firstMatch(openFlags, info), 8, 64); err != nil || flags&syscall.O_CLOEXEC == 0 {
				continue
			}
			if opened, err := os.Stat(filepath.Join(process, "fd", fd.Name())); err == nil && os.SameFile(opened, dir) {
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets
}

func readProc(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...)) // what has gone holds nothing
	return string(content)
}

func firstMatch(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}
