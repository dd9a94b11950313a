package tpm

import (
	"errors"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"cyphers.example/scout/domain/fault"
)

// persistentParent is where the TCG's provisioning guidance puts the shared storage key.
const persistentParent tpm2.TPMHandle = 0x81000001

const nonceSize = 16

// object is a key that the TPM has loaded.
type object struct {
	tpm2.NamedHandle
	public tpm2.TPMTPublic
}

func (o object) with(auth tpm2.Session) tpm2.AuthHandle {
	return tpm2.AuthHandle{Handle: o.Handle, Name: o.Name, Auth: auth}
}

// salt encrypts a session's secret to this parent, which hides a sealed key from a listener on the bus.
func (o object) salt() tpm2.AuthOption { return tpm2.Salted(o.Handle, o.public) }

func newObject(handle tpm2.TPMHandle, name tpm2.TPM2BName, area tpm2.TPM2BPublic) (object, error) {
	public, err := area.Contents()
	if err != nil {
		return object{}, err
	}
	return object{tpm2.NamedHandle{Handle: handle, Name: name}, *public}, nil
}

func (c chip) primary(hierarchy tpm2.TPMHandle, template tpm2.TPMTPublic) (object, error) {
	made, err := tpm2.CreatePrimary{PrimaryHandle: hierarchy, InPublic: tpm2.New2B(template)}.Execute(c)
	if err != nil {
		return object{}, err
	}
	return newObject(made.ObjectHandle, made.Name, made.OutPublic)
}

func (c chip) persistent(handle tpm2.TPMHandle) (object, error) {
	found, err := tpm2.ReadPublic{ObjectHandle: handle}.Execute(c)
	if err != nil {
		return object{}, err
	}
	return newObject(handle, found.Name, found.OutPublic)
}

// parent returns the storage key that a key file names. The owner hierarchy means the standard
// primary key, or the persistent one if the hierarchy has a password.
func (c chip) parent(handle tpm2.TPMHandle) (object, error) {
	if handle != tpm2.TPMRHOwner {
		parent, err := c.persistent(handle)
		if errors.Is(err, tpm2.TPMRCHandle) {
			return parent, fault.KeyStore.Errorf("the TPM cannot load the key: its parent at %#x is gone, as after a clear", handle).
				Hint("make that parent again if it was only evicted; otherwise " + recovery)
		}
		return parent, err
	}
	parent, err := c.primary(tpm2.TPMRHOwner, keyfile.ECCSRK_H2_Template)
	if errors.Is(err, tpm2.TPMRCBadAuth) {
		if parent, err = c.persistent(persistentParent); errors.Is(err, tpm2.TPMRCHandle) {
			return parent, errOwnerPassword
		}
	}
	return parent, err
}

// create makes an object that no other TPM can load. A secret is given only for sealing.
func (c chip) create(cfg config, template tpm2.TPMTPublic, secret []byte) (blob, error) {
	parent, err := c.parent(tpm2.TPMRHOwner)
	if err != nil {
		return blob{}, err
	}
	template.NameAlg = tpm2.TPMAlgSHA256
	has := &template.ObjectAttributes
	has.FixedTPM, has.FixedParent = true, true
	has.NoDA = true                       // or a few power losses would lock the key
	has.UserWithAuth = len(cfg.pcrs) == 0 // or the empty password would bypass the PCRs
	if len(cfg.pcrs) > 0 {
		if template.AuthPolicy, err = c.pcrPolicy(cfg.pcrs); err != nil {
			return blob{}, err
		}
	}
	command := tpm2.Create{ParentHandle: parent.NamedHandle, InPublic: tpm2.New2B(template)}
	kind := keyfile.OIDLoadableKey
	if secret != nil {
		kind = keyfile.OIDSealedKey
		command.ParentHandle = parent.with(tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, parent.salt(), tpm2.AESEncryption(128, tpm2.EncryptIn)))
		command.InSensitive.Sensitive = &tpm2.TPMSSensitiveCreate{Data: tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: secret})}
	}
	made, err := command.Execute(c)
	if err != nil {
		return blob{}, err
	}
	key := keyfile.NewTPMKey(kind, made.OutPublic, made.OutPrivate)
	if parent.Handle == persistentParent {
		key.Parent = persistentParent
	}
	return blob{config: cfg, TPMKey: key}, nil
}

func (c chip) load(b blob) (key, parent object, err error) {
	if parent, err = c.parent(b.Parent); err != nil {
		return key, parent, err
	}
	loaded, err := tpm2.Load{ParentHandle: parent.NamedHandle, InPublic: b.Pubkey, InPrivate: b.Privkey}.Execute(c)
	if errors.Is(err, tpm2.TPMRCIntegrity) && parent.Handle == persistentParent && b.Parent == tpm2.TPMRHOwner {
		// The owner password was set after the key was made, so its real parent cannot be derived.
		return key, parent, errOwnerPassword
	}
	if err != nil {
		return key, parent, err
	}
	key, err = newObject(loaded.ObjectHandle, loaded.Name, b.Pubkey)
	return key, parent, err
}

func selection(pcrs ...uint) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
		{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(pcrs...)},
	}}
}

// pcrPolicy returns the policy that the PCRs keep their present values.
func (c chip) pcrPolicy(pcrs []uint) (tpm2.TPM2BDigest, error) {
	// A TPM silently drops missing PCRs from a policy, which would leave the key unbound.
	if _, err := c.readPCRs(pcrs); err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	session, flush, err := tpm2.PolicySession(c, tpm2.TPMAlgSHA256, nonceSize, tpm2.Trial())
	if err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	defer func() { _ = flush() }()
	if _, err := (tpm2.PolicyPCR{PolicySession: session.Handle(), Pcrs: selection(pcrs...)}).Execute(c); err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	policy, err := tpm2.PolicyGetDigest{PolicySession: session.Handle()}.Execute(c)
	if err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	return policy.PolicyDigest, nil
}

// authorized runs a command in the session that a key needs, given the PCRs that it is bound to.
func authorized[R any](pcrs []uint, command func(tpm2.Session) (R, error), options ...tpm2.AuthOption) (reply R, err error) {
	switch {
	case len(pcrs) == 0 && len(options) == 0:
		return command(tpm2.PasswordAuth(nil))
	case len(pcrs) == 0:
		return command(tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, options...))
	}
	showPCRs := func(tpm transport.TPM, session tpm2.TPMISHPolicy, _ tpm2.TPM2BNonce) error {
		_, err := tpm2.PolicyPCR{PolicySession: session, Pcrs: selection(pcrs...)}.Execute(tpm)
		return err
	}
	// Extending any PCR voids the session, and the kernel's IMA extends one at any time.
	for range 5 {
		reply, err = command(tpm2.Policy(tpm2.TPMAlgSHA256, nonceSize, showPCRs, options...))
		if !errors.Is(err, tpm2.TPMRCPCRChanged) {
			break
		}
	}
	return reply, err
}
