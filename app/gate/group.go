package gate

import "sync"

// Group counts the callers of several gates. The zero value has none.
type Group struct {
	mu    sync.Mutex
	gates []*Gate
}

// Add counts more gates from now on. A nil group ignores them.
func (g *Group) Add(gates ...*Gate) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gates = append(g.gates, gates...)
}

// Len is how many callers have a turn, or wait for one in TryEnter.
func (g *Group) Len() (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gate := range g.gates {
		n += len(gate.turns) + int(gate.waiting.Load())
	}
	return n
}
