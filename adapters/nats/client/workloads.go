package client

import (
	"encoding/json"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

var _ ports.WorkloadListener = (*link)(nil)

func (l *link) ListenForWorkloads(onNotice func(workload.Versions)) error {
	_, err := l.conn.Subscribe(l.subjects.Workloads(), func(msg *nats.Msg) {
		var versions workload.Versions
		if json.Unmarshal(msg.Data, &versions) == nil {
			onNotice(versions)
		}
	})
	return l.explain(err)
}
