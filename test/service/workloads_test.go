package service

import (
	"strings"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestStatusAndMetricsShowTheWorkloadsMarginAndAnOverdueRenewal(t *testing.T) {
	t.Parallel()
	const expiry, overdue = "scout_workload_expiry_timestamp_seconds", "workload_renewal_overdue"
	metrics, hub := port(rig.FreeAddr(t)), programs.StartHub(t)
	hub.Do(strings.Fields("workload add shop --all-hosts --any-caller")...).OK()
	scout := hub.Enroll().Run(metrics.flag())
	status := func() agent.Status { return programs.JSON[agent.Status](scout.Do("status", "--json")) }
	rig.Eventually(t, "a certificate", func() bool { return metrics.value(expiry) > 0 })
	long := status().Workloads[0].NotAfter
	if int64(metrics.value(expiry)) != long.Unix() || metrics.value("scout_workloads") != 1 {
		t.Errorf("the certificate ends at %s, and the metric says %.0f", long, metrics.value(expiry))
	}

	hub.Do(strings.Fields("workload add till --all-hosts --any-caller --life 10s")...).OK()
	rig.Eventually(t, "the margin to follow the shorter life", func() bool { return int64(metrics.value(expiry)) < long.Unix() })
	hub.Kill()
	metrics.await(t, "/metrics", 200, `scout_warning{code="`+overdue+`"} 1`)
	if s := status(); !s.WorkloadsValidUntil.Equal(s.Workloads[1].NotAfter) || int64(metrics.value(expiry)) != s.WorkloadsValidUntil.Unix() {
		t.Errorf("the margin ends at %s, and the metric says %.0f: %+v", s.WorkloadsValidUntil, metrics.value(expiry), s.Workloads)
	}
	wantAll(t, scout.Do("status").Stdout, "margin", "the workload till")

	hub.Serve()
	rig.Eventually(t, "the warning to end", func() bool { return metrics.value(`scout_warning{code="`+overdue+`"}`) == 0 })
}
