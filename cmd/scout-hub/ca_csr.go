package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

func caCSRCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "csr",
		Short: "Make a CA's key, and print a request for your own PKI to sign",
		Long: "Make an issuing CA's key in its store, and print a certificate request. Give the signed certificate and its " +
			"chain to `init` or `ca prepare` as --ca-cert, with no --ca-key.\n\n" +
			"The key is made in the data directory if that is given or holds a deployment, and the Hub need not be running. " +
			"Otherwise the Hub at --admin-url, or the profile's, makes and keeps it.",
		Example: "  scout-hub ca csr > issuing.csr",
	}
	var store ports.KeyStore
	login := adminFlags(cmd)
	location := storageFlags{login.dataDir, databaseFlag(cmd.Flags())}
	keyStoreFlag(cmd.Flags(), &store, "ca-key-store", "")
	cmd.Flags().Lookup("ca-key-store").Usage = "the `store` in which to make the key: file, tpm or a pkcs11: URI (default: that of the current key, or file)"
	name := cmd.Flags().String("name", "Scout Issuing CA", "the CA's common `name`")
	purpose := cmd.Flags().String("purpose", string(ca.ForCA), "the `purpose` of the CA whose store is the default: ca or workload-ca")
	cli.PerInvocation(cmd.Flags(), "name", "purpose")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *purpose != string(ca.ForCA) && *purpose != string(ca.ForWorkloadCA) {
			return fault.Usage.Errorf("--purpose %.40q is no kind of CA", *purpose).Hint("give ca or workload-ca")
		}
		return login.withHubOrStorage(cmd, location, func(hub *client.Client) error {
			request := wire.CARequest{Purpose: ca.Purpose(*purpose), Name: *name}
			if cli.OnCommandLine(cmd, "ca-key-store") {
				request.Store = store
			}
			csr, err := client.Call(cmd.Context(), hub, wire.RequestNamedCA, request)
			if err != nil {
				return err
			}
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("note: the Hub at %s keeps the key, so send the certificate to the same Hub", hub.URL()))
			return printCSR(cmd, csr.PEM)
		}, func(s *storage) (err error) {
			if err := s.prepare(); err != nil { // no lock, since a Hub may be running
				return err
			}
			if s.ring, err = s.dir.Ring(); err != nil {
				return err
			}
			// A config names the first key's store, and must not take the next key out of hardware.
			if !cli.OnCommandLine(cmd, "ca-key-store") {
				if current, err := s.hardwareStore(cmd, ca.Purpose(*purpose)); err != nil {
					return err
				} else if current != "" {
					store = current
					fmt.Fprint(cmd.ErrOrStderr(), cli.Line("note: the key is made beside the current one, in %s", store))
				}
			}
			request, err := ca.Request(cmd.Context(), s.keys, s.ring, store, *name)
			if err != nil {
				return err
			}
			return printCSR(cmd, string(request))
		})
	}
	return cmd
}

func printCSR(cmd *cobra.Command, pem string) error {
	return cli.Print(cmd, wire.CSR{PEM: pem}, cli.Line("%s", strings.TrimSpace(pem)))
}

// hardwareStore returns the store of a purpose's current key. It is empty for a file, and before there is a deployment.
func (s *storage) hardwareStore(cmd *cobra.Command, purpose ca.Purpose) (ports.KeyStore, error) {
	held, err := s.ring.Held()
	// A Hub whose keys are all files needs no database for this.
	if err != nil || !slices.ContainsFunc(held, s.mayBeInHardware) {
		return "", err
	}
	var current ports.KeyLocation
	if _, err = s.inspect(cmd); errors.Is(err, ports.ErrNotFound) {
		return "", nil
	} else if err == nil {
		current, err = ca.CurrentStore(cmd.Context(), s.store, s.keys, s.ring, purpose)
	}
	if err != nil {
		return "", fault.KindOf(err).Errorf("cannot find the current key's store: %w", err).Hint("check --database, or give --ca-key-store")
	}
	if current.Kind == ports.FileKey {
		return "", nil
	}
	return current.Store, nil
}

func (s *storage) mayBeInHardware(key pki.Fingerprint) bool {
	ref, err := s.ring.Load(key)
	if err != nil {
		return true
	}
	location, err := s.keys.Locate(ref)
	return err != nil || location.Kind != ports.FileKey
}
