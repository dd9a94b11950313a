package boot

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/workloadapi/client"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/dist"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

const connected = `scout status --json | grep '"connected": true'`

// TestABootedSystem is one test, since each step needs those before it and a boot is slow.
func TestABootedSystem(t *testing.T) {
	system, release, tpm := needGuest(t), dist.Make(t), swtpm.Start(t)
	g := boot(t, system, tpm, release.Deb("scout-hub"), release.Deb("scout"), filepath.Join(release.Dir, "scout-linux-amd64"),
		tpm.Maker.RootsFile, rig.Must(filepath.Abs("testdata/shop.service")), rig.Must(filepath.Abs("testdata/units.sh")))
	g.run("sh -e units.sh")

	startHub(g)
	runInstaller(g)
	moveToPackage(g)
	shop := chooseWorkloadByUnit(g)
	refuseOtherUnits(g)
	files := writeFiles(g)
	feedWatchdogs(g)
	host := decode[programs.Status](g, "scout status --json")

	g.run("systemctl disable --no-reload --now scout-hub")
	wantProperties(g, "scout-hub", "Result=success")
	// Only Scout can bring the files back.
	g.run("systemctl stop scout-files@alice; rm -r /var/lib/scout-files/alice")
	g.reboot()

	g.run("systemctl is-system-running --wait")
	wantProperties(g, "scout-hub", "ActiveState=inactive")
	wantRunning(g, "scout")
	if now := decode[programs.Status](g, "scout status --json"); now.Serial != host.Serial || !now.Running || now.Connected {
		t.Errorf("before the reboot: %+v\nafter it: %+v", host, now)
	}
	if now := decode[client.Caller](g, "cat /run/shop.service.json"); !reflect.DeepEqual(now.Identities, shop.Identities) {
		t.Errorf("before the reboot: %+v\nafter it: %+v", shop, now)
	}
	g.want(sumFiles, files)

	recoverFromCrashes(g)
	removePackages(g)
}

// as starts a command line that runs as a user. The guest has no sudo.
func as(user string) string {
	return fmt.Sprintf("setpriv --reuid %[1]s --regid %[1]s --init-groups ", user)
}

func wantProperties(g *guest, unit string, properties ...string) {
	g.t.Helper()
	script, lines := "systemctl show "+unit, []string{}
	for _, property := range properties {
		name, _, _ := strings.Cut(property, "=")
		script, lines = script+" -p "+name, append(lines, property+"\n")
	}
	g.want(script, lines...)
}

// wantRunning requires a service that became ready at its first try, and is in its sandbox as the user of its name.
func wantRunning(g *guest, unit string) {
	g.t.Helper()
	wantProperties(g, unit, "Type=notify", "SubState=running", "NRestarts=0")
	g.want("cd /proc/$(systemctl show -P MainPID "+unit+"); stat -c user=%U .; cat status",
		"user="+unit+"\n", "Seccomp:\t2\n", "NoNewPrivs:\t1\n", "CapBnd:\t0000000000000000\n")
}

func startHub(g *guest) {
	g.run(`dpkg -i scout-hub_*.deb
		install -m 644 roots.pem /etc/scout-hub/
		echo 'tpm_roots = "/etc/scout-hub/roots.pem"' >>/etc/scout-hub/config.toml`)
	g.run(as("scout-hub") + "scout-hub init --host 127.0.0.1")
	// The next command needs no wait, since the start ends only when the Hub serves.
	g.run("systemctl enable --no-reload --now scout-hub; scout-hub token create --require-tpm --segment web --json >invitation")
	wantRunning(g, "scout-hub")
}

// runInstaller runs on a host without Scout's package, so the script brings the program, the user and the units.
func runInstaller(g *guest) {
	g.run("scout-hub installer --binary amd64=scout-linux-amd64 >install-scout.sh")
	g.run(`grep -o 'scout_enroll_[0-9a-f]*' invitation | head -n 1 | sh install-scout.sh --token-file - --key-store tpm`)
	wantRunning(g, "scout")
	wantProperties(g, "scout", "FragmentPath=/etc/systemd/system/scout.service", "UnitFileState=enabled")
	g.await(connected)
	g.want("scout-hub agent list --json", `"key_store_evidence": "attested"`)
}

// moveToPackage keeps the identity and the config. A rotation then attests from inside the sandbox.
func moveToPackage(g *guest) {
	g.run(`systemctl disable --no-reload --now scout
		rm /usr/local/bin/scout /etc/systemd/system/scout*.service /etc/sysusers.d/scout.conf /etc/tmpfiles.d/scout.conf
		dpkg -i --force-confold scout_*.deb
		systemctl enable --no-reload --now scout`)
	wantRunning(g, "scout")
	g.want("systemctl show -P FragmentPath scout", "/lib/systemd/system/scout.service\n")
	g.await(connected)
	before := decode[programs.Status](g, "scout status --json")
	g.run("scout rotate")
	after := decode[programs.Status](g, "scout status --json")
	if after.Serial == before.Serial {
		g.t.Fatalf("the rotation left %+v", after)
	}
	g.await("scout-hub agent list --json | tee agents | grep " + after.Serial)
	g.want("cat agents", `"key_store_evidence": "attested"`)
}

func chooseWorkloadByUnit(g *guest) client.Caller {
	// The first rule makes an RSA key, for which an emulated Hub can need longer than the command waits.
	g.run("until scout-hub workload add alice --replace --segment web --unix-user alice; do [ $? = 3 ]; done")
	g.run("scout-hub workload add shop --attested --unit shop.service")
	g.await("systemctl start shop && grep not_after /run/shop.service.json")
	shop := decode[client.Caller](g, "cat /run/shop.service.json")
	if shop.Unit != "shop.service" || len(shop.Identities) != 1 || shop.Identities[0].Name != "shop" {
		g.t.Fatalf("shop.service is seen as %+v", shop)
	}
	return shop
}

// refuseOtherUnits runs the same workload under another name, and under the same name in a user's own systemd.
func refuseOtherUnits(g *guest) {
	g.run("systemctl start user@1001")
	for _, c := range []struct{ systemctl, unit, dir, seenAs string }{
		{"systemctl", "other.service", "/run", "other.service"},
		{"XDG_RUNTIME_DIR=/run/user/1001 " + as("bob") + "systemctl --user", "shop.service", "/run/user/1001", "user@1001.service"},
	} {
		g.want(fmt.Sprintf("%[1]s start %[2]s || %[1]s show -p ExecMainStatus %[2]s", c.systemctl, c.unit), fmt.Sprintf("ExecMainStatus=%d\n", fault.Denied))
		if seen := decode[client.Caller](g, "cat "+c.dir+"/"+c.unit+".json"); seen.Unit != c.seenAs || len(seen.Identities) != 0 {
			g.t.Errorf("%s is seen as %+v", c.seenAs, seen)
		}
	}
}

const sumFiles = "cd /var/lib/scout-files/alice; sha256sum cert.pem key.pem bundle.pem"

func writeFiles(g *guest) (sums string) {
	g.run(`mkdir /etc/scout/files
		echo "FLAGS=--reload-command 'touch \"/tmp/files changed\"'" >/etc/scout/files/alice.env`)
	// The files are there as soon as the start ends.
	sums = g.run("systemctl enable --quiet --no-reload --now scout-files@alice; " + sumFiles)
	g.want("stat -L -c '%U %a' /var/lib/scout-files/alice/key.pem", "alice 600\n")
	g.await("test -e '/tmp/files changed'")
	return sums
}

// feedWatchdogs waits until systemd has heard from each service since it became ready.
func feedWatchdogs(g *guest) {
	for _, unit := range []string{"scout-hub", "scout"} {
		g.await(fmt.Sprintf("[ $(systemctl show -P WatchdogTimestampMonotonic %[1]s) -gt $(($(systemctl show -P ActiveEnterTimestampMonotonic %[1]s) + 10000000)) ]", unit))
		wantRunning(g, unit)
	}
}

// recoverFromCrashes sends the watchdog's signal. Go ends a program for it as it does for a panic.
func recoverFromCrashes(g *guest) {
	const units = "scout-hub scout scout-files@alice"
	g.run("systemctl start scout-hub; systemctl kill --signal ABRT " + units)
	for unit := range strings.FieldsSeq(units) {
		g.await("systemctl show -p SubState -p NRestarts " + unit + " | grep -e =failed -e NRestarts=1")
		g.await("systemctl show -p SubState " + unit + " | grep -e =failed -e =running")
		wantProperties(g, unit, "SubState=running", "NRestarts=1", "LimitCORE=0")
	}
	g.await(connected)
}

func removePackages(g *guest) {
	g.run("dpkg --purge scout scout-hub")
	g.want("systemctl is-active scout-hub scout scout-files@alice || true", "inactive\ninactive\ninactive\n")
	g.run("test -s /opt/cyphers/data/agent.key; ! ls /etc/systemd/system/*.wants | grep scout")
}
