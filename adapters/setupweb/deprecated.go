package setupweb

import (
	"context"
	"net/netip"

	"cyphers.example/scout/app/setup"
)

// Serve announces the page's URL and serves it until the Hub is set up, or ctx ends.
//
// Deprecated: Use Open, with which the page can tell whether the Hub started, and can be reloaded.
func (p Page) Serve(ctx context.Context, addr netip.AddrPort, announce func(url string) error) (setup.Outcome, error) {
	p.ResultTime = 0
	s, err := p.Open(ctx, addr, announce)
	if err != nil {
		return setup.Outcome{}, err
	}
	defer s.Close(nil)
	defer s.Started()
	return s.Wait()
}
