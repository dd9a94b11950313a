package main

import (
	"fmt"
	"time"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// backupSummary is the part of a manifest that is safe to print.
type backupSummary struct {
	File    string    `json:"file"`
	TakenAt time.Time `json:"taken_at"`
	policy.Pins
	Keys        int               `json:"keys"`
	Lacking     []pki.Fingerprint `json:"lacking_keys,omitempty"`
	PrivateKeys int               `json:"private_keys"`
	Encrypted   bool              `json:"encrypted"`
}

func summarize(file string, manifest setup.Manifest, encrypted bool) backupSummary {
	summary := backupSummary{File: file, TakenAt: manifest.TakenAt, Pins: manifest.Pins, Keys: len(manifest.Keys), Lacking: manifest.Lacking, Encrypted: encrypted}
	for _, ref := range manifest.Keys {
		// Only a valid reference to hardware is known to be harmless. One that holds a PIN is not valid.
		if location, err := keystore.New().Locate(ref); err != nil || location.Kind == ports.FileKey {
			summary.PrivateKeys++
		}
	}
	return summary
}

func describeBackup(summary backupSummary, recipients int) fmt.Stringer {
	var secrecy string
	switch {
	case recipients == 1:
		secrecy = "It is encrypted for 1 recipient, whose private key a restore needs."
	case recipients > 1:
		secrecy = fmt.Sprintf("It is encrypted for %d recipients, and a restore needs the private key of one.", recipients)
	case summary.PrivateKeys > 0:
		secrecy = "It holds private keys and is not encrypted: keep it as safe as the Hub, or use --recipient."
	default:
		secrecy = "It is not encrypted. The Hub's keys stay in their hardware, but it holds password hashes and the audit log."
	}
	if summary.File == pipe {
		return cli.Line("Wrote the backup to standard output. %s\nA switch of keys still waits for a backup to a file.", secrecy)
	}
	return cli.Line("Saved the backup in %s. %s", summary.File, secrecy)
}
