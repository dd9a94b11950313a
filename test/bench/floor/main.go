// Floor is the least that any Go server must do to enroll a host: a TLS 1.3 handshake, JSON
// decoding, the CSR's signature check and one certificate, on the Hub's curves. It checks no
// token and no client's chain, and stores nothing. It prints its address and serves until killed.
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"
)

type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func main() {
	ca := authority{template("floor CA"), must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))}
	ca.cert.IsCA, ca.cert.BasicConstraintsValid = true, true
	ca.cert = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, ca.cert, ca.cert, ca.key.Public(), ca.key))))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	leaf := must(x509.CreateCertificate(rand.Reader, template("floor"), ca.cert, key.Public(), ca.key))

	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf, ca.cert.Raw}, PrivateKey: key}},
	}))
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		der, err := ca.issue(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(map[string]string{"cert_pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))})
	})))
}

func (ca authority) issue(r *http.Request) ([]byte, error) {
	var request struct {
		CSR string `json:"csr_pem"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return nil, err
	}
	block, _ := pem.Decode([]byte(request.CSR))
	if block == nil {
		return nil, errors.New("no CSR")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if err := csr.CheckSignature(); err != nil {
		return nil, err
	}
	return x509.CreateCertificate(rand.Reader, template(csr.Subject.CommonName), ca.cert, csr.PublicKey, ca.key)
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour)}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
