package workloads

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// playGreedy opens 10,000 connections and asks for new tokens, until its input ends. It then says how many it got.
func playGreedy(socket string) {
	ctx, stop := context.WithTimeout(context.Background(), 2*rig.Timeout)
	defer stop()
	go func() { _, _ = io.ReadAll(os.Stdin); stop() }()
	client, tokens := rig.Must(workloadapi.New(ctx, workloadapi.WithAddr("unix://"+socket))), 0
	ask := func() bool {
		_, err := client.FetchJWTSVID(ctx, jwtsvid.Params{Audience: rand.Text()})
		if err == nil {
			tokens++
		}
		return err == nil
	}
	for ask() {
		continue
	}
	var conns []net.Conn
	for len(conns) < 10_000 && ctx.Err() == nil {
		conn, err := net.Dial("unix", socket)
		if !errors.Is(err, syscall.EAGAIN) { // the kernel's queue is full
			conns = append(conns, rig.Must(conn, err))
		}
	}
	fmt.Println(len(conns))
	for ctx.Err() == nil {
		ask()
	}
	fmt.Println(tokens)
	runtime.KeepAlive(conns)
}

func TestAGreedyUserStarvesNeitherOtherUsersNorTheHub(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	addRule(hub, "greedy --all-hosts --unix-user "+stranger.String())
	addRule(hub, "shop --all-hosts --unix-user "+shop.String())
	app, home := join(t, hub, "app-01", "app").await("greedy", "shop"), shop.home(t)
	began := time.Now()
	greedy := app.play("greedy", stranger)
	if opened := greedy.says(t); opened != "10000" {
		t.Fatalf("it opened %s connections", opened)
	}

	addRule(hub, "till --all-hosts --unix-user "+shop.String())
	app.await("till").do(shop.command(t, "scout", "workload", "files", home+"/tls", "--workload", "till", "--jwt-audience", "db")).OK()
	app.do(shop.command(t, "scout", "workload", "jwt", "--workload", "shop", "--audience", "cache")).OK()
	// Each of the user's 256 connections takes two.
	if files := len(rig.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", app.PID())))); files > 2*256+50 {
		t.Errorf("Scout has %d open files", files)
	}
	app.Do("rotate").OK()
	join(t, hub, "app-02", "app").await("shop").do(shop.command(t, "scout", "workload", "jwt", "--workload", "shop", "--audience", "db")).OK()

	greedy.input.Close()
	tokens, took := rig.Must(strconv.Atoi(greedy.says(t))), time.Since(began)
	t.Logf("the loop got %d tokens in %s", tokens, took.Round(time.Second))
	if tokens < 64 || tokens > 64+int(took.Seconds()) {
		t.Error("a user may have 64 tokens at once, and then 1 a second")
	}
}
