package histories

import (
	"context"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

const (
	firmwarePCR                = 7
	chipStore   ports.KeyStore = "tpm:?pcrs=7"
)

// firmware stands for the value of the one PCR that keys are bound to.
type firmware int

// next goes round three versions, so that an earlier one can boot again.
func (f firmware) next() firmware { return f%3 + 1 }

func (f firmware) values() attest.PCRValues {
	return attest.PCRValues{firmwarePCR: fmt.Sprintf("%064x", int(f))}
}

func (f firmware) digest() attest.PCRDigest { return rig.Must(f.values().Digest()) }

// chip is a model of a TPM, and a host's ports.Keys. The Hub checks its proofs as it does a real one's.
type chip struct {
	ek *ecdh.PrivateKey
	// claimed is the endorsement key that it shows. Only a thief's is not its own.
	claimed  *ecdh.PublicKey
	firmware firmware
	// clears counts how often it was cleared. It loads only the keys that were made since.
	clears int
	keys   []*chipKey
}

func newChip() *chip {
	ek := rig.Must(ecdh.P256().GenerateKey(rand.Reader))
	return &chip{ek: ek, claimed: ek.PublicKey(), firmware: 1}
}

func (c *chip) hash() attest.Chip {
	return attest.ChipOf(rig.Must(x509.ParsePKIXPublicKey(rig.Must(x509.MarshalPKIXPublicKey(c.ek.PublicKey())))))
}

type chipKey struct {
	private  *ecdsa.PrivateKey
	chip     *chip
	ref      ports.KeyRef
	firmware firmware
	clears   int
	// These say what was so when it last answered the challenge of a return.
	hadOldKey, hadFirmware bool
}

func (c *chip) newKey() *chipKey {
	key := &chipKey{
		private: rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		chip:    c, ref: fmt.Appendf(nil, "key %d\n", len(c.keys)), firmware: c.firmware, clears: c.clears,
	}
	c.keys = append(c.keys, key)
	return key
}

func (c *chip) find(match func(*chipKey) bool) *chipKey {
	if i := slices.IndexFunc(c.keys, match); i >= 0 {
		return c.keys[i]
	}
	return nil
}

// load returns nil for a key that the chip cannot load.
func (c *chip) load(ref ports.KeyRef) *chipKey {
	return c.find(func(k *chipKey) bool { return slices.Equal(k.ref, ref) && k.clears == c.clears })
}

var errKeyUnusable = fault.KeyStore.Errorf("the TPM was cleared, or its PCRs have changed")

func (c *chip) Create(context.Context, ports.KeyStore, ports.KeyOwner) (ports.Key, error) {
	return c.newKey(), nil
}

func (c *chip) Open(_ context.Context, ref ports.KeyRef) (ports.Key, error) {
	if key := c.load(ref); key != nil && key.signs() {
		return key, nil
	}
	return nil, errKeyUnusable
}

func (*chip) Locate(ports.KeyRef) (ports.KeyLocation, error) {
	return ports.KeyLocation{Kind: ports.TPMKey, Store: chipStore, PCRs: 1 << firmwarePCR}, nil
}

func (*chip) List(context.Context, ports.KeyStore, ports.KeyOwner) ([]ports.KeyRef, error) {
	return nil, nil
}

func (*chip) Delete(context.Context, ports.KeyRef) error { return nil }

func (k *chipKey) Ref() ports.KeyRef        { return k.ref }
func (k *chipKey) Public() crypto.PublicKey { return k.private.Public() }
func (k *chipKey) signs() bool              { return k.clears == k.chip.clears && k.firmware == k.chip.firmware }

func (k *chipKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	if !k.signs() {
		return nil, errKeyUnusable
	}
	return k.private.Sign(random, digest, opts)
}

func (k *chipKey) area() *tpm2.TPMTPublic {
	xy := rig.Must(k.private.PublicKey.Bytes())[1:]
	return &tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true},
		AuthPolicy:       tpm2.TPM2BDigest{Buffer: rig.Must(hex.DecodeString(strings.TrimPrefix(k.firmware.digest().String(), "sha256:")))},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP384}),
		Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: xy[:len(xy)/2]}, Y: tpm2.TPM2BECCParameter{Buffer: xy[len(xy)/2:]},
		}),
	}
}

// activate is TPM2_ActivateCredential. A credential for another chip or key gives noise.
func (k *chipKey) activate(challenge attest.Challenge) []byte {
	const coordinate, macEnd, sizeField = 32, 34, 2
	point, ek := rig.Must(tpm2.Unmarshal[tpm2.TPMSECCPoint](challenge.EncryptedSecret)), k.chip.ek
	shared := rig.Must(ek.ECDH(rig.Must(ecdh.P256().NewPublicKey(slices.Concat([]byte{4}, point.X.Buffer, point.Y.Buffer)))))
	seed := tpm2.KDFe(crypto.SHA256, shared, "IDENTITY", point.X.Buffer, ek.PublicKey().Bytes()[1:1+coordinate], 256)
	block := rig.Must(aes.NewCipher(tpm2.KDFa(crypto.SHA256, seed, "STORAGE", rig.Must(tpm2.ObjectName(k.area())).Buffer, nil, 128)))
	secret := slices.Clone(challenge.Credential[macEnd:])
	cipher.NewCFBDecrypter(block, make([]byte, aes.BlockSize)).XORKeyStream(secret, secret) //nolint:staticcheck // TPMs use CFB
	return secret[sizeField:]
}

// Evidence implements ports.Attester.
func (k *chipKey) Evidence(context.Context) (attest.Evidence, error) {
	ek, err := x509.MarshalPKIXPublicKey(k.chip.claimed)
	return attest.Evidence{EKPublic: ek, KeyPublic: tpm2.Marshal(k.area())}, err
}

// Answer implements ports.Attester.
func (k *chipKey) Answer(_ context.Context, challenge attest.Challenge) (attest.Proof, error) {
	return attest.Respond(challenge, k.activate(challenge)), nil
}

// ClaimReturn implements ports.ReturnProver. A key that cannot sign answers without a signature.
func (k *chipKey) ClaimReturn(ctx context.Context, _ attest.Chip, oldRef ports.KeyRef) (attest.ReturnClaim, ports.ReturnAnswerer, error) {
	claim := attest.ReturnClaim{Evidence: rig.Must(k.Evidence(ctx)), Values: k.firmware.values()}
	objects := map[attest.Role]*chipKey{attest.NewKey: k}
	old := k.chip.load(oldRef)
	if old != nil {
		objects[attest.OldKey], claim.OldPublic = old, tpm2.Marshal(old.area())
	}
	return claim, func(_ context.Context, challenge attest.ReturnChallenge) (attest.ReturnAnswer, error) {
		k.hadOldKey, k.hadFirmware = old != nil, k.signs()
		answer := attest.ReturnAnswer{Expires: challenge.Expires, Secrets: map[attest.Role][]byte{}}
		for role, credential := range challenge.Credentials {
			answer.Secrets[role] = objects[role].activate(credential)
		}
		answer.Signature, _ = k.Sign(rand.Reader, attest.ReturnDigest(answer.Secrets[attest.NewKey]), crypto.SHA256)
		return answer, nil
	}, nil
}
