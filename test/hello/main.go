// Hello is both services of the demo. It reads what `scout workload files` wrote, anew for each connection.
//
//	hello serve DIR CLIENT_ID
//	hello call DIR SERVER_ID ADDRESS
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
)

func main() {
	log.SetFlags(0)
	err := errors.New("usage: hello serve DIR CLIENT_ID, or hello call DIR SERVER_ID ADDRESS")
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "serve":
		err = serve(args[1], spiffeid.RequireFromString(args[2]))
	case len(args) == 4 && args[0] == "call":
		err = call(args[1], spiffeid.RequireFromString(args[2]), args[3])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(dir string, client spiffeid.ID) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		svid, bundle, err := load(dir)
		if err != nil {
			return nil, err
		}
		return tlsconfig.MTLSServerConfig(svid, bundle, admit(dir, client)), nil
	}})
	if err != nil {
		return err
	}
	log.Println("listening on", listener.Addr())
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if _, err := fmt.Fprintln(conn, "hello,", client); err != nil {
				log.Println("refused:", err)
			}
		}()
	}
}

func call(dir string, server spiffeid.ID, address string) error {
	svid, bundle, err := load(dir)
	if err != nil {
		return err
	}
	conn, err := tls.Dial("tcp", address, tlsconfig.MTLSClientConfig(svid, bundle, admit(dir, server)))
	if err != nil {
		return err
	}
	defer conn.Close()
	answer, err := io.ReadAll(conn)
	if err != nil {
		return err
	}
	fmt.Printf("%s says: %s", conn.ConnectionState().PeerCertificates[0].URIs[0], answer)
	return nil
}

// load takes the certificate and its key from one file, so that a renewal cannot fall between them.
func load(dir string) (*x509svid.SVID, *x509bundle.Bundle, error) {
	combined, err := os.ReadFile(filepath.Join(dir, "combined.pem"))
	if err != nil {
		return nil, nil, err
	}
	svid, err := x509svid.Parse(combined, combined)
	if err != nil {
		return nil, nil, err
	}
	bundle, err := x509bundle.Load(svid.ID.TrustDomain(), filepath.Join(dir, "bundle.pem"))
	return svid, bundle, err
}

// admit also checks the CRL, which go-spiffe does not.
func admit(dir string, peer spiffeid.ID) tlsconfig.Authorizer {
	return func(id spiffeid.ID, chains [][]*x509.Certificate) error {
		if id != peer {
			return fmt.Errorf("%s is not %s", id, peer)
		}
		leaf := chains[0][0]
		crl, err := crlOf(dir, chains[0][1])
		if err != nil {
			return err
		}
		for _, entry := range crl.RevokedCertificateEntries {
			if entry.SerialNumber.Cmp(leaf.SerialNumber) == 0 {
				return fmt.Errorf("the certificate of %s is revoked", id)
			}
		}
		return nil
	}
}

func crlOf(dir string, issuer *x509.Certificate) (*x509.RevocationList, error) {
	lists, err := os.ReadFile(filepath.Join(dir, "crl.pem"))
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(lists); block != nil; block, rest = pem.Decode(rest) {
		if crl, err := x509.ParseRevocationList(block.Bytes); err == nil && crl.CheckSignatureFrom(issuer) == nil {
			return crl, nil
		}
	}
	return nil, fmt.Errorf("crl.pem has no list from %s", issuer.Subject)
}
