// Package cluster tests three built Hubs on PostgreSQL behind HAProxy, set up from docs/cluster.md.
package cluster
