package programs

import (
	"io"
	"math"
	"os"
	"sync"

	"cyphers.example/scout/test/rig"
)

// transcript is a nameless file that a process writes to. Unlike with a pipe, what it has
// written can be read at once: no goroutine has to copy it first.
type transcript struct {
	mu    sync.Mutex
	file  *os.File // nil once ended
	final string
}

func newTranscript() *transcript {
	file := rig.Must(os.CreateTemp("", "transcript"))
	rig.Check(os.Remove(file.Name()))
	return &transcript{file: file}
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.file == nil {
		return t.final
	}
	return string(rig.Must(io.ReadAll(io.NewSectionReader(t.file, 0, math.MaxInt64))))
}

// end keeps the text and frees the descriptor.
func (t *transcript) end() {
	final := t.String()
	t.mu.Lock()
	defer t.mu.Unlock()
	rig.Check(t.file.Close())
	t.file, t.final = nil, final
}
