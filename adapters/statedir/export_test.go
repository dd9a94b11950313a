package statedir

// Helpers for the tests that import the faulty disk, and so cannot be in this package.
var (
	OpenT    = open
	Sample   = sample
	Same     = same
	Contents = contents
)
