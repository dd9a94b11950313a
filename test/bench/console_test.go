package bench

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// webConsole is a console on an archive, under a session, with a client that it has let in.
type webConsole struct {
	*programs.Process
	b       *testing.B
	root    string
	browser *http.Client
}

func openConsole(b *testing.B, hub *archive) *webConsole {
	hub.AddUser("alice", "--role", "admin")
	c := &webConsole{b: b, browser: &http.Client{Jar: rig.Must(cookiejar.New(nil))}}
	c.Process = programs.NewLaptop(b).LogIn(hub.Hub, "alice").Command("console").Start(b)
	address := regexp.MustCompile(`(http://\S+/)(\?code=\w+)\n`)
	rig.Eventually(b, "the console's address", func() bool { return address.MatchString(c.Output()) })
	found := address.FindStringSubmatch(c.Output())
	c.root = found[1]
	_, first := c.load(found[2])
	report(b, "console: the first overview of "+strconv.Itoa(hub.size), first.Seconds(), "s", target{})
	return c
}

func (c *webConsole) load(path string) (body string, took time.Duration) {
	start := time.Now()
	reply, err := c.browser.Get(c.root + path)
	rig.OK(c.b, err)
	defer reply.Body.Close()
	if body = string(rig.Must(io.ReadAll(reply.Body))); reply.StatusCode != http.StatusOK {
		c.b.Fatalf("/%s: %d\n%s", path, reply.StatusCode, body)
	}
	return body, time.Since(start)
}

// after is the path of the page that follows another.
func (c *webConsole) after(path string) string {
	body, _ := c.load(path)
	return html.UnescapeString(regexp.MustCompile(`id="next" rel="next" href="/\w+/([^"]+)"`).FindStringSubmatch(body)[1])
}

func BenchmarkConsole(b *testing.B) {
	small, large := newArchive(b, *stored/10), newArchive(b, *stored)
	consoles := [2]*webConsole{openConsole(b, small), openConsole(b, large)}
	both := func(path string) [2]string { return [2]string{path, path} }
	deep := both("hosts")
	for i, c := range consoles {
		for range 100 {
			deep[i] = c.after(deep[i])
		}
	}
	label := "console, " + strconv.Itoa(*stored) + " stored: "
	for _, page := range []struct {
		name  string
		paths [2]string
	}{
		{"the overview", both("")},
		{"the first page of hosts", both("hosts")},
		{"the 101st page", deep},
		{"by expiry", both("hosts?sort=expires")},
		{"the silent ones, by last seen", both("hosts?show=silent&sort=last-seen")},
		{"by a label", both("hosts?label=role%3Dweb")},
		{"a search that many match", both("hosts?q=host-1")},
		{"a search for one", both("hosts?q=" + string(archivedID(7)))},
		{"a filter that none match", both("hosts?label=role%3Dnone")},
		{"a host", both("hosts/" + string(archivedID(7)))},
	} {
		var times [2][]time.Duration
		for range 40 {
			for i, c := range consoles {
				_, took := c.load(page.paths[i])
				times[i] = append(times[i], took)
			}
		}
		median := func(i int) time.Duration { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2] }
		report(b, label+page.name, milliseconds(median(1)), "ms", target{})
		report(b, label+page.name+", against a tenth", float64(median(1))/float64(median(0)), "×", atMost(3))
	}
	large.Do("workload", "add", "all", "--all-hosts", "--any-caller").OK()
	for _, path := range []string{"workloads/all", "keys", "audit", "add", "requests"} {
		consoles[1].load(path)
	}
	report(b, label+"the console's peak resident", peakResident.mebibytes(b, consoles[1].Process), "MiB", atMost(100))
	report(b, label+"the Hub's peak resident", peakResident.mebibytes(b, large.Process), "MiB", target{})
}
