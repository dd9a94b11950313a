package softhsm_test

import (
	"testing"

	"cyphers.example/scout/test/rig/softhsm"
)

func TestABlankObjectIsNotTakenForPartOfAKey(t *testing.T) {
	token := softhsm.New(t)
	token.Generate("EC:prime256v1", "payroll", "01")
	for range 8 { // the token lists them in any order
		token.Tool("--write-object", token.PINFile, "--type", "data")
	}
	if keys := token.Objects(); len(keys) != 2 || keys[0].Label != "payroll" || keys[1].Label != "payroll" {
		t.Errorf("got %+v", keys)
	}
}
