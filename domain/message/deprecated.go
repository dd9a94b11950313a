package message

// Standing is the former name of WarningGauges.
//
// Deprecated: Use WarningGauges.
//
//go:fix inline
func Standing(warnings []Warning) map[WarningCode]int { return WarningGauges(warnings) }
