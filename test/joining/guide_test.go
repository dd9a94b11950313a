package joining

import (
	"crypto/rand"
	"crypto/rsa"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// providers have tokens shaped as each documents its own, and the issuer that the guide names.
var providers = []struct {
	rule, issuer, name string
	claims             issuer.Claims
}{
	{"gce", "https://accounts.google.com", "web-01", issuer.Claims{
		"sub": "107517467455664443765", "azp": "107517467455664443765", "google": issuer.Claims{"compute_engine": issuer.Claims{
			"project_id": "shop-prod", "project_number": 739419398126, "zone": "us-west1-a",
			"instance_id": "152986662232938449", "instance_name": "web-01", "instance_creation_timestamp": 1496952205,
		}},
	}},
	{"ec2", "https://ACCOUNT-ISSUER.tokens.sts.global.api.aws", "its-own", issuer.Claims{
		"sub": "arn:aws:iam::123456789012:role/web", "jti": "1", "https://sts.amazonaws.com/": issuer.Claims{
			"aws_account": "123456789012", "source_region": "eu-west-1", "ou_path": []string{"o-1/r-1/"},
			"ec2_source_instance_arn": "arn:aws:ec2:eu-west-1:123456789012:instance/i-0abc",
		},
	}},
	{"pods", "https://kubernetes.default.svc.cluster.local", "api-7d9f", issuer.Claims{
		"sub": "system:serviceaccount:shop:api", "nbf": 1700000000, "kubernetes.io": issuer.Claims{
			"namespace": "shop", "pod": issuer.Claims{"name": "api-7d9f", "uid": "778a530c"}, "serviceaccount": issuer.Claims{"name": "api", "uid": "a087d5a0"},
		},
	}},
	{"ci", "https://token.actions.githubusercontent.com", "run-9001", issuer.Claims{
		"sub": "repo:shop/api:ref:refs/heads/main", "nbf": 1700000000, "repository": "shop/api", "repository_id": "123456",
		"ref": "refs/heads/main", "run_id": "9001", "run_attempt": "1", "check_run_id": "77001",
	}},
}

func TestTheGuideToJoining(t *testing.T) {
	t.Parallel()
	page, hub, chip := manual.Open(t, "docs/joining.md"), programs.NewHub(t).Init(), swtpm.StartBlank(t)
	pins := programs.JSON[programs.Invitation](hub.Do("fingerprint", "--json"))
	operator := manual.Shell{T: t, Dir: t.TempDir(), Env: []string{"SCOUT_HUB_DATA_DIR=" + hub.Dir}, Replace: map[string]string{
		"sudo ": "", "sudo -u scout ": "", "https://hub.example.org": "https://" + hub.EnrollAddr, "CA_FINGERPRINT": pins.CA, "SIGNER_FINGERPRINT": pins.Signer,
		"EK_HASH": hashOf(t, chip).String(), "SPARE_HASH": strings.Repeat("ab", 32), "--key-store tpm": "--key-store '" + string(chip.Store()) + "'",
	}}
	key := jose.JSONWebKey{Key: rig.Must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: "1", Algorithm: "RS256"}
	commands := map[string]string{}
	for _, provider := range providers {
		own := issuer.Start(t)
		own.UseKey(key)
		operator.Replace[provider.issuer], hub.Env = string(own.URL), []string{own.Env}
		commands[provider.rule] = own.Command(func(string) issuer.Claims { return provider.claims })
		rig.OK(t, os.WriteFile(filepath.Join(operator.Dir, "jwks.json"), []byte(own.JWKS()), 0o644))
	}
	hub.Serve()
	page.Step(operator, "By OIDC token", 1).OK()
	page.Run(operator, "Rules for other providers")
	for _, rule := range programs.JSON[[]joining.Summary](hub.Do("join", "list", "--json")) {
		if !strings.HasPrefix(string(rule.OIDC.Issuer), "https://127.0.0.1:") {
			t.Fatalf("no issuer of this test stands in for %s", rule.OIDC.Issuer)
		}
	}

	joins := func(heading, name string) {
		t.Helper()
		host, scout := operator, programs.NewScout(t)
		host.Env = []string{"SCOUT_DATA_DIR=" + scout.Dir, "SCOUT_NAME=its-own"}
		page.Step(host, heading, 2).OK()
		if agent := hub.Agent(scout.Status().AgentID); agent.Name != name {
			t.Errorf("%s joined as %+v", name, agent)
		}
		scout.Do("rotate").OK()
	}
	for _, provider := range providers {
		operator.Replace["--join gce"], operator.Replace["/usr/local/bin/identity-token {audience}"] = "--join "+provider.rule, commands[provider.rule]
		joins("By OIDC token", provider.name)
	}
	page.Step(operator, "By TPM", 1).OK()
	joins("By TPM", "db-01")

	if shown := page.Run(operator, "Instances").Stdout; !strings.Contains(shown, "INSTANCE") || !strings.Contains(shown, "may join again") {
		t.Errorf("the bar was not shown and lifted:\n%s", shown)
	}
	programs.NewScout(t).Do("enroll", "--join", "ci", "--join-command", commands["gce"], "--hub-url", "https://"+hub.EnrollAddr,
		"--ca-fingerprint", pins.CA, "--policy-signer-fp", pins.Signer).Fails(fault.Denied, "refuses this join")
	rig.Eventually(t, "the reason", func() bool {
		return strings.Contains(page.Run(operator, "When a join is refused").Stdout, "ci: the token names another issuer")
	})
}
