package broker

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"
)

func FuzzThePipeChangesOnlyCarriageReturnsInSubjects(f *testing.F) {
	f.Add("a.b", "{}")
	f.Add("a\rb\r", "MSG x\ry 1 2\r\n")
	f.Add("a 1 reply\r", "")
	f.Fuzz(func(t *testing.T, subject, payload string) {
		subject = strings.ReplaceAll(subject, "\n", "") // the server ends a line there
		stream := func(subject string) string {
			return strings.Repeat(fmt.Sprintf("PING\r\nMSG %s 1 %d\r\n%s\r\n", subject, len(payload), payload), 2)
		}
		p := &pipe{in: bufio.NewReader(strings.NewReader(stream(subject)))}
		if err := iotest.TestReader(p, []byte(stream(strings.ReplaceAll(subject, "\r", "?")))); err != nil {
			t.Error(err)
		}
	})
}
