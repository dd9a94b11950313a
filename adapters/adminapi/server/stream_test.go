package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"iter"
	"net"
	"testing"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// script says how many items a test route sends, and what it does then.
type script struct {
	Items int    `json:"items"`
	Then  string `json:"then"`
}

var (
	numbers = wire.Stream[script, int]{Method: "GET", Path: "/numbers"}
	letters = wire.Download[script]{Method: "GET", Path: "/letters"}
)

func (s script) end(ctx context.Context) error {
	switch s.Then {
	case "refuse":
		return fault.Usage.Errorf("no").Code(fault.Conflict)
	case "break":
		return errors.New("the disk broke")
	case "wait":
		<-ctx.Done()
	}
	return nil
}

func scripted(t *testing.T) (*testHub, *client.Client) {
	hub := newTestHub(t)
	routes := newTable(hub.Auth)
	stream(routes, numbers, func(ctx context.Context, _ caller, in script) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for i := range in.Items {
				if !yield(i, nil) {
					return
				}
			}
			if err := in.end(ctx); err != nil {
				yield(0, err)
			}
		}
	})
	download(routes, letters, func(ctx context.Context, _ caller, in script, out io.Writer) error {
		for range in.Items {
			if _, err := io.WriteString(out, "x"); err != nil {
				return err
			}
		}
		return in.end(ctx)
	})
	config := &tls.Config{Certificates: []tls.Certificate{*rig.Must(hub.authority.Certificate(hub.authority.Pins().CA))}}
	addr := hub.listen(func(ctx context.Context, l net.Listener) error {
		return listen.Server{Handler: routes}.ServeTLS(ctx, l, config)
	})
	return hub, hub.client(addr, "admin", password)
}

func TestAReplyThatFailsMidwayNeverPassesForWhole(t *testing.T) {
	_, admin := scripted(t)
	for in, want := range map[script]fault.Kind{
		{0, ""}: 0, {3, ""}: 0, {20000, ""}: 0,
		{0, "refuse"}: fault.Usage, {0, "break"}: fault.Internal,
		{3, "break"}: fault.Unreachable, {20000, "break"}: fault.Unreachable,
	} {
		var got int
		var last error
		for _, last = range client.Stream(t.Context(), admin, numbers, in) {
			if last == nil {
				got++
			}
		}
		if got != in.Items || fault.KindOf(last) != want {
			t.Errorf("the stream %+v: %d items, then %v", in, got, last)
		}
		var file bytes.Buffer
		if err := client.Download(t.Context(), admin, letters, in, &file); file.Len() != in.Items || fault.KindOf(err) != want {
			t.Errorf("the download %+v: %d bytes, then %v", in, file.Len(), err)
		}
	}
}

func TestItemsArriveAsTheyComeUntilTheUserIsRemoved(t *testing.T) {
	hub, admin := scripted(t)
	next, stop := iter.Pull2(client.Stream(t.Context(), admin, numbers, script{1, "wait"}))
	defer stop()
	if _, err, _ := next(); err != nil {
		t.Fatal(err)
	}
	rig.Must(hub.Auth.RemoveUser(t.Context(), audit.Origin{Actor: audit.Hub}, "admin"))
	if _, err, _ := next(); fault.KindOf(err) != fault.Unreachable {
		t.Errorf("the stream ended with %v", err)
	}
}
