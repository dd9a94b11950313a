// Package keys is the contract that every key store keeps, run on each of them.
package keys
