package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/relay"
)

// post gives the status and Retry-After that a request for a certificate gets.
func (a certRequest) post(addr string) (status int, retryAfter string) {
	client := http.Client{Timeout: rig.Timeout, Transport: &http.Transport{TLSClientConfig: trustAny(), DisableKeepAlives: true}}
	response, err := client.Post("https://"+addr+"/enroll", "application/json", bytes.NewReader(rig.Must(json.Marshal(a.EnrollRequest))))
	rig.Check(err)
	defer response.Body.Close()
	return response.StatusCode, response.Header.Get("Retry-After")
}

func TestWhileTheDatabaseIsAwayConnectionsStayAndEnrollmentWaits(t *testing.T) {
	t.Parallel()
	c := start(t)
	first := c.hubs[0]
	first.addUser("vera").Wait().OK()
	invitation := first.Invite("--uses", "2")
	enrolled, waiting := apply(invitation.Token).granted(t, c.front("7443")), apply(invitation.Token)
	links := c.links(enrolled)
	c.everywhere("the user", func(i int) bool { return len(c.hubs[i].users()) == 1 })

	c.postgres.Stop()
	for i, h := range c.hubs {
		h.awaitProbe(http.StatusServiceUnavailable)
		if status, retryAfter := waiting.post(h.EnrollAddr); status != http.StatusServiceUnavailable || retryAfter == "" {
			t.Errorf("enrollment answers %d, with Retry-After %q", status, retryAfter)
		}
		if _, err := enrolled.policy(t.Context(), h.EnrollAddr); fault.KindOf(err) != fault.Unreachable {
			t.Errorf("a known certificate gets %v", err)
		}
		if _, err := links[i].Heartbeat(t.Context(), message.Heartbeat{Version: "sent in the outage"}); err != nil {
			t.Errorf("a heartbeat: %v", err)
		}
		if _, err := logInAsVera(t, h.NATSAddr); err != nil {
			t.Errorf("a login: %v", err)
		}
		if _, staple := served(h.EnrollAddr); len(staple) == 0 || h.lists(invitation, enrolled.Cert) {
			t.Error("there is no staple, or the CRL is wrong")
		}
		h.Do("agent", "list").Fails(fault.Unreachable)
	}
	if status, _ := waiting.post(c.front("7443")); status != http.StatusServiceUnavailable {
		t.Errorf("through the balancer, enrollment answers %d", status)
	}
	c.newMember(3).Start().Wait().Fails(fault.Unreachable, "PostgreSQL at "+c.postgres.Addr)

	c.postgres.Resume()
	for i, h := range c.hubs {
		h.awaitProbe(http.StatusOK)
		if waiting.granted(t, h.EnrollAddr); links[i].Alive().Err() != nil {
			t.Errorf("Hub %d cut its Scout", i)
		}
		if strings.Contains(h.Log(), strings.Split(c.database, ":")[2][:20]) {
			t.Error("the log has the database's password")
		}
	}
	rig.Eventually(t, "the heartbeat to be stored", func() bool {
		return strings.Contains(first.Do("agent", "show", string(enrolled.id)).OK().Stdout, "sent in the outage")
	})
}

func TestAHubThatIsCutOffFromTheDatabaseLearnsOfRevocationsOverTheMesh(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	first, apart, network := c.hubs[0], c.hubs[2], relay.New(t, c.postgres.Addr)
	apart.Env = append(apart.Env, "SCOUT_HUB_DATABASE="+strings.Replace(c.database, c.postgres.Addr, network.Addr, 1))
	c.serve()
	first.addUser("vera").Wait().OK()
	token := first.Invite("--uses", "10").Token
	good, doomed := apply(token).granted(t, first.EnrollAddr), apply(token).granted(t, first.EnrollAddr)
	recovered := apply(token).granted(t, first.EnrollAddr)
	goodLink, doomedLink, recoveredLink := good.link(t, apart), doomed.link(t, apart), recovered.link(t, apart)
	c.everywhere("the user", func(i int) bool { return len(c.hubs[i].users()) == 1 })
	login := rig.Must(logInAsVera(t, apart.NATSAddr))

	network.Silence() // the worst case: no connection fails, and none answers
	apart.awaitProbe(http.StatusServiceUnavailable)
	first.Do("agent", "revoke", string(doomed.id)).OK()
	first.Do("user", "remove", "vera").OK()
	if status, _ := apply(token).post(apart.EnrollAddr); status != http.StatusServiceUnavailable {
		t.Errorf("enrollment answers %d", status)
	}
	c.awaitLeftOut(apart)
	for range 6 {
		apply(token).granted(t, c.front("7443"))
	}
	rig.Eventually(t, "the Scout and the user to be cut", func() bool { return doomedLink.Alive().Err() != nil && login.IsClosed() })
	if _, err := logInAsVera(t, apart.NATSAddr); err == nil {
		t.Error("the removed user logged in again")
	}
	for range 20 {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
		ack, err := goodLink.Report(ctx, "disk", []byte("1"))
		if cancel(); !ack.Stored {
			t.Fatalf("a good Scout's report was not stored: %v", err)
		}
	}
	apply(first.Invite("--recover", string(recovered.id)).Token).granted(t, first.EnrollAddr)
	rig.Eventually(t, "the recovered agent's old certificate to be cut", func() bool { return recoveredLink.Alive().Err() != nil })

	network.Heal()
	rig.Must(apply(token).insist(t.Context(), apart.EnrollAddr))
	if goodLink.Alive().Err() != nil {
		t.Error("it cut a good Scout")
	}

	leaf, _ := served(apart.EnrollAddr)
	network.Block()
	apart.awaitProbe(http.StatusServiceUnavailable)
	first.Do("cert", "revoke", pki.SerialOf(leaf).String()).OK()
	rig.Eventually(t, "the cut of what was served a revoked certificate", func() bool { return goodLink.Alive().Err() != nil })
}

func TestAHubThatWasCutOffFromTheDatabaseAndTheMeshChecksItsConnectionsAgain(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	first, apart, network := c.hubs[0], c.hubs[2], relay.New(t, c.postgres.Addr)
	apart.Env = append(apart.Env, "SCOUT_HUB_DATABASE="+strings.Replace(c.database, c.postgres.Addr, network.Addr, 1))
	first.Serve()
	first.addUser("vera").Wait().OK()
	apart.Serve("--cluster-secret-file", write(t, strings.Repeat("another secret", 3)))
	token := first.Invite("--uses", "2").Token
	good, doomed := apply(token).granted(t, first.EnrollAddr), apply(token).granted(t, first.EnrollAddr)
	goodLink, doomedLink, login := good.link(t, apart), doomed.link(t, apart), rig.Must(logInAsVera(t, apart.NATSAddr))

	network.Block()
	apart.awaitProbe(http.StatusServiceUnavailable)
	first.Do("agent", "revoke", string(doomed.id)).OK()
	first.Do("user", "remove", "vera").OK()
	if doomedLink.Alive().Err() != nil || login.IsClosed() {
		t.Fatal("it cut a connection while it could not know")
	}

	network.Heal()
	rig.Eventually(t, "the Scout and the user to be cut", func() bool { return doomedLink.Alive().Err() != nil && login.IsClosed() })
	if goodLink.Alive().Err() != nil {
		t.Error("it cut a good Scout")
	}
}
