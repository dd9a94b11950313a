package auth

import (
	"testing"
)

func TestAPermissionThatIsNotSetIsOnlyAnAdmins(t *testing.T) {
	for _, permission := range []Permission{0, 99} {
		if roles := permission.Roles(); len(roles) > 0 {
			t.Errorf("permission %d is given to %v", permission, roles)
		}
	}
}
