package span

import (
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
)

func TestReadsWhatPeopleWrite(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h 30 m": 90 * time.Minute, "250ms": 250 * time.Millisecond,
		"47d": 47 * Day, "1.5d": 36 * time.Hour, "2w": 14 * Day, "2y": 730 * Day, "0.1s": 100 * time.Millisecond,
	} {
		var got Span
		if err := got.UnmarshalText([]byte(" " + text + "\r\n")); err != nil || got.Duration() != want {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestRefusesTheRestWithAHint(t *testing.T) {
	for _, text := range []string{"", "47", "-1h", "1h30", "1M", "1mo", "1,5h", "1e3s", "300y"} {
		if got, err := Parse(text); fault.KindOf(err) != fault.Usage || fault.HintOf(err) == "" {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func FuzzWhatIsWrittenReadsBack(f *testing.F) {
	for _, seed := range []string{"0", "1h30m", "11.75d", "0.4ms", "291y1ms", "106751d23h47m16s854ms", "9223372036.8546s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			return
		}
		if second, err := Parse(first.String()); first < 0 || second != first {
			t.Errorf("%q is %d, written %s, read back as %d, %v", text, first, first, second, err)
		}
	})
}
