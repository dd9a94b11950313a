// Package wire is what the workload socket's server and client share. It stands in for go-spiffe's
// generated package, which would link grpc-go.
package wire

//go:generate protoc --go_out=. --go_opt=paths=source_relative scout_workload.proto

// The methods of the SPIFFE Workload API.
const (
	FetchX509SVID    = "/SpiffeWorkloadAPI/FetchX509SVID"
	FetchX509Bundles = "/SpiffeWorkloadAPI/FetchX509Bundles"
	FetchJWTSVID     = "/SpiffeWorkloadAPI/FetchJWTSVID"
	FetchJWTBundles  = "/SpiffeWorkloadAPI/FetchJWTBundles"
	ValidateJWTSVID  = "/SpiffeWorkloadAPI/ValidateJWTSVID"
)

// Describe is in a service of its own, since the standard forbids extending the Workload API.
const Describe = "/scout.workload.v1.Caller/Describe"

// SecurityHeader must be "true" in every request. It shows that no other program was tricked into sending it.
const SecurityHeader = "Workload.spiffe.io"
