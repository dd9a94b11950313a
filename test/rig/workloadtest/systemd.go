package workloadtest

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/godbus/dbus/v5"

	"cyphers.example/scout/test/rig"
)

const (
	systemdName = "org.freedesktop.systemd1"
	busConfig   = `<busconfig><listen>%s</listen><auth>EXTERNAL</auth>
<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`
)

// NoUser is the UID of a service without User=.
const NoUser = math.MaxUint32

// Systemd answers as the system's manager does, on a real dbus-daemon.
type Systemd struct {
	Address string
	// Asked counts the questions about a pid.
	Asked atomic.Int32
	// Pause holds back the answers while it is locked.
	Pause sync.RWMutex

	daemon *os.Process
	bus    *dbus.Conn
	mu     sync.Mutex
	units  map[uint32]dbus.ObjectPath
}

// StartSystemd knows no process at first.
func StartSystemd(t testing.TB) *Systemd { return startSystemd(t, 0) }

// StartForeignSystemd has its bus in another PID namespace than the test, which needs root.
func StartForeignSystemd(t testing.TB) *Systemd { return startSystemd(t, syscall.CLONE_NEWPID) }

func startSystemd(t testing.TB, namespaces uintptr) *Systemd {
	rig.Need(t, "dbus-daemon")
	dir := rig.ShortTempDir(t)
	s := &Systemd{Address: "unix:path=" + filepath.Join(dir, "bus"), units: map[uint32]dbus.ObjectPath{}}
	config := filepath.Join(dir, "bus.conf")
	rig.OK(t, os.WriteFile(config, fmt.Appendf(nil, busConfig, s.Address), 0o600))
	daemon := exec.Command("dbus-daemon", "--nofork", "--nopidfile", "--nosyslog", "--config-file", config)
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Cloneflags: namespaces}
	rig.OK(t, daemon.Start())
	s.daemon = daemon.Process
	t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() })
	rig.Eventually(t, "the bus to start", func() bool {
		var err error
		s.bus, err = dbus.Connect(s.Address)
		return err == nil
	})
	t.Cleanup(func() { s.bus.Close() })
	rig.OK(t, s.bus.ExportMethodTable(map[string]any{"GetUnitByPID": s.unitOf}, "/org/freedesktop/systemd1", systemdName+".Manager"))
	rig.Must(s.bus.RequestName(systemdName, dbus.NameFlagDoNotQueue))
	return s
}

func (s *Systemd) unitOf(pid uint32) (dbus.ObjectPath, *dbus.Error) {
	s.Asked.Add(1)
	s.Pause.RLock()
	defer s.Pause.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.units[pid] == "" {
		return "", dbus.NewError(systemdName+".NoUnitForPID", nil)
	}
	return s.units[pid], nil
}

// Place puts a process in a unit that runs as uid.
func (s *Systemd) Place(pid int, unit string, uid uint32) {
	path := dbus.ObjectPath(fmt.Sprintf("/org/freedesktop/systemd1/unit/of_%d", pid))
	get := func(kind, name string) (dbus.Variant, *dbus.Error) {
		switch {
		case kind == systemdName+".Unit" && name == "Id":
			return dbus.MakeVariant(unit), nil
		case kind == systemdName+".Service" && name == "UID" && filepath.Ext(unit) == ".service":
			return dbus.MakeVariant(uid), nil
		}
		return dbus.Variant{}, dbus.NewError("org.freedesktop.DBus.Error.UnknownProperty", nil)
	}
	rig.Check(s.bus.ExportMethodTable(map[string]any{"Get": get}, path, "org.freedesktop.DBus.Properties"))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.units[uint32(pid)] = path
}

// Freeze stops the bus, whose socket still takes connections.
func (s *Systemd) Freeze() { rig.Check(s.daemon.Signal(syscall.SIGSTOP)) }
