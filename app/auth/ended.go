package auth

import (
	"context"
	"slices"

	"cyphers.example/scout/domain/account"
)

// Logins identifies the login of each stored user.
func (s *Service) Logins() []account.LoginID { return s.users.Get().Users.LoginIDs() }

// EndedAmong returns those of the logins whose user the database has lost, or has with another password.
func (s *Service) EndedAmong(ctx context.Context, logins []account.LoginID) ([]account.LoginID, error) {
	if err := s.Refresh(ctx); err != nil {
		return nil, err
	}
	return without(logins, s.Logins()), nil
}

// End refuses logins that another Hub found to have ended, until Refresh succeeds.
func (s *Service) End(logins []account.LoginID) {
	for _, login := range logins {
		s.ended.Store(login, struct{}{})
	}
}

func (s *Service) hasEnded(login account.Login) bool {
	_, ended := s.ended.Load(login.ID())
	return ended
}

func without(logins, sorted []account.LoginID) []account.LoginID {
	return slices.DeleteFunc(slices.Clone(logins), func(login account.LoginID) bool {
		_, found := slices.BinarySearch(sorted, login)
		return found
	})
}
