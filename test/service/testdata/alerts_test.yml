rule_files: [../../../cmd/scout-hub/packaging/alerts.yml]

# Each alert is first quiet, and then fires.
tests:
  - name: two Hubs raise one alert for overdue rotation
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_overdue{instance="a"}', values: 0x70 2x70}
      - {series: 'scout_hub_agents_overdue{instance="b"}', values: 0x70 2x70}
    alert_rule_test:
      - {alertname: ScoutRotationOverdue, eval_time: 125m}
      - alertname: ScoutRotationOverdue
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 agents should have rotated by now
              fix: Find them in `scout-hub agent list`, and run `scout-hub agent command AGENT doctor`.

  - name: hosts whose workloads are overdue are counted once
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_workload_renewal_overdue{instance="a"}', values: 0x20 2x20}
      - {series: 'scout_hub_agents_workload_renewal_overdue{instance="b"}', values: 0x20 2x20}
    alert_rule_test:
      - {alertname: ScoutWorkloadRenewalOverdue, eval_time: 30m}
      - alertname: ScoutWorkloadRenewalOverdue
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 agents should have renewed a workload's certificate by now
              fix: Run `scout status` on the host, which shows the cause and the time that is left.

  - name: silence must outlast a reboot
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_silent{instance="a"}', values: 0x20 3x20}
      - {series: 'scout_hub_agents_silent{instance="b"}', values: 0x20 3x20}
    alert_rule_test:
      - {alertname: ScoutAgentsSilent, eval_time: 30m}
      - alertname: ScoutAgentsSilent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 agents have stopped sending heartbeats
              fix: Run `scout doctor` on the host. Forget hosts that are gone with `scout-hub agent prune`.

  - name: a clone is reported at once
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_clone_suspected{instance="a"}', values: 0 0 2}
      - {series: 'scout_hub_agents_clone_suspected{instance="b"}', values: 0 0 2}
    alert_rule_test:
      - {alertname: ScoutCloneSuspected, eval_time: 1m}
      - alertname: ScoutCloneSuspected
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 2 identities seem to be in use on more than one host
              fix: See `scout-hub agent show AGENT`. Revoke the agent, or give the copy its own identity and unflag it.

  - name: each other flag has its own alert
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_flagged{instance="a",flag="clone_suspected"}', values: 1 1 1}
      - {series: 'scout_hub_agents_flagged{instance="a",flag="flooding"}', values: 0 0 2}
      - {series: 'scout_hub_agents_flagged{instance="b",flag="flooding"}', values: 0 0 2}
    alert_rule_test:
      - {alertname: ScoutAgentFlagged, eval_time: 1m}
      - alertname: ScoutAgentFlagged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, flag: flooding}
            exp_annotations:
              summary: 2 agents are flagged flooding
              fix: See `scout-hub agent show AGENT`. Revoke the agent, or repair the host and unflag it.

  - name: a host that an approval lets back soon raises no alert
    interval: 1m
    input_series:
      - {series: 'scout_hub_agents_waiting{instance="a"}', values: 5x4 0 2x12}
    alert_rule_test:
      - {alertname: ScoutAgentsWaiting, eval_time: 12m}
      - alertname: ScoutAgentsWaiting
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 agents wait to come back by their TPM
              fix: See `scout-hub agent requests`. Approve those whose change you can explain, and revoke the others.

  - name: only new signing failures count
    interval: 1m
    input_series:
      - {series: 'scout_hub_signing_failures_total{instance="a"}', values: 4x20 5}
    alert_rule_test:
      - {alertname: ScoutHubSigningFails, eval_time: 20m}
      - alertname: ScoutHubSigningFails
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a has failed to sign with a CA's or the signer's key
              fix: The Hub's log names the key and the cause.

  - name: a stale staple is a fault, and the built-in user is not
    interval: 1m
    input_series:
      - {series: 'scout_hub_warning{instance="a",code="builtin_user"}', values: 1x20}
      - {series: 'scout_hub_warning{instance="a",code="staple_stale"}', values: _x10 1x10}
    alert_rule_test:
      - {alertname: ScoutHubUnhealthy, eval_time: 12m}
      - alertname: ScoutHubUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, code: staple_stale}
            exp_annotations:
              summary: a warns of staple_stale
              fix: The Hub's log has the cause and a hint.

  - name: a Hub that is not ready for longer than a switchover takes
    interval: 1m
    input_series:
      - {series: 'scout_hub_ready{instance="a"}', values: 1 0 1 1 0x5}
      - {series: 'scout_hub_ready{instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: ScoutHubNotReady, eval_time: 5m}
      - alertname: ScoutHubNotReady
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a cannot enroll or revoke
              fix: Its /readyz names the cause, and its log has a hint.

  - name: a wrong clock is reported even if the Hub stays ready
    interval: 1m
    input_series:
      - {series: 'scout_hub_warning{instance="a",code="database_clock_wrong"}', values: 1x10}
    alert_rule_test:
      - {alertname: ScoutHubClockDiffers, eval_time: 4m}
      - alertname: ScoutHubClockDiffers
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, code: database_clock_wrong}
            exp_annotations:
              summary: a warns of database_clock_wrong
              fix: Set the clocks of the Hubs' and the database's machines by NTP.

  - name: the CA ends 180 days and 5 minutes from the start
    interval: 1m
    input_series:
      - {series: 'scout_hub_ca_expiry_timestamp_seconds{instance="a"}', values: 15552300+0x10}
      - {series: 'scout_hub_ca_expiry_timestamp_seconds{instance="b"}', values: 15552300+0x10}
    alert_rule_test:
      - {alertname: ScoutCAExpiring, eval_time: 4m}
      - alertname: ScoutCAExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The CA expires within 180 days
              fix: Replace it with `scout-hub ca prepare` and `scout-hub ca switch`.

  - name: the CA ends 30 days and 5 minutes from the start
    interval: 1m
    input_series:
      - {series: 'scout_hub_ca_expiry_timestamp_seconds{instance="a"}', values: 2592300+0x10}
      - {series: 'scout_hub_ca_expiry_timestamp_seconds{instance="b"}', values: 2592300+0x10}
    alert_rule_test:
      - {alertname: ScoutCAAboutToExpire, eval_time: 4m}
      - alertname: ScoutCAAboutToExpire
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The CA expires within 30 days, and every certificate with it
              fix: Replace it with `scout-hub ca prepare` and `scout-hub ca switch`.

  - name: a host's own fault counts, and an outage of the Hub does not
    interval: 1m
    input_series:
      - {series: 'scout_warning{instance="web",code="not_connected"}', values: 1x20}
      - {series: 'scout_warning{instance="web",code="export_failed"}', values: 1x20}
      - {series: 'scout_warning{instance="db",code="workload_renewal_overdue"}', values: 1x20}
    alert_rule_test:
      - {alertname: ScoutHostUnhealthy, eval_time: 10m}
      - alertname: ScoutHostUnhealthy
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, code: export_failed}
            exp_annotations:
              summary: web warns of export_failed
              fix: Run `scout doctor` on the host.
          - exp_labels: {severity: warning, instance: db, code: workload_renewal_overdue}
            exp_annotations:
              summary: db warns of workload_renewal_overdue
              fix: Run `scout doctor` on the host.
