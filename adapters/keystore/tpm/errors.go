package tpm

import (
	"errors"
	"io/fs"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
)

const recovery = "on the Hub run `scout-hub token create --recover AGENT`, then here `scout enroll --replace`"

func (c config) unreachable(err error) error {
	problem := fault.KeyStore.Errorf("cannot reach the TPM at %s: %w", c.device, err).Code(fault.DeviceUnavailable) // udev may yet set its mode
	switch {
	case errors.Is(err, fs.ErrPermission):
		return problem.Hint("give this user access to the device, which usually belongs to the group tss")
	case errors.Is(err, fs.ErrNotExist):
		return problem.Hint("turn the TPM on in the firmware, or name its device with tpm:?device=PATH")
	}
	return problem.Hint("check that this is a TPM 2.0 device, or the socket of a running swtpm")
}

// explain turns a TPM's status code into its cause and its fix.
func (c config) explain(err error) error {
	if err == nil || fault.KindOf(err) != fault.Internal {
		return err
	}
	switch {
	case errors.Is(err, tpm2.TPMRCIntegrity):
		return fault.KeyStore.Errorf("the TPM at %s cannot load the key: it was cleared, or another TPM made the key", c.device).
			Hint("if the old TPM is gone, so is the key: " + recovery)
	case errors.Is(err, tpm2.TPMRCPolicyFail):
		return fault.KeyStore.Errorf("the TPM at %s refuses the key: PCR %s changed since the key was made", c.device, c.pcrList()).
			Hint("boot the earlier firmware and settings; or " + recovery)
	case errors.Is(err, tpm2.TPMRCLockout):
		return fault.KeyStore.Errorf("the TPM at %s is locked out after wrong passwords or power losses", c.device).
			Hint("wait for its recovery time, or run `tpm2_dictionarylockout --clear-lockout`")
	}
	return fault.KeyStore.Errorf("the TPM at %s failed: %w", c.device, err).Code(fault.DeviceUnavailable).
		Hint("check the device; it is used again as soon as it works")
}

var errOwnerPassword = fault.KeyStore.Errorf("the TPM has an owner password, and no usable parent key at %#x", persistentParent).
	Hint("as its owner, run `tpm2_createprimary -C o -P PASSWORD -G ecc256 -c parent.ctx "+
		"-a 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt'`, "+
		"then `tpm2_evictcontrol -C o -P PASSWORD -c parent.ctx %#x`", persistentParent)
