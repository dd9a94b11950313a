package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
)

// serveOptions are the flags of `serve`.
type serveOptions struct {
	firstBoot *firstBoot

	enrollAddr, natsAddr, pkiAddr, adminAddr, metricsAddr string

	publicURL, publicPKIURL string
	publicNATSURLs          []string

	proxyPorts, proxyFrom []string

	adminCert, adminKey string
	builtinUser         bool
	auditLog            bool
	tpmRoots            []string

	clusterAddr   string
	clusterPeers  []string
	clusterSecret cli.Secret

	given                upkeep.Values
	givenMaxCertificates int
	givenJWT             upkeep.JWTChanges
	givenSessionTTL      span.Span
}

func serveFlags(cmd *cobra.Command) *serveOptions {
	o := &serveOptions{firstBoot: firstBootFlags(cmd), given: upkeep.Values{}}
	flags := cmd.Flags()
	flags.StringVar(&o.enrollAddr, "enroll-addr", ":7443", "`address` for enrollment, rotation and the policy")
	flags.StringVar(&o.natsAddr, "nats-addr", ":4222", "`address` for NATS")
	flags.StringVar(&o.pkiAddr, "pki-addr", ":8443", "`address` for the CA's certificate, CRL and OCSP, in plain HTTP")
	flags.StringVar(&o.adminAddr, "admin-addr", "127.0.0.1:7444", "`address` for the admin API")
	flags.Var(cli.Value(&o.metricsAddr, cli.OptionalAddr), "metrics-addr", "`address` for /metrics, /livez and /readyz (default: off)")

	const byDefault = " (default: the first host, with the port served)"
	flags.Var(cli.Value(&o.publicURL, endpoint.Enroll.Parse), "public-url", "`URL` at which hosts enroll"+byDefault)
	flags.Var(cli.List(&o.publicNATSURLs, endpoint.NATS.Parse), "public-nats-url", "`URL` at which hosts reach NATS; repeatable"+byDefault)
	flags.Var(cli.Value(&o.publicPKIURL, endpoint.PKI.Parse), "public-pki-url", "`URL` of the PKI port, which certificates carry"+byDefault)

	flags.StringSliceVar(&o.proxyPorts, "proxy-protocol", nil, "`ports` on which load balancers send the PROXY protocol: enroll, nats, pki, admin, or their numbers")
	flags.StringSliceVar(&o.proxyFrom, "proxy-from", nil, "`CIDR` of the load balancers, which must send the header on those ports; repeatable")

	flags.StringVar(&o.adminCert, "admin-cert", "", "PEM `file` of a certificate and its chain, for the admin API to serve instead of the Hub's own")
	flags.StringVar(&o.adminKey, "admin-key", "", "PEM `file` of the key of --admin-cert, if that file lacks it")
	flags.BoolVar(&o.builtinUser, "builtin-user", true, "let scout/scout log in from loopback, as a viewer")
	flags.BoolVar(&o.auditLog, "audit-log", false, "also write every audit event of the deployment to this Hub's log")
	flags.StringArrayVar(&o.tpmRoots, "tpm-roots", nil, "PEM `file` of the TPM manufacturers' CAs that attestation trusts; repeatable")

	flags.Var(cli.Value(&o.clusterAddr, cli.OptionalAddr), "cluster-addr", "`address` for the other Hubs of a cluster (default: off)")
	flags.StringSliceVar(&o.clusterPeers, "cluster-peer", nil, "`address` of another Hub's --cluster-addr; repeatable")
	o.clusterSecret = cli.SecretFlags(flags, "cluster-secret", "the secret that the Hubs of a cluster share")

	for _, setting := range settings.All() {
		value := span.Span(setting.Default)
		flags.Var(cli.Value(&value, func(text string) (span.Span, error) {
			given, err := span.Parse(text)
			if err == nil {
				o.given[setting.Name], err = given, new(settings.Settings).Set(setting.Name, given)
			}
			return given, err
		}), strings.ReplaceAll(string(setting.Name), "_", "-"), setting.Meaning+": a `time` that seeds the stored setting once")
	}
	count := settings.MaxCertificates()
	flags.Var(cli.Value(&count.Default, func(text string) (_ int, err error) {
		o.givenMaxCertificates, err = count.Parse(text)
		return o.givenMaxCertificates, err
	}), "max-certificates", count.Meaning+": a `number` that seeds the stored setting once")
	life := settings.JWTLifetime()
	flags.Var(cli.Value(new(span.Span(life.Default)), func(text string) (span.Span, error) {
		given, err := span.Parse(text)
		o.givenJWT.Lifetime = &given
		return given, cmp.Or(err, life.Check(given))
	}), "jwt-lifetime", life.Meaning+": a `time` that seeds the stored setting once")
	flags.Var(cli.Value(new(string), func(text string) (string, error) {
		o.givenJWT.Issuer = &text
		return text, settings.CheckIssuer(text)
	}), "jwt-issuer", "`URL` that JWT-SVIDs name as their issuer; it seeds the stored setting once")
	session := settings.SessionTTL()
	flags.Var(cli.Value(new(span.Span(session.Default)), func(text string) (_ span.Span, err error) {
		o.givenSessionTTL, err = span.Parse(text)
		return o.givenSessionTTL, cmp.Or(err, session.Check(o.givenSessionTTL))
	}), "session-ttl", session.Meaning+": a `time` that seeds the stored setting once")
	return o
}

// hubURL is the enrollment URL that hosts are given, for a Hub that listens on addr.
func (o *serveOptions) hubURL(host, addr string) string {
	return cmp.Or(o.publicURL, endpoint.Enroll.URL(host, portOf(addr)))
}

// readPEM parses the file that a flag names.
func readPEM[T any](flag, path string, parse func([]byte) (T, error)) (value T, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return value, fault.Usage.Errorf("%s: %w", flag, err).Hint("check the path and who may read it")
	}
	if value, err = parse(content); err != nil {
		return value, fault.Usage.Errorf("%s %s: %w", flag, path, err)
	}
	return value, nil
}
