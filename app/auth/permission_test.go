package auth

import (
	"testing"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/lineage"
)

func TestRecoveryTokensAreHiddenOnlyFromAnEnroller(t *testing.T) {
	tokens := func(yield func(lineage.TokenRecord, error) bool) {
		if yield(lineage.TokenRecord{Recovers: "agent"}, nil) {
			yield(lineage.TokenRecord{}, nil)
		}
	}
	for role, want := range map[account.Role]int{account.Admin: 2, account.Viewer: 2, account.Enroller: 1} {
		seen := 0
		for token, err := range VisibleTokens(role, tokens) {
			if err != nil {
				t.Fatal(err)
			}
			if seen++; role == account.Enroller && token.Recovers != "" {
				t.Error("an enroller sees a recovery token")
			}
		}
		if seen != want {
			t.Errorf("%s sees %d tokens, want %d", role, seen, want)
		}
	}
}

func TestAPermissionThatIsNotSetIsOnlyAnAdmins(t *testing.T) {
	for _, permission := range []Permission{0, 99} {
		if roles := permission.Roles(); len(roles) > 0 {
			t.Errorf("permission %d is given to %v", permission, roles)
		}
	}
}
