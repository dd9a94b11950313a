package cluster

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

const guide = "docs/cluster.md"

// cluster has the guide's layout on loopback: the balancer at 127.0.0.1 and the Hubs from
// 127.0.0.11 up, all with the same ports.
type cluster struct {
	t        *testing.T
	postgres *postgres.Server
	database string
	secret   string // the file
	ports    map[string]string
	hubs     []*member
}

// member is a Hub of the cluster.
type member struct {
	*programs.Hub
	t                        *testing.T
	clusterAddr, metricsAddr string
}

// plan starts only PostgreSQL.
func plan(t *testing.T) *cluster {
	t.Helper()
	rig.Need(t, "haproxy")
	c := &cluster{t: t, postgres: postgres.Start(t), secret: write(t, rand.Text()+rand.Text()+"\n"), ports: map[string]string{}}
	c.database = c.postgres.NewDatabase(t)
	for _, port := range []string{"7443", "4222", "8443", "6222", "9465"} {
		_, c.ports[port], _ = strings.Cut(rig.FreeAddr(t), ":")
	}
	for range 3 {
		c.hubs = append(c.hubs, c.newMember(len(c.hubs)))
	}
	return c
}

// start serves a new deployment from three Hubs.
func start(t *testing.T, serveArgs ...string) *cluster {
	t.Helper()
	return plan(t).bootstrap().serve(serveArgs...)
}

func (c *cluster) newMember(i int) *member {
	addr := func(port string) string { return fmt.Sprintf("127.0.0.%d:%s", 11+i, c.ports[port]) }
	h := &member{Hub: programs.NewHub(c.t), t: c.t, clusterAddr: addr("6222"), metricsAddr: addr("9465")}
	h.EnrollAddr, h.NATSAddr, h.PKIAddr = addr("7443"), addr("4222"), addr("8443")
	config := strings.ReplaceAll(c.block("toml"), `_addr = "127.0.0.11:`, fmt.Sprintf(`_addr = "127.0.0.%d:`, 11+i))
	h.Env = []string{"SCOUT_HUB_CONFIG=" + write(c.t, config), "SCOUT_HUB_DATABASE=" + c.database}
	return h
}

// block returns the guide's text in a language, with this cluster's addresses.
func (c *cluster) block(language string) string {
	_, rest, _ := strings.Cut(string(rig.Must(os.ReadFile(filepath.Join(programs.Root(c.t), guide)))), "```"+language+"\n")
	text, _, _ := strings.Cut(rest, "```")
	words := []string{"10.0.0.100", "127.0.0.1", "10.0.0.", "127.0.0.1", "/etc/scout-hub/cluster.secret", c.secret, "20000", "1500"}
	for port, own := range c.ports {
		words = append(words, port, own)
	}
	return strings.NewReplacer(words...).Replace(text)
}

func (c *cluster) bootstrap() *cluster {
	c.t.Helper()
	c.hubs[0].Init()
	c.hubs[0].giveKeys(c.hubs[1:]...)
	return c
}

func (c *cluster) serve(args ...string) *cluster {
	c.t.Helper()
	for _, h := range c.hubs {
		h.Start(args...)
	}
	c.awaitMesh()
	c.balance()
	return c
}

func (c *cluster) awaitMesh() {
	c.t.Helper()
	for _, h := range c.hubs {
		h.AwaitReady()
	}
	for _, h := range c.hubs {
		h.awaitPeers(len(c.hubs) - 1)
	}
}

func (c *cluster) balance() {
	c.t.Helper()
	haproxy := programs.Command{Args: []string{"haproxy", "-db", "-f", write(c.t, c.block("haproxy"))}}.Start(c.t)
	rig.Eventually(c.t, "HAProxy to reach a Hub", func() bool {
		if haproxy.Exited() {
			c.t.Fatalf("HAProxy ended:\n%s", haproxy.Log())
		}
		status, _ := get(c.front("8443"), "/ca.pem")
		return status == http.StatusOK
	})
}

// front is the balancer's address for one of the guide's ports.
func (c *cluster) front(port string) string { return net.JoinHostPort("127.0.0.1", c.ports[port]) }

func (h *member) giveKeys(to ...*member) {
	for _, other := range to {
		for _, path := range rig.Must(filepath.Glob(filepath.Join(h.Dir, "keys", "*.key"))) {
			rig.Check(os.MkdirAll(filepath.Join(other.Dir, "keys"), 0o700))
			rig.Check(os.WriteFile(filepath.Join(other.Dir, "keys", filepath.Base(path)), rig.Must(os.ReadFile(path)), 0o600))
		}
	}
}

func (h *member) awaitPeers(n int) {
	h.t.Helper()
	rig.Eventually(h.t, fmt.Sprint(h.clusterAddr, " to have ", n, " peers"), func() bool { return h.gauge("cluster_peers") == n })
}

func (h *member) awaitProbe(status int) {
	h.t.Helper()
	rig.Eventually(h.t, fmt.Sprint("/readyz to answer ", status), func() bool {
		got, _ := get(h.metricsAddr, "/readyz")
		return got == status
	})
}

// gauge is -1 if the Hub does not answer.
func (h *member) gauge(name string) int {
	_, text := get(h.metricsAddr, "/metrics")
	match := regexp.MustCompile(`(?m)^scout_hub_` + name + ` (\d+)$`).FindStringSubmatch(text)
	if match == nil {
		return -1
	}
	return rig.Must(strconv.Atoi(match[1]))
}

const password = "correct horse battery"

func (h *member) addUser(name string) *programs.Process {
	command := h.Command("user", "add", name, "--password-file", "-")
	command.Stdin = password
	return command.Start(h.t)
}

func (h *member) users() (names []string) {
	h.t.Helper()
	for _, user := range programs.JSON[[]struct{ Name string }](h.Do("user", "list", "--json")) {
		names = append(names, user.Name)
	}
	slices.Sort(names)
	return names
}

func (h *member) settings() map[string]string {
	h.t.Helper()
	return programs.JSON[map[string]string](h.Do("settings", "show", "--json"))
}

// connect runs a new Scout whose NATS connection is to this Hub.
func (h *member) connect() (scout *programs.Scout, id string) {
	h.t.Helper()
	scout = h.Enroll().Run("--nats-url", "tls://"+h.NATSAddr)
	id = scout.Status().AgentID
	h.AwaitConnected(id, true)
	return scout, id
}

var web = http.Client{Timeout: rig.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}

// get gives the status 0 if there is no answer.
func get(addr, path string) (status int, body string) {
	response, err := web.Get("http://" + addr + path)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}
