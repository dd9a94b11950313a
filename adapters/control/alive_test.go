package control

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

type slowToRotate struct{ troubled }

func (slowToRotate) Rotate(ctx context.Context, _ ports.KeyStore) error {
	select {
	case <-time.After(2 * defaultTimeout):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func TestTheWaitForARotationLastsWhileScoutIsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		var work sync.WaitGroup
		work.Go(func() { serveConn(t.Context(), server, slowToRotate{}, &work) })
		rig.OK(t, client.SetDeadline(time.Now().Add(defaultTimeout)))
		rig.OK(t, json.NewEncoder(client).Encode(request{Verb: rotate}))
		var answer reply
		if err := json.NewDecoder(whileAlive{client}).Decode(&answer); err != nil || answer.Error != "" {
			t.Errorf("got %v, %q", err, answer.Error)
		}
		work.Wait()

		client, server = net.Pipe()
		time.AfterFunc(time.Minute, showAlive(server))
		began := time.Now()
		if err := json.NewDecoder(whileAlive{client}).Decode(&answer); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) > time.Minute+aliveTimeout {
			t.Errorf("a frozen Scout gave %v after %s", err, time.Since(began))
		}
	})
}
