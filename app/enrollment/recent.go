package enrollment

import (
	"maps"
	"sync"
	"time"
)

// recent is a map whose entries age by the monotonic clock. Its zero value is ready for use.
type recent[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]dated[V]
	swept   time.Time
}

type dated[V any] struct {
	value V
	at    time.Time
}

func asOfNow[V any](value V) dated[V] { return dated[V]{value, time.Now()} }

// put also drops the entries that are older than life.
func (r *recent[K, V]) put(key K, entry dated[V], life time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[K]dated[V]{}
	}
	if time.Since(r.swept) > life {
		r.swept = time.Now()
		maps.DeleteFunc(r.entries, func(_ K, old dated[V]) bool { return time.Since(old.at) > life })
	}
	r.entries[key] = entry
}

// get finds no entry that is older than life.
func (r *recent[K, V]) get(key K, life time.Duration) (dated[V], bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok := r.entries[key]
	return entry, ok && time.Since(entry.at) <= life
}

func (r *recent[K, V]) forget(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.entries, key)
}
