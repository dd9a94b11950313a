package histories

// workloadClauses are taken out of the Hub or of Scout, for the histories of workloads to notice.
var workloadClauses = []removal{
	{
		name: "only assigned labels match a rule", folder: "app/workloads",
		pattern: `(?s)(func FactsOf\(.*?)\.Bound\.Labels`, instead: "$1.Labels",
		broken: `not given`, seed: 1,
	},
	{
		name: "a workload's certificate is recorded before the answer", folder: "app/issuance",
		pattern: `err (= \w+\.Store\.AddWorkloadCertificate\()`, instead: "_ $1",
		broken: `not recorded`, seed: 1,
	},
	{
		name: "a revoked or recovered host's workloads are revoked", folder: "adapters/sqlstore",
		pattern: "(revokeWorkloads\\+`)(agent_id IN)", instead: "${1}FALSE AND $2",
		broken: `not on the CRL`, seed: 1,
	},
	{
		name: "an assignment revokes what it takes away", folder: "app/workloads",
		pattern: `Names: lost`, instead: "$0[:0]",
		broken: `not on the CRL`, seed: 1,
	},
	{
		name: "an edit with --revoke revokes", folder: "app/issuance",
		pattern: `len\(\w+\.Revoke\) == 0`, instead: "$0 || true",
		broken: `not on the CRL`, seed: 1,
	},
	{
		name: "a restored Hub takes a receipt", folder: "app/workloads",
		pattern: `!\w+\.Lost\(\w+\.Version\)`, instead: "$0 || true",
		broken: `left without|not given|still served|not on the CRL`, seed: 1,
	},
	{
		name: "a workload CA in use is not retired", folder: "app/ca",
		pattern: `(?s)(\) checkNoCertificates\(.*?)count == 0`, instead: "${1}true",
		broken: `a CA was retired under`, seed: 1,
	},
	{
		name: "a retired key leaves the bundle", folder: "app/ca",
		pattern: `return events, \w+\.published\(.*\)`, instead: "return events, nil",
		broken: `the bundle does not have|no peer trusts`, seed: 9,
	},
	{
		name: "Scout replaces a certificate that the Hub has forgotten", folder: "app/agent/svids",
		pattern: `!slices\.Contains\(\w+\.Recorded, `, instead: "false && $0",
		broken: `not recorded`, seed: 1,
	},
	{
		name: "newer rules or assignments withdraw an identity", folder: "app/agent/svids",
		pattern: `highest\(.*\) != \w+\.given`, instead: "false",
		broken: `still served|left without`, seed: 1,
	},
	{
		name: "a restored Hub withdraws no identity", folder: "app/agent/svids",
		pattern: `highest\(.*\) != \w+\.given`, instead: "true",
		broken: `has dropped`, seed: 1,
	},
	{
		name: "Scout stores its workloads", folder: "app/agent/svids",
		pattern: `(\.SaveWorkloads\(\w+)\)`, instead: "$1[:0])",
		broken: `has dropped`, seed: 1,
	},
}
