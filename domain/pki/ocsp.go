package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
)

// Package ocsp reads only the first certificate of a request, refuses a signed request, and
// answers for one certificate. So the structures of RFC 6960 are declared here.

const (
	maxOCSPCertificates = 16
	// maxCertID has room for SHA-512 and a long serial. It limits what a stranger can have the CA sign.
	maxCertID = 192
)

var (
	oidOCSPBasic = asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 48, 1, 1}
	certIDHashes = map[string]crypto.Hash{
		"1.3.14.3.2.26": crypto.SHA1, "2.16.840.1.101.3.4.2.1": crypto.SHA256,
		"2.16.840.1.101.3.4.2.2": crypto.SHA384, "2.16.840.1.101.3.4.2.3": crypto.SHA512,
	}
)

type certID struct {
	Raw               asn1.RawContent
	Hash              pkix.AlgorithmIdentifier
	NameHash, KeyHash []byte
	Serial            *big.Int
}

// OCSPEntry is one certificate of an OCSP request, and what the response says of it.
type OCSPEntry struct {
	// OCSPRequest is zero for another CA's certificate.
	OCSPRequest
	// Issued is set by the responder. Without it, the status is "unknown".
	Issued bool
	// RevokedAt is zero for a good certificate.
	RevokedAt time.Time

	certID []byte
}

// ParseOCSPEntries reads a DER OCSP request. Its signature, if any, is ignored, since anyone may ask.
// A request that is only about other CAs' certificates fails with the code fault.NotFound.
func ParseOCSPEntries(der []byte, ca *x509.Certificate) ([]OCSPEntry, error) {
	ids, err := parseCertIDs(der)
	if err != nil {
		return nil, fault.Usage.Errorf("the OCSP request is refused: %w", err).Code(fault.Malformed)
	}
	var key struct {
		Algorithm pkix.AlgorithmIdentifier
		Bits      asn1.BitString
	}
	if _, err := asn1.Unmarshal(ca.RawSubjectPublicKeyInfo, &key); err != nil {
		return nil, err
	}
	entries := make([]OCSPEntry, len(ids))
	for i, id := range ids {
		entries[i].certID = id.Raw
		hash := certIDHashes[id.Hash.Algorithm.String()]
		if hash != 0 && bytes.Equal(id.NameHash, digest(hash, ca.RawSubject)) && bytes.Equal(id.KeyHash, digest(hash, key.Bits.RightAlign())) {
			entries[i].OCSPRequest = OCSPRequest{Serial: serialFromInt(id.Serial), Hash: hash}
		}
	}
	if !slices.ContainsFunc(entries, func(e OCSPEntry) bool { return e.Hash != 0 }) {
		return nil, fault.Usage.Errorf("the OCSP request is for another CA").Code(fault.NotFound)
	}
	return entries, nil
}

func parseCertIDs(der []byte) (ids []certID, err error) {
	// Package asn1 skips what follows the last field: here the extensions and the signature.
	var request struct {
		TBS struct {
			Version   int           `asn1:"explicit,tag:0,optional"`
			Requestor asn1.RawValue `asn1:"explicit,tag:1,optional"`
			List      []struct{ ID certID }
		}
	}
	switch rest, err := asn1.Unmarshal(der, &request); {
	case err != nil:
		return nil, err
	case len(rest) > 0:
		return nil, errors.New("data follows it")
	case len(request.TBS.List) == 0 || len(request.TBS.List) > maxOCSPCertificates:
		return nil, fmt.Errorf("it names %d certificates, and must name 1 to %d", len(request.TBS.List), maxOCSPCertificates)
	}
	for _, one := range request.TBS.List {
		if len(one.ID.Raw) > maxCertID {
			return nil, fmt.Errorf("a certificate's id is longer than %d bytes", maxCertID)
		}
		ids = append(ids, one.ID)
	}
	return ids, nil
}

func digest(hash crypto.Hash, content []byte) []byte {
	state := hash.New()
	state.Write(content)
	return state.Sum(nil)
}

type singleResponse struct {
	ID      asn1.RawValue
	Good    asn1.Flag `asn1:"tag:0,optional"`
	Revoked struct {
		At time.Time `asn1:"generalized"`
	} `asn1:"tag:1,optional"`
	Unknown    asn1.Flag `asn1:"tag:2,optional"`
	ThisUpdate time.Time `asn1:"generalized"`
	NextUpdate time.Time `asn1:"generalized,explicit,tag:0"`
}

// SignOCSPEntries is SignOCSP for all the certificates of a request, with one signature.
func (i Issuer) SignOCSPEntries(entries []OCSPEntry, now time.Time) (Status, error) {
	status := Status{SignedAt: now.Round(0)}
	data := struct {
		Responder  asn1.RawValue
		ProducedAt time.Time `asn1:"generalized"`
		Responses  []singleResponse
	}{
		Responder:  asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 1, IsCompound: true, Bytes: i.Chain.CA().RawSubject},
		ProducedAt: now.UTC().Truncate(time.Minute),
	}
	for _, entry := range entries {
		single := singleResponse{ID: asn1.RawValue{FullBytes: entry.certID}}
		single.ThisUpdate, single.NextUpdate = status.times()
		switch {
		case !entry.Issued:
			single.Unknown = true
		case entry.RevokedAt.IsZero():
			single.Good = true
		default:
			single.Revoked.At = status.revocationTime(entry.RevokedAt)
		}
		data.Responses = append(data.Responses, single)
	}
	tbs, err := asn1.Marshal(data)
	if err != nil {
		return Status{}, err
	}
	basic, err := i.signDER(tbs)
	if err != nil {
		return Status{}, err
	}
	var response struct {
		Status asn1.Enumerated // zero is "successful"
		Bytes  struct {
			Type     asn1.ObjectIdentifier
			Response []byte
		} `asn1:"explicit,tag:0"`
	}
	response.Bytes.Type, response.Bytes.Response = oidOCSPBasic, basic
	status.DER, err = asn1.Marshal(response)
	return status, err
}

// signDER returns the content followed by its algorithm and signature. It checks that, since a device may be faulty.
func (i Issuer) signDER(tbs []byte) ([]byte, error) {
	ca := i.Chain.CA()
	hash, algorithm := crypto.SHA256, x509.ECDSAWithSHA256
	id := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}}
	switch key := ca.PublicKey.(type) {
	case *rsa.PublicKey:
		algorithm = x509.SHA256WithRSA
		id = pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 11}, Parameters: asn1.NullRawValue}
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P384() {
			hash, algorithm, id.Algorithm = crypto.SHA384, x509.ECDSAWithSHA384, asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 3}
		}
	}
	signature, err := i.Key.Sign(rand.Reader, digest(hash, tbs), hash)
	if err != nil {
		return nil, err
	}
	if err := ca.CheckSignature(algorithm, tbs, signature); err != nil {
		return nil, fmt.Errorf("the CA's key made a bad signature: %w", err)
	}
	return asn1.Marshal(struct {
		TBS       asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}{asn1.RawValue{FullBytes: tbs}, id, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}})
}
