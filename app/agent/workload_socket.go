package agent

import "cyphers.example/scout/domain/message"

// WorkloadSocketFailed warns that the host's workloads cannot reach Scout.
const WorkloadSocketFailed message.WarningCode = "workload_socket_failed"

// RecordWorkloadSocket sets that warning, or with nil clears it.
func (a *Agent) RecordWorkloadSocket(err error) { a.health.record(WorkloadSocketFailed, err) }
