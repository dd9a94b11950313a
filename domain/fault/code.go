package fault

// Code names a refusal in a problem+json reply. Programs branch on it, so a code never changes.
type Code string

// Codes for any request.
const (
	Malformed       Code = "malformed"
	TooLarge        Code = "too_large"
	NotFound        Code = "not_found"
	Conflict        Code = "conflict"
	Unauthenticated Code = "unauthenticated"
	Forbidden       Code = "forbidden"
	Throttled       Code = "throttled"
	Unavailable     Code = "unavailable"
	TLSRequired     Code = "tls_required"
)

// Codes for a refused enrollment, rotation or connection.
const (
	TokenUnknown        Code = "token_unknown"
	TokenExpired        Code = "token_expired"
	TokenSpent          Code = "token_spent"
	TokenRevoked        Code = "token_revoked"
	AgentRevoked        Code = "agent_revoked"
	CertificateRequired Code = "certificate_required"
	CertificateUnknown  Code = "certificate_unknown"
	CertificateExpired  Code = "certificate_expired"
	CertificateRetired  Code = "certificate_retired"
	CertificateRevoked  Code = "certificate_revoked"
	AttestationRequired Code = "attestation_required"
	AttestationFailed   Code = "attestation_failed"
)

// JoinRefused is the code of every refused join. Only the audit log has the reason.
const JoinRefused Code = "join_refused"

// TooManyCertificates is the code of a rotation that must wait, because its agent has rotated too often.
const TooManyCertificates Code = "too_many_certificates"

// ApprovalRequired is the code of a return by chip that waits for an operator.
const ApprovalRequired Code = "approval_required"

// PINRejected marks a key store's error that trying again cannot cure, and may make worse.
const PINRejected Code = "pin_rejected"

// DeviceUnavailable marks a key store's error that ends by itself when the device is back.
const DeviceUnavailable Code = "device_away"

// Codes for a server that was reached, and may be overloaded.
const (
	Busy Code = "busy" // it shed the handshake
	Slow Code = "slow" // the handshake ran out of time, on either side
)

// NotCurrent marks a certificate or policy that is refused only for its dates, so a clock may be wrong.
const NotCurrent Code = "not_current"
