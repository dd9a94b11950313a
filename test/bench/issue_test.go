package bench

import (
	"net/url"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
	"cyphers.example/scout/test/rig/softhsm"
)

func BenchmarkEnrollment(b *testing.B) {
	hub := programs.StartHub(b)
	againstFloor(b, "enrollment", atMost(1.15), hub, (*server).enroll)
	if got, want := len(hub.Agents()), (*rounds+1)**requests; got != want {
		b.Fatalf("the Hub has %d agents after %d enrollments", got, want)
	}
}

func BenchmarkRotation(b *testing.B) {
	againstFloor(b, "rotation", atMost(1.2), programs.StartHub(b), (*server).rotate)
}

func againstFloor(b *testing.B, what string, want target, hub *programs.Hub, turn func(*server, *testing.B, int)) {
	ours, floor := compare(b, turn, serverOf(hub), startFloor(b))
	report(b, what+": the floor's CPU", milliseconds(floor.cpu), "ms", target{})
	report(b, what+": the Hub's CPU", milliseconds(ours.cpu), "ms", target{})
	report(b, what+": the Hub's CPU against the floor's", float64(ours.cpu)/float64(floor.cpu), "×", want)
	report(b, what+": rate, with the client on the same cores", ours.perSecond(), "/s", target{})
}

func BenchmarkEnrollmentWithTheCAInSoftHSM(b *testing.B) {
	token, hub := softhsm.New(b), programs.NewHub(b)
	hub.Env = []string{token.Env()}
	hub.Init("--ca-key-store", string(token.Store())).Serve()
	if len(token.Objects()) == 0 {
		b.Fatal("the CA's key is not in the token")
	}
	hsm, file := compare(b, (*server).enroll, serverOf(hub), serverOf(programs.StartHub(b)))
	report(b, "CA in SoftHSM: the Hub's CPU per enrollment", milliseconds(hsm.cpu), "ms", target{})
	report(b, "CA in SoftHSM: rate against a file key", hsm.perSecond()/file.perSecond(), "×", atLeast(0.6))
}

// BenchmarkDistantDatabase gives each Hub a relay before PostgreSQL, of which one holds bytes back.
func BenchmarkDistantDatabase(b *testing.B) {
	databases := postgres.Start(b)
	var hubs [2]*programs.Hub
	for i := range hubs {
		database := rig.Must(url.Parse(databases.NewDatabase(b)))
		network := relay.New(b, database.Host)
		network.Delay(time.Duration(i) * time.Millisecond) // each way
		database.Host = network.Addr
		hubs[i] = programs.NewHub(b)
		hubs[i].Env = []string{"SCOUT_HUB_DATABASE=" + database.String()}
		hubs[i].Init().Serve()
	}
	near, far := compare(b, (*server).enroll, serverOf(hubs[0]), serverOf(hubs[1]))
	report(b, "PostgreSQL with no delay: enrollments", near.perSecond(), "/s", target{})
	report(b, "PostgreSQL with 2 ms of round trip: enrollments, against no delay", far.perSecond()/near.perSecond(), "×", atLeast(0.5))
}
