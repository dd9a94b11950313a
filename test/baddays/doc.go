// Package baddays takes the built programs through a restored Hub, a lost key, a clone and a clear-out.
package baddays
