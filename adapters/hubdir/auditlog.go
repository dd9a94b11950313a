package hubdir

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

const loggedEventFile = "audit-log.id"

// LoggedEvent is the last audit event that this Hub wrote to its own log. It is 0 if that is not known.
func (d *Dir) LoggedEvent() (audit.ID, error) {
	content, err := d.read(loggedEventFile)
	if errors.Is(err, ports.ErrNotFound) {
		return 0, nil
	}
	id, _ := strconv.ParseUint(strings.TrimSpace(string(content)), 10, 63) // a damaged file is as good as none
	return audit.ID(id), err
}

// SetLoggedEvent stores what LoggedEvent returns.
func (d *Dir) SetLoggedEvent(id audit.ID) error {
	return d.write(loggedEventFile, fmt.Appendln(nil, id))
}
