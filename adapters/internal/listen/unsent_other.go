//go:build !linux && !darwin

package listen

import "net"

func limitUnsent(net.Conn) {}
