package agent

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"cyphers.example/scout/domain/message"
)

// reachCheck tests, during one NATS connection, that the enrollment port can still be reached. It
// does so after a lost connection or a new address list. Both come to the whole fleet together, so
// each host waits a random time. The Hub's heartbeat interval, which suits the fleet's size, scales it.
type reachCheck struct {
	keeper  *keeper
	started bool
	work    sync.WaitGroup
}

func (b *addressBook) doubtRoute() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.route.inDoubt = true
}

// onHeartbeat follows each heartbeat, answered or not. Ctx ends with the connection.
func (r *reachCheck) onHeartbeat(ctx context.Context, reply message.HeartbeatReply, interval time.Duration) {
	k, book := r.keeper, r.keeper.cfg.addresses
	spread := rand.N(min(2*interval, stormLength))
	if k.learnAddresses(reply.Addresses) {
		k.cfg.Log.Info("learned the Hub's addresses")
		book.doubtRoute()
		r.work.Go(func() { r.checkAfter(ctx, spread) })
	} else if !r.started && book.lastRoute().inDoubt {
		r.work.Go(func() { r.checkAfter(ctx, min(4*interval, stormLength)+spread) }) // the fleet reconnects first
	}
	r.started = true
}

// checkAfter makes no request if another has reached the port meanwhile. A failure is a warning,
// and the schedule then checks until the port answers.
func (r *reachCheck) checkAfter(ctx context.Context, pause time.Duration) {
	k := r.keeper
	if sleep(ctx, pause, nil); ctx.Err() != nil || !k.cfg.addresses.lastRoute().inDoubt {
		return
	}
	id := k.current.get()
	conn, err := dialHubAs(ctx, k.cfg, id)
	if ctx.Err() == nil && k.current.get().Cert == id.Cert {
		k.recordDial(conn, err)
	}
	if err == nil {
		defer conn.Close()
		_ = k.catchUp(ctx, conn, false) // a refused policy has its own warning
	}
}
