#!/bin/sh
# Shows two hosts' lives and mutual TLS between their services, on free loopback ports and in a temporary folder.
# Usage: test/demo.sh [FOLDER WITH BOTH PROGRAMS]
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
pids=

finish() {
	code=$?
	for pid in $pids; do
		{ kill "$pid" && wait "$pid"; } 2>/dev/null || :
	done
	[ "$code" = 0 ] || tail -n 20 "$work"/*.log >&2 || :
	rm -rf "$work"
}
trap finish EXIT
trap 'exit 130' HUP INT PIPE TERM
programs=$(cd "${1:-$root/bin}" && pwd)
PATH=$programs:$PATH
go build -C "$root" -buildvcs=false -o "$work/hello" ./test/hello
cd "$work"

# The settings of a real deployment on this machine must not reach the demo.
for name in $(env | sed -n 's/^\(SCOUT_[A-Z0-9_]*\)=.*/\1/p'); do unset "$name"; done
export SCOUT_CONFIG=/dev/null SCOUT_HUB_CONFIG=/dev/null SCOUT_HUB_DATA_DIR=hub
export DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus

step() { printf '\n== %s\n' "$1"; }

# on HOST makes the commands that follow that host's.
on() {
	host=$1
	export SCOUT_DATA_DIR="$host" SCOUT_WORKLOAD_SOCKET="$work/$host.sock" SPIFFE_ENDPOINT_SOCKET="unix://$work/$host.sock"
}

show() {
	printf '\n%s$ %s\n' "$host" "$*"
	"$@"
}

# start LOG COMMAND... runs a command until the demo ends.
start() {
	log=$1
	shift
	printf '\n%s$ %s &\n' "$host" "$*"
	"$@" >"$log" 2>&1 &
	pids="$! $pids"
}

# await PATTERN COMMAND... waits for a command's output to match.
await() {
	pattern=$1 deadline=$(($(date +%s) + 90))
	shift
	until "$@" 2>&1 | grep -q "$pattern"; do
		if [ "$(date +%s)" -gt "$deadline" ]; then
			echo "demo: gave up waiting for '$*' to say '$pattern'" >&2
			exit 1
		fi
		sleep 0.1
	done
}

# field NAME takes one string from the JSON on standard input.
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p"; }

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
