package attest

// Solve answers a challenge as the right chip would, without a device.
func (v Verifier) Solve(c Challenge, binding []byte) Proof {
	issued, _ := parseTicket(c.Ticket)
	return Respond(c, v.secretFor(issued, binding))
}
