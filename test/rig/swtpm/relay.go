package swtpm

import (
	"encoding/binary"
	"net"
	"path/filepath"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// Tap sits between a client and the TPM. It returns the reply to a command, which forward gets from the
// TPM. Returning nil cuts the connection, as the death of the client would.
type Tap func(code tpm2.TPMCC, command []byte, forward func() []byte) []byte

// Tapped returns a key-store string that reaches the TPM through tap.
func (m *TPM) Tapped(tap Tap, options ...string) ports.KeyStore {
	m.t.Helper()
	socket := filepath.Join(rig.ShortTempDir(m.t), "tap")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			m.relay(client, tap)
		}
	}()
	return storeAt(socket, options)
}

const headerSize = 10

func (m *TPM) relay(client net.Conn, tap Tap) {
	defer client.Close()
	tpm, err := net.Dial("unix", m.Socket)
	if err != nil {
		return
	}
	defer tpm.Close()
	for command := receive(client); command != nil; command = receive(client) {
		reply := tap(tpm2.TPMCC(binary.BigEndian.Uint32(command[6:])), command, func() []byte {
			_, _ = tpm.Write(command) // a failure shows as a missing reply
			return receive(tpm)
		})
		if _, err := client.Write(reply); reply == nil || err != nil {
			return
		}
	}
}

func receive(conn net.Conn) []byte {
	message := make([]byte, 4096)
	if size, _ := conn.Read(message); size >= headerSize {
		return message[:size]
	}
	return nil
}

// Refusal is a TPM's reply that carries only a status.
func Refusal(status tpm2.TPMRC) []byte {
	return binary.BigEndian.AppendUint32([]byte{0x80, 0x01, 0, 0, 0, headerSize}, uint32(status))
}

// WithoutP384 returns a key-store string for this TPM in which, when asked, it denies having P-384.
func (m *TPM) WithoutP384(options ...string) ports.KeyStore {
	m.t.Helper()
	return m.Tapped(func(code tpm2.TPMCC, _ []byte, forward func() []byte) []byte {
		if code == tpm2.TPMCCTestParms {
			return Refusal(tpm2.TPMRCCurve)
		}
		return forward()
	}, options...)
}
