package server

import (
	"cmp"
	"context"
	"io"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

func (s Services) authorityRoutes(t *table) {
	s.keyRoutes(t)
	// after answers a successful change with the new status.
	after := func(ctx context.Context, err error) (ca.Status, error) {
		if err != nil {
			return ca.Status{}, exposeToAdmin(err)
		}
		return s.Authority.Status(ctx)
	}
	call(t, wire.ShowAuthority, func(ctx context.Context, _ caller, _ wire.None) (ca.Status, error) {
		return s.Authority.Status(ctx)
	})
	call(t, wire.RequestNamedCA, func(ctx context.Context, who caller, in wire.CARequest) (wire.CSR, error) {
		request, err := s.Authority.RequestNamedCA(ctx, who.Origin, in.Store, cmp.Or(in.Purpose, ca.ForCA), in.Name)
		return wire.CSR{PEM: string(request)}, exposeToAdmin(err)
	})
	call(t, wire.PrepareCA, func(ctx context.Context, who caller, in wire.NextCA) (ca.Status, error) {
		return after(ctx, s.Authority.PrepareCA(ctx, who.Origin, []byte(in.Chain), ports.KeyRef(in.Key)))
	})
	call(t, wire.SwitchCA, func(ctx context.Context, who caller, _ wire.None) (ca.Status, error) {
		return after(ctx, s.Authority.SwitchCA(ctx, who.Origin))
	})
	call(t, wire.RetireCA, func(ctx context.Context, who caller, in wire.Retirement) (ca.Status, error) {
		return after(ctx, s.Authority.RetireCA(ctx, who.Origin, in.CA, in.Force))
	})
	call(t, wire.PrepareSigner, func(ctx context.Context, who caller, in wire.NextSigner) (ca.Status, error) {
		return after(ctx, s.Authority.PrepareSigner(ctx, who.Origin, in.Store, ports.KeyRef(in.Key)))
	})
	call(t, wire.SwitchSigner, func(ctx context.Context, who caller, _ wire.None) (ca.Status, error) {
		return after(ctx, s.Authority.SwitchSigner(ctx, who.Origin))
	})
	call(t, wire.ShowPolicy, func(ctx context.Context, _ caller, _ wire.None) (wire.Rules, error) {
		rules, err := s.Authority.CurrentRules(ctx)
		return wire.Rules{Rules: rules}, err
	})
	call(t, wire.ApplyPolicy, func(ctx context.Context, who caller, in wire.NewRules) (wire.PolicyVersion, error) {
		err := s.Authority.ApplyRules(ctx, who.Origin, in.Rules, in.Force)
		return wire.PolicyVersion{Version: s.Authority.PolicyVersion()}, err
	})
	call(t, wire.RevokeCertificate, func(ctx context.Context, who caller, in wire.Serial) (wire.Serial, error) {
		return in, s.Authority.RevokeCertificate(ctx, who.Origin, in.Serial)
	})
}

// exposeToAdmin shows a device's error, which clients otherwise never see. Its usual cause is the admin's typo.
func exposeToAdmin(err error) error {
	if kind := fault.KindOf(err); kind == fault.KeyStore || kind == fault.LocalState {
		return fault.Usage.Errorf("on the Hub: %w", err).Code(fault.Conflict)
	}
	return err
}

func (s Services) backupRoutes(t *table) {
	download(t, wire.TakeBackup, func(ctx context.Context, who caller, _ wire.None, w io.Writer) error {
		return s.Backups.Write(ctx, who.Origin, w)
	})
	call(t, wire.BackupStored, func(ctx context.Context, who caller, in wire.BackupKeys) (wire.None, error) {
		return wire.None{}, s.Backups.Stored(ctx, who.Origin, in.Keys)
	})
}
