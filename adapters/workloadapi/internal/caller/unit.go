package caller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	// busTimeout ends a lookup, with its wait for a turn.
	busTimeout = 5 * time.Second
	// busGrace is how long a caller that has other identities waits for its unit.
	busGrace = 250 * time.Millisecond

	systemd = "org.freedesktop.systemd1"
)

// unit is systemd's answer: the system service that a process is in, or why none counts.
type unit struct {
	name, none string
	// exited is closed when the process ends.
	exited chan struct{}
}

// Unit is what is known of a caller's system service. One of the first three fields is set.
type Unit struct {
	Name string
	// None says why the caller is in no service that counts.
	None string
	// Err says why that is not known.
	Err error
	// Changed is closed when asking again may give another answer. It can be nil.
	Changed <-chan struct{}
}

// Unit asks systemd once for each connection. If hurried, it waits briefly, and not at all while systemd is slow.
func (c *Caller) Unit(ctx context.Context, hurried bool) Unit {
	gone := Unit{None: "the process that connected has ended"}
	switch {
	case c.PID == 0:
		return Unit{None: "the caller is in a PID namespace that Scout cannot see"}
	case c.process == nil:
		return Unit{None: "the process that connected has ended, or this kernel has no pidfd"}
	}
	c.mu.Lock()
	if c.unit == nil || c.unit.stale() && c.unit.err != nil {
		c.unit = start(c.findUnit)
	}
	l := c.unit
	c.mu.Unlock()

	limit := busTimeout
	if hurried {
		if limit = busGrace; c.host.busSlow.Load() {
			limit = 0
		}
	}
	answered := l.await(ctx, limit)
	if !answered && limit > 0 && ctx.Err() == nil {
		c.host.busSlow.Store(true)
	}
	switch {
	// This comes after systemd's answer: only a process that still lives is sure to have had the pid then.
	case !c.alive():
		return gone
	case !answered:
		return Unit{Err: errors.New("systemd has not answered over D-Bus"), Changed: l.done}
	case l.err != nil:
		return Unit{Err: fmt.Errorf("cannot ask systemd over D-Bus: %w", l.err)}
	}
	return Unit{Name: l.value.name, None: l.value.none, Changed: l.value.exited}
}

func (c *Caller) findUnit() (unit, error) {
	ctx, cancel := context.WithTimeout(c.open, busTimeout)
	defer cancel()
	release, err := c.host.takeTurn(ctx, c.UID)
	if err != nil {
		return unit{}, err
	}
	defer release()
	found, err := askSystemd(ctx, c.host.bus, c.Credentials)
	if err != nil {
		return unit{}, err
	}
	c.host.busSlow.Store(false)
	if found.name != "" {
		found.exited = make(chan struct{})
		go func() {
			defer close(found.exited)
			c.awaitExit()
		}()
	}
	return found, nil
}

func (h *Host) takeTurn(ctx context.Context, uid uint32) (release func(), err error) {
	mine := make(chan struct{})
	for {
		h.mu.Lock()
		earlier := h.asking[uid]
		if earlier == nil {
			h.asking[uid] = mine
		}
		h.mu.Unlock()
		if earlier == nil {
			break
		}
		select {
		case <-earlier:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	leave := func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.asking, uid)
		close(mine)
	}
	select {
	case h.busTurns <- struct{}{}:
		return func() { <-h.busTurns; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

// askSystemd asks the system's manager, to which a user's own units are all part of user@UID.service.
// It connects each time, so a bus that froze or restarted leaves nothing to repair.
func askSystemd(ctx context.Context, address string, peer Credentials) (unit, error) {
	bus, err := dbus.Connect(address, dbus.WithContext(ctx))
	if err != nil {
		return unit{}, err
	}
	defer bus.Close()
	if err := checkSamePIDs(ctx, bus); err != nil {
		return unit{}, err
	}
	var path dbus.ObjectPath
	err = bus.Object(systemd, "/org/freedesktop/systemd1").
		CallWithContext(ctx, systemd+".Manager.GetUnitByPID", dbus.FlagNoAutoStart, uint32(peer.PID)).Store(&path)
	if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == systemd+".NoUnitForPID" {
		return unit{none: "the caller is in no unit"}, nil
	}
	if err != nil {
		return unit{}, err
	}
	id, err := property[string](ctx, bus.Object(systemd, path), "Unit", "Id")
	if err != nil {
		return unit{}, err
	}
	if !strings.HasSuffix(id, ".service") {
		return unit{none: fmt.Sprintf("the caller is in %s, which is not a service", id)}, nil
	}
	uid, err := property[uint32](ctx, bus.Object(systemd, path), "Service", "UID")
	if err != nil {
		return unit{}, err
	}
	if uid == math.MaxUint32 { // the service has no User=
		uid = 0
	}
	if uid != peer.UID {
		return unit{none: fmt.Sprintf("the caller is in %s, but not as that service's user (uid %d)", id, uid)}, nil
	}
	return unit{name: id}, nil
}

// checkSamePIDs fails in a container that has the host's bus, to which a caller's pid names some other process.
func checkSamePIDs(ctx context.Context, bus *dbus.Conn) error {
	var pid uint32
	err := bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetConnectionUnixProcessID", 0, bus.Names()[0]).Store(&pid)
	if _, unknown := errors.AsType[dbus.Error](err); unknown || err == nil && int(pid) != os.Getpid() {
		return errors.New("the bus does not know Scout by its pid, so it is in another PID namespace")
	}
	return err
}

func property[T any](ctx context.Context, object dbus.BusObject, kind, name string) (value T, err error) {
	err = object.CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", dbus.FlagNoAutoStart, systemd+"."+kind, name).Store(&value)
	return value, err
}
