package identity_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func lasting(life time.Duration) identity.Validity {
	return identity.Validity{NotBefore: start, NotAfter: start.Add(life)}
}

func TestWindowAndCheckIntervalFollowTheLife(t *testing.T) {
	for _, want := range []struct{ life, window, check time.Duration }{
		{2 * span.Year, 30 * span.Day, 6 * time.Hour},
		{365 * span.Day, 30 * span.Day, 6 * time.Hour},
		{47 * span.Day, 11*span.Day + 18*time.Hour, 6 * time.Hour},
		{20 * span.Day, 7 * span.Day, 6 * time.Hour},
		{14 * span.Day, 7 * span.Day, 6 * time.Hour},
		{time.Hour, 30 * time.Minute, 450 * time.Second},
		{10 * time.Second, 5 * time.Second, 1250 * time.Millisecond},
		{time.Second, 500 * time.Millisecond, time.Second},
	} {
		v := lasting(want.life)
		if v.Window() != want.window || v.CheckInterval() != want.check {
			t.Errorf("life %s: window %s and check %s, want %s and %s", want.life, v.Window(), v.CheckInterval(), want.window, want.check)
		}
	}
}

func TestACertificateIsDueInItsWindowAndOutsideItsValidity(t *testing.T) {
	v := lasting(time.Hour)
	for age, want := range map[time.Duration]bool{
		-time.Second: true, 0: false, 30*time.Minute - time.Second: false, 30 * time.Minute: true, 2 * time.Hour: true,
	} {
		if got := v.Due(start.Add(age)); got != want {
			t.Errorf("due at the age of %s: %t", age, got)
		}
	}
}

func TestRotationIsSpreadOverOneCheckInterval(t *testing.T) {
	v := lasting(365 * span.Day)
	opens := start.Add(335 * span.Day)
	if first, middle := v.RotateAfter(0), v.RotateAfter(0.5); !first.Equal(opens) || !middle.Equal(opens.Add(3*time.Hour)) {
		t.Errorf("rotates from %s, halfway at %s", first, middle)
	}
}

func TestProfilesAreHeldToTheirLimits(t *testing.T) {
	labels := func(count int) identity.Labels {
		all := identity.Labels{}
		for i := range count {
			all[fmt.Sprintf("%063d", i)] = strings.Repeat("é", 255)
		}
		return all
	}
	fullest := identity.Profile{
		Name: strings.Repeat("東", 253), Hostname: "büro_drucker 2", Location: strings.Repeat("x", 253),
		Segment: identity.Segment(strings.Repeat("a", 63)), Labels: labels(64),
	}
	if err := fullest.Check(); err != nil {
		t.Errorf("a profile at every limit: %v", err)
	}
	for name, profile := range map[string]identity.Profile{
		"long name":        {Name: strings.Repeat("a", 254)},
		"long host name":   {Hostname: strings.Repeat("a", 254)},
		"long location":    {Location: strings.Repeat("a", 254)},
		"NUL":              {Name: "a\x00b"},
		"Latin-1":          {Name: "b\xfcro"},
		"long segment":     {Segment: identity.Segment(strings.Repeat("a", 64))},
		"dotted segment":   {Segment: "a.b"},
		"segment and line": {Segment: "a\n"},
		"many labels":      {Labels: labels(65)},
		"long key":         {Labels: identity.Labels{strings.Repeat("k", 64): ""}},
		"empty key":        {Labels: identity.Labels{"": "v"}},
		"long value":       {Labels: identity.Labels{"k": strings.Repeat("v", 256)}},
	} {
		if err := profile.Check(); fault.KindOf(err) != fault.Usage || fault.HintOf(err) == "" {
			t.Errorf("%s: got %v, want a usage error with a hint", name, err)
		}
	}
}

func TestAnAgentIDCannotChangeASubject(t *testing.T) {
	for _, text := range []string{"", "a.b", "*", ">", "a b", "a\r\nPUB", "a\x1b"} {
		if _, err := identity.ParseAgentID(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if _, err := identity.ParseAgentID(string(identity.DeriveAgentID([]byte("seed")))); err != nil {
		t.Error(err)
	}
}

func TestOnlyAnAgentsNameComesApart(t *testing.T) {
	domain := spiffeid.RequireTrustDomainFromString("scout.internal")
	uri := identity.AgentURI(domain, "edge", "abc")
	if segment, id, ok := identity.AgentOf(uri); uri.String() != "spiffe://scout.internal/agent/edge/abc" || !ok || segment != "edge" || id != "abc" {
		t.Errorf("%s gave %q, %q, %t", uri, segment, id, ok)
	}
	for _, path := range []string{"/hub", "/agent/abc", "/agent/edge/abc/more", "/other/edge/abc", "/agent/edge/a.b"} {
		if _, _, ok := identity.AgentOf(spiffeid.RequireFromPath(domain, path)); ok {
			t.Errorf("%s passed as an agent's", path)
		}
	}
}

func TestATrustDomainHasNoEmptyLabel(t *testing.T) {
	for text, good := range map[string]bool{"acme.test": true, "acme": true, "acme.test.": false, ".acme": false, "acme..test": false, "spiffe://acme.": false} {
		if _, err := identity.ParseTrustDomain(text); (err == nil) != good {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestAnIDIsReadUpToItsLimitAndNoFurther(t *testing.T) {
	for length, want := range map[int]bool{0: false, 253: true, 254: false} {
		if _, err := identity.ParseAgentID(strings.Repeat("東", length)); (err == nil) != want {
			t.Errorf("an id of %d characters: %v", length, err)
		}
	}
	for length, want := range map[int]bool{63: true, 64: false} {
		uri := spiffeid.RequireFromString("spiffe://scout.internal/agent/web/" + strings.Repeat("a", length))
		if _, _, ok := identity.AgentOf(uri); ok != want {
			t.Errorf("a SPIFFE name with an id of %d characters is read: %t", length, ok)
		}
	}
}
