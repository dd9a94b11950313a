//go:build cgo

package pkcs11_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestAProcessKilledWhileRotatingLeavesNoKeyBehind(t *testing.T) {
	const victimStore = "SCOUT_TEST_VICTIM_STORE"
	if store := ports.KeyStore(os.Getenv(victimStore)); store != "" {
		for start := time.Now(); time.Since(start) < rig.Timeout; {
			sweep(t, store, create(t, store))
			fmt.Println("rotated")
		}
		return
	}
	token := softhsm.InProcess(t)
	for i := range 40 {
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), victimStore+"="+string(token.Store()))
		out, err := victim.StdoutPipe()
		rig.OK(t, err)
		rig.OK(t, victim.Start())
		line, _ := bufio.NewReader(out).ReadString('\n')
		time.Sleep(time.Duration(i) * 400 * time.Microsecond) // picks the moment of death
		rig.OK(t, victim.Process.Kill())
		_ = victim.Wait()
		if line != "rotated\n" {
			t.Fatalf("after %d kills a rotation says %q", i, line)
		}
	}
	sweep(t, token.Store(), create(t, token.Store()))
	if objects := token.Objects(); len(objects) != 2 {
		t.Errorf("want one pair, got %+v", objects)
	}
}
