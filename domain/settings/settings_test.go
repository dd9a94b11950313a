package settings_test

import (
	"encoding/json"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

func TestEachSettingIsSetUnderItsJSONNameWithinItsLimits(t *testing.T) {
	for _, setting := range settings.All() {
		var changed settings.Settings
		if err := changed.Set(setting.Name, span.Span(setting.Max)); err != nil {
			t.Fatal(err)
		}
		for _, outside := range []time.Duration{setting.Min - 1, setting.Max + 1} {
			if err := changed.Set(setting.Name, span.Span(outside)); fault.KindOf(err) != fault.Usage {
				t.Errorf("%s = %s: %v", setting.Name, outside, err)
			}
		}
		var byName map[settings.Name]span.Span
		encoded, _ := json.Marshal(changed)
		if err := json.Unmarshal(encoded, &byName); err != nil || byName[setting.Name].Duration() != setting.Max {
			t.Errorf("%s: got %s, %v", setting.Name, encoded, err)
		}
	}
	if err := new(settings.Settings).Set("colour", 0); fault.KindOf(err) != fault.Usage {
		t.Errorf("an unknown setting: %v", err)
	}
}
