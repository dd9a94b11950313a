package bench

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/records"
	"cyphers.example/scout/test/rig/swarm"
)

// cluster is Hubs on PostgreSQL, from 127.0.0.11 up, with the same ports.
type cluster struct {
	b    *testing.B
	hubs []*member
	// peak is the most MiB that any Hub has had resident.
	peak float64
}

type member struct {
	*programs.Hub
	metricsAddr string
	serveArgs   []string
}

// startCluster names its first few Hubs to the Scouts, by address records.
func startCluster(b *testing.B, size, named int, env ...string) *cluster {
	c, database := &cluster{b: b}, postgres.Start(b).NewDatabase(b)
	var ports [5]string
	for i := range ports {
		_, ports[i], _ = net.SplitHostPort(rig.FreeAddr(b))
	}
	var ips []string
	for i := range size {
		ips = append(ips, "127.0.0."+strconv.Itoa(11+i))
	}
	name, secret := records.New(b, ips[:named]...).Host, rand.Text()+rand.Text()
	for _, ip := range ips {
		h := &member{Hub: programs.NewHub(b), metricsAddr: ip + ":" + ports[3]}
		h.EnrollAddr, h.NATSAddr, h.PKIAddr = ip+":"+ports[0], ip+":"+ports[1], ip+":"+ports[2]
		h.Env = append([]string{"SCOUT_HUB_DATABASE=" + database, "SCOUT_HUB_CLUSTER_SECRET=" + secret}, env...)
		h.serveArgs = []string{
			"--metrics-addr", h.metricsAddr, "--cluster-addr", ip + ":" + ports[4], "--cluster-peer", ips[0] + ":" + ports[4],
			"--cluster-peer", ips[1] + ":" + ports[4],
		}
		c.hubs = append(c.hubs, h)
	}
	c.hubs[0].Do("init", "--host", name).OK()
	c.shareKeys()
	for _, h := range c.hubs {
		h.Serve(h.serveArgs...)
	}
	rig.Eventually(b, "the mesh", func() bool { return c.hubs[0].gauge("cluster_peers") == size-1 })
	return c
}

// shareKeys copies the first Hub's key files to the others.
func (c *cluster) shareKeys() {
	for _, h := range c.hubs[1:] {
		rig.OK(c.b, os.MkdirAll(filepath.Join(h.Dir, "keys"), 0o700))
		for _, path := range rig.Must(filepath.Glob(filepath.Join(c.hubs[0].Dir, "keys", "*.key"))) {
			copied := filepath.Join(h.Dir, "keys", filepath.Base(path))
			if _, err := os.Stat(copied); err != nil {
				rig.OK(c.b, os.Link(path, copied))
			}
		}
	}
}

func (h *member) gauge(name string) int {
	reply, err := http.Get("http://" + h.metricsAddr + "/metrics")
	rig.Check(err)
	defer reply.Body.Close()
	found := regexp.MustCompile(`(?m)^scout_hub_` + name + ` (\d+)$`).FindSubmatch(rig.Must(io.ReadAll(reply.Body)))
	return rig.Must(strconv.Atoi(string(found[1])))
}

// BenchmarkOtherHubsScouts measures a Hub that has no Scout of its own.
func BenchmarkOtherHubsScouts(b *testing.B) {
	c := startCluster(b, 2, 1)
	idle, fleet := c.hubs[1], swarm.New(b, c.hubs[0].Invite("--uses", strconv.Itoa(*scouts)))
	rest := func() (cores, mebibytes float64) {
		return cpuDuring(b, idle.Process, func() { time.Sleep(heartbeat) }).Seconds() / heartbeat.Seconds(), resident.mebibytes(b, idle.Process)
	}
	emptyCores, emptyMemory := rest()
	for _, size := range []int{*scouts / 10, *scouts} {
		fleet.Add(size - len(fleet.Scouts))
		cores, memory := rest()
		if own := idle.gauge("connected_scouts"); own != 0 {
			b.Fatalf("the idle Hub has %d Scouts", own)
		}
		label := fmt.Sprintf("%d on another Hub: ", size)
		report(b, label+"resident for each", (memory-emptyMemory)*1024/float64(size), "KiB", target{})
		report(b, label+"CPU for each thousand", (cores-emptyCores)*1000/float64(size), "cores", target{})
	}
	revokeSome(b, fmt.Sprintf("%d on another Hub: from `agent revoke` to the cut", *scouts), idle.Hub, fleet)
}

// BenchmarkCluster fails if a service is ever without its identity.
func BenchmarkCluster(b *testing.B) {
	// A Hub sets its pace by its cores, and here it shares them with two others and the Scouts.
	c, size := startCluster(b, 3, 3, "GOMAXPROCS="+strconv.Itoa(max(1, runtime.NumCPU()/4))), *scouts*3/2
	// Real Scouts have processors of their own, so these must not be the ones that wait.
	for _, h := range c.hubs {
		rig.OK(b, syscall.Setpriority(syscall.PRIO_PGRP, h.PID(), 15))
	}
	first, label := c.hubs[0], strconv.Itoa(size)+" on three Hubs: "
	for _, name := range []string{"shop", "api", "db"} {
		first.Do("workload", "add", name, "--all-hosts", "--any-caller").OK()
	}
	c.shareKeys()
	c.awaitKeys()
	fleet, held, failed := swarm.New(b, first.Invite("--uses", strconv.Itoa(size))), 0, 0
	// step lasts until every Scout is connected, and has a status like this.
	step := func(what string, start func(), like func(agent.Status) bool) {
		began, before := time.Now(), failed
		start()
		timeUntil(b, what, 3*time.Second, 30*time.Minute, func() bool {
			if n, last := fleet.Warned(svids.UpdateFailed); n > failed {
				fmt.Printf("after %s, %d more failed updates, such as: %s\n", time.Since(began).Round(time.Second), n-failed, last)
				failed = n
			}
			return len(fleet.Scouts) == fleet.Count(func(status agent.Status) bool {
				if certificates(status) < held {
					b.Fatalf("during %s, a service lost its identity: %+v", what, status)
				}
				return status.Connected && like(status)
			})
		})
		report(b, label+what, time.Since(began).Seconds(), "s", target{})
		failed, _ = fleet.Warned(svids.UpdateFailed)
		report(b, label+what+", failed updates of workloads", float64(failed-before), "", atMost(0))
		for _, h := range c.hubs {
			if !h.Exited() {
				c.peak = max(c.peak, peakResident.mebibytes(b, h.Process))
			}
		}
	}
	having := func(n int) func(agent.Status) bool {
		return func(status agent.Status) bool { return certificates(status) == n }
	}
	step("enrolling with three workloads", func() { fleet.Add(size) }, having(3))
	held = 3

	step("a new rule for all", func() { first.Do("workload", "add", "cache", "--all-hosts", "--any-caller").OK() }, having(4))
	held = 4

	// Certificates move as they are renewed. A forced retirement has all of them renewed at once.
	old := map[pki.Serial]bool{}
	for _, scout := range fleet.Scouts {
		for _, w := range scout.Status().Workloads {
			old[w.Serial] = true
		}
	}
	step("a workload CA switch", func() {
		first.Do("key", "prepare", "workload-ca").OK()
		c.shareKeys()
		first.Do("backup", filepath.Join(b.TempDir(), "backup")).OK()
		timeUntil(b, "the switch", 10*time.Second, 30*time.Minute, func() bool { return first.Do("key", "switch", "workload-ca").Exit == 0 })
		first.Do("key", "retire", "workload-ca", "--force").OK()
	}, func(status agent.Status) bool {
		return !slices.ContainsFunc(status.Workloads, func(w svids.Status) bool { return old[w.Serial] })
	})

	step("a Hub's death", func() {
		c.hubs[2].Kill()
		rig.Eventually(b, "its Scouts to notice", func() bool { return fleet.Connected() < size })
	}, having(4))
	report(b, label+"the highest peak resident", c.peak, "MiB", atMost(1024))
}

func certificates(status agent.Status) (n int) {
	for _, w := range status.Workloads {
		if w.NotAfter.After(time.Now()) {
			n++
		}
	}
	return n
}

// awaitKeys waits until every Hub can sign with every key.
func (c *cluster) awaitKeys() {
	rig.Eventually(c.b, "every Hub to have the keys", func() bool {
		keys := programs.JSON[[]struct{ Hubs []string }](c.hubs[0].Do("key", "list", "--json"))
		return !slices.ContainsFunc(keys, func(key struct{ Hubs []string }) bool { return len(key.Hubs) < len(c.hubs) })
	})
}
