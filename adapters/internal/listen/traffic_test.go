package listen

import (
	"slices"
	"strings"
	"testing"
)

func TestRecordsAreCountedHoweverTheyArrive(t *testing.T) {
	const header = "\x17\x03\x03"
	stream := []byte(header + "\x01\x00" + strings.Repeat("a", 256) + header + "\x00\x00" + header + "\x00\x16" + strings.Repeat("b", 22) + header + "\x40\x00unfinished")
	for size := 1; size <= len(stream); size++ {
		var m meter
		want := Traffic{Records: 3, Bytes: 239 + 5}
		for part := range slices.Chunk(stream, size) {
			m.count(part)
			want.Reads++
		}
		if m.sent != want {
			t.Errorf("in parts of %d: %+v", size, m.sent)
		}
	}
}
