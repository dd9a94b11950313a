package listen

import (
	"io"
	"time"
)

// A peer earns more time by moving these many bytes. With the default limits, both come to about 9 kbit/s.
const (
	replyStep   = 64 << 10
	requestStep = 32 << 10
)

// sent renews the write deadline after each replyStep.
func (c *conn) sent(n int) {
	if c.sinceRenewal += n; c.sinceRenewal >= replyStep {
		c.sinceRenewal %= replyStep
		c.limiting.Do(func() { limitUnsent(c.Conn) })
		_ = c.SetWriteDeadline(time.Now().Add(c.port.limits.reply))
	}
}

// progressBody is a request's body that renews the deadlines after each requestStep.
type progressBody struct {
	io.ReadCloser
	conn         *conn
	sinceRenewal int
}

func (b *progressBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	// At the body's end net/http lifts the read deadline, and a new one would cancel the running request.
	if b.sinceRenewal += n; b.sinceRenewal >= requestStep && err == nil {
		b.sinceRenewal %= requestStep
		limits := b.conn.port.limits
		_ = b.conn.SetReadDeadline(time.Now().Add(limits.request))
		_ = b.conn.SetWriteDeadline(time.Now().Add(limits.reply))
	}
	return n, err
}
