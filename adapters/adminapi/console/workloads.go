package console

import (
	"slices"
	"strings"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/workload"
)

// maxShownRows bounds a table that has no pages.
const maxShownRows = 200

type rules struct {
	Search        string
	Rules         []workload.Rule
	All, Matching int
}

func workloadsPage(v *visit) (page, error) {
	stored, err := call(v, wire.ListWorkloads, wire.None{})
	shown := rules{Search: givenQuery(v).Get("q"), All: len(stored.Rules)}
	matching := slices.DeleteFunc(stored.Rules, func(rule workload.Rule) bool {
		return !strings.Contains(strings.ToLower(string(rule.Name)), strings.ToLower(shown.Search))
	})
	shown.Rules, shown.Matching = matching[:min(len(matching), maxShownRows)], len(matching)
	return page{Template: "workloads", Title: "Workloads", Section: "workloads", Data: shown}, err
}

func workloadPage(v *visit) (page, error) {
	details, err := call(v, wire.ShowWorkload, wire.WorkloadName{Name: workload.Name(v.PathValue("name")), Limit: maxShownRows})
	return page{Template: "workload", Title: v.PathValue("name"), Section: "workloads", Data: details}, err
}
