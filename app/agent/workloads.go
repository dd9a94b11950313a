package agent

import (
	"context"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

// Workloads gives the identities of the host's workloads, which Run keeps.
func (a *Agent) Workloads() ports.WorkloadSource { return a.keeper.workloads }

// InspectWorkloads follows Inspect, and adds the stored identities of the workloads to Status.
func (a *Agent) InspectWorkloads(stored []byte) { a.keeper.workloads.Inspect(stored) }

func (a *Agent) newWorkloads() *svids.Keeper {
	return svids.New(svids.Config{
		Host: a, Dial: a.keeper.dialForWorkloads, UseDir: a.keeper.useWorkloadDir, Keys: a.cfg.Keys,
		Now: a.cfg.Now, Uptime: a.cfg.Uptime, Log: a.cfg.Log,
		Warn: a.health.record, Changed: func() { trySend(a.health.changed, struct{}{}) },
	})
}

// useWorkloadDir does nothing with a directory that cannot keep workloads.
func (k *keeper) useWorkloadDir(ctx context.Context, work func(ports.WorkloadDir) error) error {
	dir, ok := k.cfg.Dir.(ports.WorkloadDir)
	if !ok {
		return nil
	}
	return k.write(ctx, func() error { return work(dir) })
}

// deleteWorkloads goes before the commit of a new identity, to which the stored ones were not given, or of a key in
// another store, which must protect them. A running Scout then stores them again. The caller is writing.
func (k *keeper) deleteWorkloads(before, next *verifiedIdentity) error {
	dir, ok := k.cfg.Dir.(ports.WorkloadDir)
	if !ok || before != nil && before.location.Store == next.location.Store {
		return nil
	}
	return dir.DeleteWorkloads()
}

func (k *keeper) dialForWorkloads(ctx context.Context, catchUp bool) (svids.Hub, error) {
	id := k.current.get()
	if id == nil {
		return nil, errNotEnrolled
	}
	conn, err := dialHubAs(ctx, k.cfg, id)
	if err != nil {
		return nil, err
	}
	if _, ok := conn.EnrollClient.(ports.WorkloadClient); !ok {
		conn.Close()
		return nil, fault.Internal.Errorf("this Scout's client cannot ask for workloads")
	}
	if catchUp {
		// Once this has followed a new signer, no policy makes the host ask what else has changed.
		if conn.hasNewCA() {
			k.recordDial(conn, nil)
		}
		_ = k.catchUp(ctx, conn, false) // the policy has its own warnings
	}
	return workloadConn{conn, k}, nil
}

// workloadConn goes on to the next URL if a Hub is unavailable, as one is that lacks a key.
type workloadConn struct {
	conn   *hubConn
	keeper *keeper
}

func (w workloadConn) Close() { w.conn.Close() }

func askForWorkloads[Reply any](ctx context.Context, w workloadConn, ask func(ports.WorkloadClient) (Reply, error)) (Reply, error) {
	return askAny(ctx, w.conn, func() (none Reply, _ error) {
		// The Hub takes a late use of a retired certificate for a clone's.
		if id := w.keeper.current.get(); id == nil || id.Cert != w.conn.as.Cert {
			return none, fault.Unreachable.Errorf("the host's certificate was replaced during the request").Hint("try again")
		}
		return ask(w.conn.EnrollClient.(ports.WorkloadClient))
	})
}

func (w workloadConn) WorkloadManifest(ctx context.Context) (workload.Manifest, error) {
	return askForWorkloads(ctx, w, func(c ports.WorkloadClient) (workload.Manifest, error) { return c.WorkloadManifest(ctx) })
}

func (w workloadConn) WorkloadTrust(ctx context.Context) (workload.Trust, error) {
	return askForWorkloads(ctx, w, func(c ports.WorkloadClient) (workload.Trust, error) { return c.WorkloadTrust(ctx) })
}

func (w workloadConn) WorkloadCertificate(ctx context.Context, request workload.CertificateRequest) (workload.CertificateReply, error) {
	return askForWorkloads(ctx, w, func(c ports.WorkloadClient) (workload.CertificateReply, error) {
		return c.WorkloadCertificate(ctx, request)
	})
}

func (w workloadConn) WorkloadToken(ctx context.Context, request workload.TokenRequest) (workload.TokenReply, error) {
	return askForWorkloads(ctx, w, func(c ports.WorkloadClient) (workload.TokenReply, error) { return c.WorkloadToken(ctx, request) })
}
