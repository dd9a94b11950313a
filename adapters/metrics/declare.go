package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// Registry is the set of metrics that a program serves.
type Registry = prometheus.Registry

// Number is what a callback may return. An atomic counter's Load method is such a callback.
type Number interface {
	~int | ~int64 | ~uint64 | ~float64
}

// NewRegistry starts with the runtime's and the process's metrics, and PREFIX_build_info.
func NewRegistry(prefix, version string) *Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	GaugeBy(registry, prefix+"_build_info", "The running version, as a label.", "version",
		func() map[string]int { return map[string]int{version: 1} })
	return registry
}

// Counter declares a total that only grows.
func Counter[N Number](registry *Registry, name, help string, read func() N) {
	registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help},
		func() float64 { return float64(read()) }))
}

// Gauge declares a value that goes up and down.
func Gauge[N Number](registry *Registry, name, help string, read func() N) {
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help},
		func() float64 { return float64(read()) }))
}

// Timestamp declares a time in Unix seconds. The zero time gives no sample, so that an unknown time does not fire
// an alert as 1970 would.
func Timestamp(registry *Registry, name, help string, read func() time.Time) {
	desc := prometheus.NewDesc(name, help, nil, nil)
	registry.MustRegister(collector{desc, func(samples chan<- prometheus.Metric) {
		if moment := read(); !moment.IsZero() {
			samples <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(moment.Unix()))
		}
	}})
}

// GaugeBy is Gauge with one label. Its values must come from a small fixed set.
func GaugeBy[L ~string, N Number](registry *Registry, name, help, label string, read func() map[L]N) {
	desc := prometheus.NewDesc(name, help, []string{label}, nil)
	registry.MustRegister(collector{desc, func(samples chan<- prometheus.Metric) {
		for value, number := range read() {
			sample, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(number), string(value))
			if err != nil {
				sample = prometheus.NewInvalidMetric(desc, err)
			}
			samples <- sample
		}
	}})
}

type collector struct {
	desc    *prometheus.Desc
	collect func(chan<- prometheus.Metric)
}

func (c collector) Describe(descs chan<- *prometheus.Desc)   { descs <- c.desc }
func (c collector) Collect(samples chan<- prometheus.Metric) { c.collect(samples) }
