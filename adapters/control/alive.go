package control

import (
	"net"
	"time"
)

const (
	// rotateTimeout is more than a rotation takes on the slowest link. Each of its steps ends a stall by itself.
	rotateTimeout = 30 * time.Minute
	aliveInterval = time.Second
	// aliveTimeout is how long a Scout that has shown that it is working may then be silent.
	aliveTimeout = 30 * time.Second
)

// showAlive sends a space each second until stop is called. A JSON decoder skips them.
func showAlive(conn net.Conn) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(aliveInterval):
				_ = conn.SetWriteDeadline(time.Now().Add(aliveInterval))
				_, _ = conn.Write([]byte(" ")) // the reader notices a caller that has left
			}
		}
	}()
	return func() { done <- struct{}{} }
}

// whileAlive replaces a connection's deadline once bytes arrive, and moves it on with each.
type whileAlive struct{ net.Conn }

func (c whileAlive) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	_ = c.SetReadDeadline(time.Now().Add(aliveTimeout))
	return n, err
}
