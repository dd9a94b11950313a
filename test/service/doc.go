// Package service tests what it is like to watch, diagnose and use a running Scout: doctor,
// the export directory, metrics, probes and alert rules.
package service
