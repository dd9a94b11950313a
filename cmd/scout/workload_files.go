package main

import (
	"context"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/exportdir"
	"cyphers.example/scout/adapters/workloadapi/client"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
)

// workloadFiles keeps one identity in a directory.
type workloadFiles struct {
	workloadCaller
	dir      exportdir.WorkloadDir
	audience []string
	scout    *client.Client
}

func workloadFilesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "files DIR",
		Short: "Write the caller's identity to PEM files",
		Long: `Files writes cert.pem, key.pem, combined.pem, bundle.pem and crl.pem to DIR, and switches them as one.
With --watch it keeps them current, and waits out a Scout that is stopped. If the identity is
withdrawn meanwhile, it deletes the files, and writes them again when the identity returns.`,
		Example: `  scout workload files ~/tls
  scout workload files ~/tls --watch --reload-command 'pg_ctl reload'`,
		Args: cobra.ExactArgs(1),
	}
	var f workloadFiles
	f.dir.Reload.Limit = span.Span(30 * time.Second)
	watch := cmd.Flags().Bool("watch", false, "keep the files current until told to stop")
	cmd.Flags().Var(cli.Argv(&f.dir.Reload.Argv), "reload-command", "`command` to run, without a shell, each time the files change")
	cmd.Flags().Var(cli.Value(&f.dir.Reload.Limit, parseReloadTime), "reload-timeout", "`time` after which the reload command is killed")
	cmd.Flags().Var(cli.List(&f.audience, parseAudience), "jwt-audience", "also write token.jwt, for this `party`; repeatable")
	f.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if f.dir.Path = args[0]; f.dir.Path == "" {
			return fault.Usage.Errorf("DIR is empty").Hint("name a directory")
		}
		if err := f.dir.Check(); err != nil {
			return err
		}
		if f.scout, err = f.connect(); err != nil {
			return err
		}
		defer f.scout.Close()
		if *watch {
			return (&filesWatch{workloadFiles: f}).run(cmd.Context())
		}
		id, err := f.writeOnce(cmd.Context())
		if err != nil {
			return err
		}
		return cli.Print(cmd, id, cli.Line("%s holds %s.", f.dir.Path, id.ID))
	}
	return cmd
}

// identity prefers the one that the directory holds, so that a second rule for the caller changes nothing.
func (f *workloadFiles) identity(ctx context.Context) (client.Identity, error) {
	if held := f.dir.Name(); f.name == "" && held != "" {
		if id, err := f.scout.Identity(ctx, held); fault.KindOf(err) != fault.Denied {
			return id, err
		}
	}
	return f.scout.Identity(ctx, f.name)
}

// writeOnce writes the certificate even if it gets no token, since only that needs the Hub.
func (f *workloadFiles) writeOnce(ctx context.Context) (client.Identity, error) {
	id, err := f.identity(ctx)
	if err != nil {
		return id, err
	}
	var certificate client.Certificate
	if err := f.scout.WatchCertificate(ctx, id, func(got client.Certificate) bool { certificate = got; return false }); err != nil {
		return id, err
	}
	token, tokenErr := f.token(ctx, id)
	if err := f.write(id, certificate, token); err != nil {
		return id, err
	}
	if err := f.dir.RunReload(ctx); err != nil {
		return id, err
	}
	return id, tokenErr
}

func (f *workloadFiles) token(ctx context.Context, id client.Identity) (workload.Token, error) {
	if len(f.audience) == 0 {
		return "", nil
	}
	return f.scout.Token(ctx, id, f.audience)
}

// write keeps an earlier token in place of a missing one, unless it was for another identity or audience.
func (f *workloadFiles) write(id client.Identity, c client.Certificate, token workload.Token) error {
	return f.dir.Write(exportdir.WorkloadFiles{
		Chain: c.Chain, Key: c.Key, Bundle: c.Bundle, CRLs: c.CRLs, Token: []byte(token),
		KeepToken: func(old []byte) bool {
			claims := claimsOf(workload.Token(old))
			return claims.Subject == id.ID && slices.Equal(asSet(claims.Audience), asSet(f.audience))
		},
	})
}

func asSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

// claimsOf verifies nothing. It returns no claims for what is not a token.
func claimsOf(token workload.Token) (claims jwt.Claims) {
	if parsed, err := jwt.ParseSigned(string(token), []jose.SignatureAlgorithm{jose.RS256}); err == nil {
		_ = parsed.UnsafeClaimsWithoutVerification(&claims)
	}
	return claims
}
