package message

// Standing is the former name of WarningGauges.
//
// Deprecated: Use WarningGauges.
//
//go:fix inline
func Standing(warnings []Warning) map[WarningCode]int { return WarningGauges(warnings) }

// Link is the former name of Check.
//
// Deprecated: Use Check.
//
//go:fix inline
type Link = Check

// The former names of the checks.
//
// Deprecated: Use the names that end in Check.
//
//go:fix inline
const (
	FilesLink       = FilesCheck
	KeyStoreLink    = KeyStoreCheck
	ClockLink       = ClockCheck
	CertificateLink = CertificateCheck
	PinsLink        = PinsCheck
	PolicyLink      = PolicyCheck
	EnrollPortLink  = EnrollPortCheck
	AdmissionLink   = AdmissionCheck
	NATSPortLink    = NATSPortCheck
	PKIPortLink     = PKIPortCheck
	ExportLink      = ExportCheck
	ServiceLink     = ServiceCheck
)
