package keys

import (
	"crypto"
	"crypto/rand"
	"testing"

	"cyphers.example/scout/adapters/keystore"
)

// BenchmarkSign signs with one key from GOMAXPROCS goroutines, as a Hub does with its CA.
func BenchmarkSign(b *testing.B) {
	for _, s := range stores {
		b.Run(s.name, func(b *testing.B) {
			key, err := keystore.New().Create(b.Context(), s.start(b), "bench")
			if err != nil {
				b.Fatal(err)
			}
			digest := make([]byte, crypto.SHA384.Size())
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if _, err := key.Sign(rand.Reader, digest, crypto.SHA384); err != nil {
						b.Error(err)
					}
				}
			})
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "signatures/s")
		})
	}
}
