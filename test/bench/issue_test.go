package bench

import (
	"testing"

	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func BenchmarkEnrollment(b *testing.B) {
	hub := programs.StartHub(b)
	againstFloor(b, "enrollment", hub, (*server).enroll)
	if got, want := len(hub.Agents()), (*rounds+1)**requests; got != want {
		b.Fatalf("the Hub has %d agents after %d enrollments", got, want)
	}
}

func BenchmarkRotation(b *testing.B) {
	againstFloor(b, "rotation", programs.StartHub(b), (*server).rotate)
}

func againstFloor(b *testing.B, what string, hub *programs.Hub, turn func(*server, *testing.B, int)) {
	ours, floor := compare(b, turn, serverOf(hub), startFloor(b))
	report(b, what+": the floor's CPU", milliseconds(floor.cpu), "ms", target{})
	report(b, what+": the Hub's CPU", milliseconds(ours.cpu), "ms", target{})
	report(b, what+": the Hub's CPU against the floor's", float64(ours.cpu)/float64(floor.cpu), "×", atMost(1.2))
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
