package agent

import (
	"slices"
	"sync"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

const (
	maxAddressLists = 8
	// maxHubURLs bounds the time that one dial can take.
	maxHubURLs = 12
	// listInUseFor is how long a list keeps its place in a full book after a Hub last offered it.
	listInUseFor = span.Day
)

// addressBook holds the address lists that the policy signer vouches for. It keeps those of several
// Hubs side by side and never compares a date with a clock, so neither Hubs that disagree nor a
// wrong clock can make it flap or keep a new list out.
type addressBook struct {
	mu      sync.Mutex
	lists   []addressList // the last one learned is first
	offered string        // the digest of the last genuine offer
	// checked are the last offers with a good signature. The Hubs of a cluster answer heartbeats in turns, each with its own.
	checked []addressList
	unsaved bool
	hasFile bool
	route   route
}

// addressList has a good signature. Whether its signer is trusted depends on the pins at each use.
type addressList struct {
	policy.Addresses
	signed     policy.SignedAddresses
	signer     pki.Fingerprint
	inUseUntil time.Duration // an Uptime
}

func verifyAddresses(signed policy.SignedAddresses) (list addressList, err error) {
	list.signed = signed
	list.Addresses, list.signer, err = signed.Verify()
	return list, err
}

func (l addressList) isFor(state ports.HostState) bool {
	uri, err := spiffeid.FromString(state.URI)
	return err == nil && uri.TrustDomain() == l.TrustDomain
}

// trustedBy accepts the list of a replaced signer too. It serves until the successor's arrives, or
// a switch could take from a host the only address at which it can ask for that.
func (l addressList) trustedBy(state ports.HostState) bool {
	return l.isFor(state) && !state.Signer.IsZero() &&
		(l.signer == state.Signer || policy.Pins{Signer: l.signer}.LeadTo(state.Pins, state.Successions))
}

// load verifies the stored lists again, and leaves out those that fail.
func (b *addressBook) load(stored []policy.SignedAddresses) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lists, b.offered, b.hasFile = nil, "", len(stored) > 0
	for _, signed := range stored[:min(len(stored), maxAddressLists)] {
		if list, err := verifyAddresses(signed); err == nil {
			b.lists = append(b.lists, list)
		}
	}
}

func (b *addressBook) verifyOffer(signed policy.SignedAddresses) (addressList, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.checked, func(list addressList) bool { return list.signed == signed }); i >= 0 {
		return b.checked[i], nil
	}
	offer, err := verifyAddresses(signed)
	if err == nil {
		b.checked = slices.Insert(b.checked[:min(len(b.checked), maxAddressLists-1)], 0, offer)
	}
	return offer, err
}

// learn takes a list that a Hub offers, if the pinned signer signed it for this trust domain.
func (b *addressBook) learn(signed policy.SignedAddresses, state ports.HostState, uptime time.Duration) (changed bool) {
	offer, err := b.verifyOffer(signed)
	if err != nil || offer.signer != state.Signer || !offer.isFor(state) {
		return false
	}
	offer.inUseUntil = uptime + listInUseFor
	b.mu.Lock()
	defer b.mu.Unlock()
	b.offered = signed.Digest()
	b.lists = slices.DeleteFunc(b.lists, func(held addressList) bool { return held.signer != offer.signer || !held.isFor(state) })
	if i := slices.IndexFunc(b.lists, func(held addressList) bool { return slices.Equal(held.URLs, offer.URLs) }); i >= 0 {
		b.lists[i].inUseUntil = offer.inUseUntil
		return false
	}
	// A Hub's list replaces its earlier ones. If its clock went back, both stay.
	b.lists = slices.DeleteFunc(b.lists, func(held addressList) bool { return held.Hub == offer.Hub && held.IssuedAt.Before(offer.IssuedAt) })
	for i := len(b.lists) - 1; i >= 0 && len(b.lists) == maxAddressLists; i-- {
		if b.lists[i].inUseUntil <= uptime {
			b.lists = slices.Delete(b.lists, i, i+1)
		}
	}
	if len(b.lists) == maxAddressLists {
		return false
	}
	b.lists, b.unsaved = slices.Insert(b.lists, 0, offer), true
	return true
}

// digest is for a heartbeat. It is never empty, which would mean a Scout that takes no lists.
func (b *addressBook) digest() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.offered == "" {
		return "none"
	}
	return b.offered
}

// urls are those to try: the configured one, then each list's first, then each list's second, and so on.
func (b *addressBook) urls(configured string, state ports.HostState) []string {
	b.mu.Lock()
	lists := slices.Clone(b.lists)
	b.mu.Unlock()
	lists = slices.DeleteFunc(lists, func(list addressList) bool { return !list.trustedBy(state) })
	urls := []string{configured}
	for i := range policy.MaxURLs {
		for _, list := range lists {
			if i < len(list.URLs) && len(urls) < maxHubURLs && !slices.Contains(urls, list.URLs[i]) {
				urls = append(urls, list.URLs[i])
			}
		}
	}
	return urls
}

// save writes the lists if they have changed. Lists that only repeat the URL in state.json need no file.
func (b *addressBook) save(to ports.AddressSaver, hubURL string) error {
	b.mu.Lock()
	var signed []policy.SignedAddresses
	needed := b.hasFile
	for _, list := range b.lists {
		signed = append(signed, list.signed)
		needed = needed || !slices.Equal(list.URLs, []string{hubURL})
	}
	if !needed || !b.unsaved {
		b.mu.Unlock()
		return nil
	}
	b.unsaved, b.hasFile = false, true
	b.mu.Unlock() // a slow disk must not hold up a heartbeat or a status
	err := to.SaveAddresses(signed)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsaved = b.unsaved || err != nil
	return err
}

// saveAddresses ends each write, so the next check repeats a save that fails. The caller is writing, and holds mu.
func (k *keeper) saveAddresses() {
	saver, ok := k.cfg.Dir.(ports.AddressSaver)
	if id := k.current.get(); ok && id != nil && !k.unsure && !k.unsaved {
		if err := k.cfg.addresses.save(saver, id.State.HubURL); err != nil {
			k.cfg.Log.Warn("cannot store the Hub's addresses", "error", err)
		}
	}
}

// learnAddresses goes by the pins in force, never those of a connection: an operation that fails
// must not leave only lists that the stored pins refuse. A write in progress saves as it ends.
func (k *keeper) learnAddresses(offer policy.SignedAddresses) (changed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	id := k.current.get()
	changed = offer != "" && id != nil && k.cfg.addresses.learn(offer, id.State, k.cfg.Uptime())
	if changed && k.writing.tryBegin() {
		defer k.writing.end()
		k.saveAddresses()
	}
	return changed
}
