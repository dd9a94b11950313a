#!/bin/sh
# Shows two hosts' lives and mutual TLS between their services, on free loopback ports and in a temporary folder.
# Usage: test/demo.sh [FOLDER WITH BOTH PROGRAMS]
set -eu

# shellcheck source=test/demo-lib.sh
. "$(dirname "$0")/demo-lib.sh"
go build -C "$root" -buildvcs=false -o "$work/hello" ./test/hello

# enroll HOST SEGMENT
enroll() {
	on hub
	printf '\nhub$ scout-hub token create --name %s --segment %s --json >token.json\n' "$1" "$2"
	scout-hub token create --name "$1" --segment "$2" --json >token.json
	field token <token.json >token.txt
	on "$1"
	show scout enroll --hub-url "$(field hub_url <token.json)" --token-file token.txt \
		--ca-fingerprint "$(field ca_fingerprint <token.json)" --policy-signer-fp "$(field policy_signer_fp <token.json)"
	start "$1.log" scout run
	await '"connected": *true' scout-hub agent show "$1" --json
}

api=spiffe://scout.internal/workload/api
shop=spiffe://scout.internal/workload/shop

step "A Hub makes its CA and serves"
on hub
show scout-hub init --host 127.0.0.1
start hub.log scout-hub serve --enroll-addr 127.0.0.1:0 --nats-addr 127.0.0.1:0 --pki-addr 127.0.0.1:0 --admin-addr 127.0.0.1:0
await 'the Hub is ready' cat hub.log

step "Two hosts enroll, each with a one-time token and the two pins, and connect"
enroll web-01 web
enroll app-01 app
on hub
show scout-hub agent list

step "A host answers a command"
show scout-hub agent command web-01 ping

step "It gets a new key and certificate, without a restart"
on web-01
before=$(scout status --json | field serial)
show scout rotate
after=$(scout status --json | field serial)
[ "$after" != "$before" ]
await "$after" scout-hub agent list --json
on hub
show scout-hub agent command web-01 ping
printf '\nThe same process answers, now with certificate %s in place of %s.\n' "$after" "$before"

step "Two rules give a service on each host an identity"
show scout-hub workload add api --segment web --unix-user "$(id -u)"
show scout-hub workload add shop --segment app --unix-user "$(id -u)"

step "The services take theirs as files, and shop calls api with mutual TLS"
on web-01
await 'expires' scout workload whoami
start files.log scout workload files api-tls --watch
await 'the files are written' cat files.log
start api.log ./hello serve api-tls "$shop"
await 'listening on' cat api.log
address=$(sed -n 's/^listening on //p' api.log)
on app-01
await 'expires' scout workload whoami
show scout workload files shop-tls
show ./hello call shop-tls "$api" "$address"

step "Revocation cuts a host off, and its service is refused although it still has its key"
on hub
show scout-hub agent revoke app-01
await '"connected": *false' scout-hub agent show app-01 --json
show scout-hub agent list
on app-01
await 'revoked' scout status
show scout status
await 'bad certificate' ./hello call shop-tls "$api" "$address"
show ./hello call shop-tls "$api" "$address" 2>&1 && exit 1
on web-01
await 'is revoked' cat api.log
show tail -n 1 api.log

step "That is all. The programs stop, and the folder is deleted"
