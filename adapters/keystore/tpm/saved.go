package tpm

import (
	"sync/atomic"

	"github.com/google/go-tpm/tpm2"
)

// savedObject spares deriving a primary key again, which takes a real chip from 250 ms to many seconds. It holds a
// context, which the TPM has encrypted and accepts until it is reset or cleared. So no handle stays loaded.
type savedObject struct{ latest atomic.Pointer[savedContext] }

type savedContext struct {
	object
	context tpm2.TPMSContext
}

// save keeps an object if the TPM and its resource manager allow it. A persistent one needs no saving.
func (s *savedObject) save(tpm chip, loaded object) {
	if tpm2.TPMHT(loaded.Handle>>24) != tpm2.TPMHTTransient {
		return
	}
	if saved, err := (tpm2.ContextSave{SaveHandle: loaded.Handle}).Execute(tpm); err == nil {
		s.latest.Store(&savedContext{loaded, saved.Context})
	}
}

// load returns the saved object, or else the one that loadAfresh gives.
func (s *savedObject) load(tpm chip, loadAfresh func() (object, error)) (object, error) {
	if saved := s.latest.Load(); saved != nil {
		if loaded, err := (tpm2.ContextLoad{Context: saved.context}).Execute(tpm); err == nil {
			restored := saved.object
			restored.Handle = loaded.LoadedHandle
			return restored, nil
		}
	}
	loaded, err := loadAfresh()
	if err == nil {
		s.save(tpm, loaded)
	}
	return loaded, err
}
