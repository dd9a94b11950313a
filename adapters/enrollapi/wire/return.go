package wire

// The routes of a return by chip. They need no certificate.
const (
	ReturnAttestPath = "/v1/return/attest" // POST attest.ReturnClaim: attest.ReturnChallenge
	ReturnPath       = "/v1/return"        // POST message.ReturnRequest: message.EnrollReply
)
