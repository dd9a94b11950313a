package wire

// The routes for joining.
const (
	JoinPath       = "/v1/join"        // POST message.JoinRequest: message.EnrollReply
	JoinAttestPath = "/v1/join/attest" // POST message.JoinAttestRequest: attest.Challenge
)
