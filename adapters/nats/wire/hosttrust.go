package wire

// HostTrust is where the Hub sends the agent a hosttrust.Offer.
func (s Subjects) HostTrust() string { return s.Inbox() + ".host-trust" }
