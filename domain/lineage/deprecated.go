package lineage

// Family is an alias of AgentRecord.
//
// Deprecated: Use AgentRecord.
//
//go:fix inline
type Family = AgentRecord

// Application is an alias of IssueRequest.
//
// Deprecated: Use IssueRequest.
//
//go:fix inline
type Application = IssueRequest

// Grant is an alias of TokenRecord.
//
// Deprecated: Use TokenRecord.
//
//go:fix inline
type Grant = TokenRecord

// Presentation is an alias of PresentedCertificate.
//
// Deprecated: Use PresentedCertificate.
//
//go:fix inline
type Presentation = PresentedCertificate

// Barred calls IsRevoked.
//
// Deprecated: Use IsRevoked.
//
//go:fix inline
func (a Agent) Barred() bool {
	return a.IsRevoked()
}
