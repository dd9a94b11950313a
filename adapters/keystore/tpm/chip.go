package tpm

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"
	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/adapters/keystore/internal/device"
)

// chip is a connection to a TPM for one operation. No handle is kept between operations, so an
// unavailable TPM works again as soon as it returns.
type chip struct{ transport.TPMCloser }

// Send implements transport.TPM. It repeats a command that the TPM interrupted or put off for its self-test, as
// go-tpm does only after TPM_RC_RETRY. The operation's timeout ends that, by closing the connection.
func (c chip) Send(command []byte) ([]byte, error) {
	const longestPause = 250 * time.Millisecond
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		response, err := c.TPMCloser.Send(command)
		if response == nil && err == nil {
			return nil, tpm2.TPMRCRetry // go-tpm returns no error when its retries run out
		}
		if err != nil || !asksForRepeat(response) {
			return response, err
		}
		time.Sleep(pause)
	}
}

func asksForRepeat(response []byte) bool {
	const statusAt, headerSize = 6, 10
	if len(response) < headerSize {
		return false
	}
	status := tpm2.TPMRC(binary.BigEndian.Uint32(response[statusAt:]))
	return status == tpm2.TPMRCYielded || status == tpm2.TPMRCTesting
}

// deviceLocks holds a lock for each device, so that a hung TPM blocks only one goroutine.
var deviceLocks sync.Map

// use runs one operation on the TPM. Whatever the operation loads is flushed after it.
func use[T any](ctx context.Context, c config, timeout time.Duration, operation func(chip) (T, error)) (T, error) {
	return device.Within(ctx, timeout, "the TPM at "+c.device, func(ctx context.Context) (result T, err error) {
		entry, _ := deviceLocks.LoadOrStore(c.device, semaphore.NewWeighted(1))
		lock := entry.(*semaphore.Weighted)
		if err := lock.Acquire(ctx, 1); err != nil {
			return result, err
		}
		defer lock.Release(1)
		conn, err := connect(ctx, c.device)
		if err != nil {
			return result, c.unreachable(err)
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		tpm := chip{conn}
		if !hasResourceManager(c.device) {
			// Handles outlive the connection here, and a killed process leaves its own behind.
			if err := tpm.flushAll(); err != nil {
				return result, c.explain(err)
			}
			defer func() { _ = tpm.flushAll() }() // should this fail, the next operation does it
		}
		result, err = operation(tpm)
		return result, c.explain(err)
	})
}

// hasResourceManager reports whether the kernel flushes our handles on close.
func hasResourceManager(path string) bool {
	target, _ := filepath.EvalSymlinks(path)
	return strings.HasPrefix(target, "/dev/tpmrm")
}

// connect waits while another client has the TPM.
func connect(ctx context.Context, path string) (transport.TPMCloser, error) {
	for {
		conn, err := open(path)
		if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EBUSY) {
			return conn, err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// open keeps one connection to a socket, where go-tpm would dial for each command. That keeps
// other processes out for the whole operation, and lets a timeout close it.
func open(path string) (transport.TPMCloser, error) {
	if info, err := os.Stat(path); err != nil || info.Mode()&os.ModeSocket == 0 {
		return openDevice(path)
	}
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, err
	}
	return transport.FromReadWriteCloser(conn), nil
}

// openDevice checks the device's name, since go-tpm would write a command to any device, even a disk.
func openDevice(path string) (transport.TPMCloser, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	if named, _ := filepath.Match("/dev/*tpm*", target); !named {
		return nil, errors.New("it is not a TPM's device, such as /dev/tpmrm0")
	}
	return linuxtpm.Open(target)
}

func (c chip) flushAll() error {
	const firstObject, firstSession = 0x80000000, 0x02000000
	for _, first := range []tpm2.TPMHandle{firstObject, firstSession} {
		handles, err := c.handles(first)
		if err != nil {
			return err
		}
		for _, handle := range handles {
			if _, err := (tpm2.FlushContext{FlushHandle: handle}).Execute(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// handles lists the handles of first's type, from first up.
func (c chip) handles(first tpm2.TPMHandle) ([]tpm2.TPMHandle, error) {
	reply, err := tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: uint32(first), PropertyCount: 64}.Execute(c)
	if err != nil {
		return nil, err
	}
	list, err := reply.CapabilityData.Data.Handles()
	if err != nil {
		return nil, err
	}
	return list.Handle, nil
}
