# Prometheus alert rules for Scout. Name this file under rule_files.
# Every Hub of a cluster reports the same fleet, so the rules on agents take the largest figure.
groups:
  - name: scout-hub
    rules:
      - alert: ScoutRotationOverdue
        expr: max without (instance) (scout_hub_agents_overdue) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents should have rotated by now"
          fix: Find them in `scout-hub agent list`, and run `scout-hub agent command AGENT doctor`.

      - alert: ScoutWorkloadRenewalOverdue
        expr: max without (instance) (scout_hub_agents_workload_renewal_overdue) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents should have renewed a workload's certificate by now"
          fix: Run `scout status` on the host, which shows the cause and the time that is left.

      - alert: ScoutAgentsSilent
        expr: max without (instance) (scout_hub_agents_silent) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents have stopped sending heartbeats"
          fix: Run `scout doctor` on the host. Forget hosts that are gone with `scout-hub agent prune`.

      - alert: ScoutCloneSuspected
        expr: max without (instance) (scout_hub_agents_clone_suspected) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} identities seem to be in use on more than one host"
          fix: See `scout-hub agent show AGENT`. Revoke the agent, or give the copy its own identity and unflag it.

      - alert: ScoutAgentFlagged
        expr: max without (instance) (scout_hub_agents_flagged{flag!="clone_suspected"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents are flagged {{ $labels.flag }}"
          fix: See `scout-hub agent show AGENT`. Revoke the agent, or repair the host and unflag it.

      - alert: ScoutAgentsWaiting
        expr: max without (instance) (scout_hub_agents_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents wait to come back by their TPM"
          fix: See `scout-hub agent requests`. Approve those whose change you can explain, and revoke the others.

      - alert: ScoutHubSigningFails
        expr: increase(scout_hub_signing_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has failed to sign with a CA's or the signer's key"
          fix: The Hub's log names the key and the cause.

      - alert: ScoutHubUnhealthy
        expr: scout_hub_warning{code=~"key_missing|key_failing|staple_stale|policy_stale"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.code }}"
          fix: The Hub's log has the cause and a hint.

      - alert: ScoutHubNotReady
        expr: scout_hub_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot enroll or revoke"
          fix: Its /readyz names the cause, and its log has a hint.

      - alert: ScoutHubClockDiffers
        expr: scout_hub_warning{code=~"clock_skewed|clock_wrong|database_clock_wrong"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.code }}"
          fix: Set the clocks of the Hubs' and the database's machines by NTP.

      - alert: ScoutCAExpiring
        expr: min without (instance) (scout_hub_ca_expiry_timestamp_seconds) - time() < 180 * 86400
        labels: {severity: warning}
        annotations:
          summary: The CA expires within 180 days
          fix: Replace it with `scout-hub ca prepare` and `scout-hub ca switch`.

      - alert: ScoutCAAboutToExpire
        expr: min without (instance) (scout_hub_ca_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: critical}
        annotations:
          summary: The CA expires within 30 days, and every certificate with it
          fix: Replace it with `scout-hub ca prepare` and `scout-hub ca switch`.

  # For hosts that are scraped too. It leaves out what an outage of the Hub raises on every host at once.
  - name: scout
    rules:
      - alert: ScoutHostUnhealthy
        expr: scout_warning{code=~"certificate_expired|certificate_not_yet_valid|key_store_failed|storage_failed|export_failed|workload_renewal_overdue|workloads_not_stored|workload_socket_failed"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.code }}"
          fix: Run `scout doctor` on the host.
