package outside_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const (
	pkcs7  = "openssl crl2pkcs7 -nocrl -certfile chain.pem "
	ber    = "echo | openssl cms -sign -stream -nodetach -signer ca.pem -inkey ca.key -certfile root.pem "
	pkcs12 = "openssl pkcs12 -export -in chain.pem -inkey ca.key -passout pass:secret "
	// awkward is a file's name that a command must quote.
	awkward = "Bob's CA (1)"
	// emptyIP permits an IP range of no length, as Windows writes it to mean any.
	emptyIP = "nameConstraints=critical,DER:3006a00430028700"
)

// runHint types the command in a refusal, and the password when it asks. It returns the file that this makes.
func runHint(j judge, said string) string {
	j.t.Helper()
	rig.Need(j.t, "setsid") // with no terminal, openssl reads the password from its input
	line := regexp.MustCompile("(?:convert|Convert|decrypt|Decrypt) it with `?(.*converted\\.pem'?)").FindStringSubmatch(said)
	if line == nil {
		j.t.Fatalf("there is no command in:\n%s", said)
	}
	programs.Command{Args: []string{"setsid", "-w", "sh", "-c", line[1]}, Dir: j.dir, Stdin: "secret\n"}.Run(j.t).OK()
	return awkward + ".converted.pem"
}

func TestCertificatesAreReadInEachFormOrConvertedAsTheHintSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ writes, is string }{
		"DER":                {writes: "openssl x509 -in ca.pem -outform der; openssl x509 -in root.pem -outform der"},
		"PKCS#7":             {writes: pkcs7},
		"PKCS#7 as DER":      {writes: pkcs7 + "-outform der"},
		"PKCS#7 relabeled":   {writes: pkcs7 + "| sed s/PKCS7/CERTIFICATE/"},
		"bare base64":        {writes: pkcs7 + "| grep -v ^-"},
		"PKCS#7 in UTF-16":   {writes: pkcs7 + "| iconv -t utf-16"},
		"PKCS#7 and PEM":     {writes: "cat ca.pem; openssl crl2pkcs7 -nocrl -certfile root.pem"},
		"trust settings":     {writes: "cat ca.pem; openssl x509 -in root.pem -addtrust serverAuth"},
		"with text and key":  {writes: "openssl x509 -in ca.pem -text; cat ca.key root.pem"},
		"BER":                {ber + "-outform der", "PKCS#7"},
		"BER as PEM":         {ber + `-outform pem | sed 's/$/\r/'`, "PKCS#7"},
		"PKCS#12":            {pkcs12, "PKCS#12"},
		"PKCS#12 as base64":  {pkcs12 + "| base64 | iconv -t utf-16", "PKCS#12"},
		"joined, with BOMs":  {writes: `for f in ca root; do printf '\357\273\277'; cat $f.pem; done`},
		"PKCS#12 of Windows": {pkcs12 + "-legacy", "PKCS#12"},
	} {
		t.Run(name, func(t *testing.T) {
			j, file := newCompany(t, `plain ''; (`+c.writes+`) >"`+awkward+`"`), awkward
			if c.is != "" {
				_, err := pki.ReadCertificates(file, j.read(file))
				wantRefusal(t, err, c.is)
				file = runHint(j, fault.HintOf(err))
			}
			want := certificates(t, j.read("chain.pem"))
			chain, err := pki.ChainFor(want[0].PublicKey, j.certs(file))
			if err != nil || len(chain) != 2 || !chain[0].Equal(want[0]) || !chain[1].Equal(want[1]) {
				t.Errorf("got %d certificates, %v", len(chain), err)
			}
		})
	}
}

func TestKeysAreReadInEachFormOrConvertedAsTheHintSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ writes, is string }{
		"SEC 1 as DER":                   {writes: "openssl ec -in ca.key -outform der"},
		"PKCS#8 as DER":                  {writes: "openssl pkcs8 -topk8 -nocrypt -in ca.key -outform der"},
		"encrypted":                      {"openssl pkey -in ca.key -aes256 -passout pass:secret", "encrypted"},
		"encrypted SEC 1":                {"openssl ec -in ca.key -aes256 -passout pass:secret", "encrypted"},
		"encrypted as DER":               {"openssl pkcs8 -topk8 -in ca.key -passout pass:secret -outform der", "encrypted"},
		"encrypted, as Notepad saves it": {`(printf '\357\273\277'; openssl pkey -in ca.key -aes256 -passout pass:secret | sed 's/$/\r/')`, "encrypted"},
		"encrypted, indented, in UTF-16": {"openssl pkey -in ca.key -aes256 -passout pass:secret | sed 's/^/  /' | iconv -t utf-16", "encrypted"},
		"explicit curve":                 {"openssl ec -in ca.key -param_enc explicit", "curve"},
		"PKCS#12":                        {pkcs12, "PKCS#12"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newCompany(t, `plain ''; `+c.writes+` >"`+awkward+`"`)
			content, err := pki.ReadKeyFile(awkward, j.read(awkward))
			if c.is != "" {
				wantRefusal(t, err, c.is)
				content, err = pki.ReadKeyFile(awkward, j.read(runHint(j, fault.HintOf(err))))
			}
			rig.OK(t, err)
			if key, err := pki.ParsePrivateKey(content); err != nil || !pki.SameKey(key.Public(), j.certs("ca.pem")[0].PublicKey) {
				t.Errorf("it is not the CA's key: %v", err)
			}
		})
	}
}

func TestAHintWorksForAnyFileName(t *testing.T) {
	t.Parallel()
	j := newCompany(t, "plain '';"+pkcs12+">pfx")
	for _, name := range []string{"#1.pfx", "-out", "~", "$(false)`false`;*", `a\'"b`} {
		rig.OK(t, os.WriteFile(filepath.Join(j.dir, name), j.read("pfx"), 0o600))
		_, err := pki.ReadCertificates(name, j.read(name))
		if runHint(j, fault.HintOf(err)); len(j.certs(name+".converted.pem")) != 2 {
			t.Errorf("%s was not converted", name)
		}
	}
}

func wantRefusal(t *testing.T, err error, texts ...string) {
	t.Helper()
	if fault.KindOf(err) != fault.Usage || fault.HintOf(err) == "" {
		t.Fatalf("got %v, want a usage error with a hint", err)
	}
	wantTexts(t, err.Error()+"\n"+fault.HintOf(err), texts...)
}

func TestTheWrongFileIsNamedForWhatItIs(t *testing.T) {
	t.Parallel()
	for writes, says := range map[string]string{
		"cat ca.key":                                            "PRIVATE KEY",
		"openssl pkey -in ca.key -outform der":                  "a private key",
		"openssl req -new -key ca.key -subj /CN=a":              "CERTIFICATE REQUEST",
		"openssl req -new -key ca.key -subj /CN=a -outform der": "a certificate request",
		"openssl crl2pkcs7 -nocrl":                              "an empty list",
		"true":                                                  "is empty",
		"head -c -60 chain.pem":                                 "cut short",
		"tail -n +2 chain.pem":                                  "cut short",
		"openssl x509 -in ca.pem -outform der | head -c 300":    "cut short",
		pkcs7 + "-outform der | head -c 600":                    "cut short",
	} {
		_, err := pki.ReadCertificates("file", newCompany(t, "plain ''; "+writes+" >file").read("file"))
		wantRefusal(t, err, says)
	}
}

func TestACertificateThatOnlyOpenSSLReadsIsRefusedWithItsFlaw(t *testing.T) {
	t.Parallel()
	for script, says := range map[string]string{
		"plain " + emptyIP:                                                          "IP range",
		"plain '' -set_serial -5":                                                   "negative serial",
		"plain 'nameConstraints=DER:3000'":                                          "no entry",
		"plain 'nameConstraints=permitted;URI:10.0.0.1'":                            "no bare domain",
		"plain 'nameConstraints=permitted;DNS:example.org.'":                        "malformed name",
		"plain 'authorityKeyIdentifier=critical,keyid'":                             "critical",
		"plain 'certificatePolicies=1.2.3,1.2.3'":                                   "policies",
		"plain '2.5.29.36=DER:0500'":                                                "RFC 5280",
		"openssl ecparam -genkey -name brainpoolP256r1 >ca.key; plain ''":           "curve that is not supported",
		"openssl ecparam -genkey -name P-256 -param_enc explicit >ca.key; plain ''": "spells out",
	} {
		t.Run(says, func(t *testing.T) {
			j := newCompany(t, script)
			j.says("x509 -in ca.pem -noout -subject", "CN = ca")
			_, err := pki.ReadCertificates("chain.pem", j.read("chain.pem"))
			wantRefusal(t, err, "CN=ca", says, "issued again with")
		})
	}
}

func TestEveryWayToGiveACATakesAndRefusesTheSame(t *testing.T) {
	t.Parallel()
	const into = ` >"` + awkward + `"`
	for way, offer := range intakes(t) {
		for name, c := range map[string]struct {
			script, cert, key string
			says              []string
			converts          bool
		}{
			"DER":       {script: "plain '';" + pkcs7 + "-outform der >p7b; openssl pkey -in ca.key -outform der >der", cert: "p7b", key: "der"},
			"PKCS#12":   {script: "plain '';" + pkcs12 + into, cert: awkward, key: awkward, says: []string{"PKCS#12"}, converts: true},
			"encrypted": {script: "plain ''; openssl pkey -in ca.key -aes256 -passout pass:secret" + into, key: awkward, says: []string{"is encrypted"}, converts: true},
			"empty IP":  {script: "plain " + emptyIP, says: []string{"IP range", "issued again"}},
			"expired":   {script: "plain '' -days -1", says: []string{"expired at", "renew"}},
			"dirName":   {script: `plain 'nameConstraints=permitted;dirName:d\n[d]\nO=Example'`, says: []string{"dirName"}},
			"an expired path first": {
				script: "plain ''; certify was root self '' -days -1; certify stale ca root '' -days -1; cat stale.pem was.pem ca.pem root.pem >chain.pem",
			},
		} {
			t.Run(way+"/"+name, func(t *testing.T) {
				j, cert, key := newCompany(t, c.script), cmp.Or(c.cert, "chain.pem"), cmp.Or(c.key, "ca.key")
				said, accepted := offer(j, cert, key)
				if wantTexts(t, said, c.says...); accepted != (c.says == nil) || strings.Contains(said, "clock") || strings.Contains(said, "damaged") {
					t.Fatalf("accepted is %t:\n%s", accepted, said)
				}
				if c.converts {
					made := runHint(j, said)
					if said, accepted = offer(j, strings.Replace(cert, awkward, made, 1), made); !accepted {
						t.Errorf("the converted file is refused:\n%s", said)
					}
				}
			})
		}
	}
}
