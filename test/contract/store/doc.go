// Package store holds the contract that every storage port keeps, on SQLite and on PostgreSQL.
package store
