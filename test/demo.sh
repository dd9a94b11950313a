#!/bin/sh
# Shows a host's whole life, on free loopback ports and in a temporary folder.
# Usage: test/demo.sh [FOLDER WITH BOTH PROGRAMS]
set -eu

PATH=$(cd "${1:-$(dirname "$0")/../bin}" && pwd):$PATH
work=$(mktemp -d)
pids=

finish() {
	code=$?
	for pid in $pids; do
		kill "$pid" 2>/dev/null && wait "$pid" || :
	done
	[ "$code" = 0 ] || tail -n 20 "$work"/*.log >&2 || :
	rm -rf "$work"
}
trap finish EXIT
trap 'exit 130' HUP INT PIPE TERM
cd "$work"

# The settings of a real deployment on this machine must not reach the demo.
for name in $(env | sed -n 's/^\(SCOUT_[A-Z0-9_]*\)=.*/\1/p'); do unset "$name"; done
export SCOUT_CONFIG=/dev/null SCOUT_DATA_DIR=host SCOUT_HUB_CONFIG=/dev/null SCOUT_HUB_DATA_DIR=hub

step() { printf '\n== %s\n' "$1"; }

show() {
	printf '\n$ %s\n' "$*"
	"$@"
}

# start LOG COMMAND... runs a command until the demo ends.
start() {
	log=$1
	shift
	printf '\n$ %s &\n' "$*"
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

step "A Hub makes its CA and serves"
show scout-hub init --host 127.0.0.1
start hub.log scout-hub serve --enroll-addr 127.0.0.1:0 --nats-addr 127.0.0.1:0 --pki-addr 127.0.0.1:0 --admin-addr 127.0.0.1:0
await 'the Hub is ready' cat hub.log

step "A host enrolls, with a one-time token and the two pins"
printf '\n$ scout-hub token create --json >token.json\n'
scout-hub token create --json >token.json
field token <token.json >token.txt
show scout enroll --name web-01 --hub-url "$(field hub_url <token.json)" --token-file token.txt \
	--ca-fingerprint "$(field ca_fingerprint <token.json)" --policy-signer-fp "$(field policy_signer_fp <token.json)"

step "It connects"
start scout.log scout run
await '"connected": *true' scout-hub agent list --json
show scout-hub agent list

step "It answers a command"
show scout-hub agent command web-01 ping

step "It gets a new key and certificate, without a restart"
before=$(scout status --json | field serial)
show scout rotate
after=$(scout status --json | field serial)
[ "$after" != "$before" ]
await "$after" scout-hub agent list --json
show scout-hub agent command web-01 ping
printf '\nThe same process answers, now with certificate %s in place of %s.\n' "$after" "$before"

step "Revocation cuts it off"
show scout-hub agent revoke web-01
await '"connected": *false' scout-hub agent list --json
await 'revoked' scout status
show scout-hub agent list
show scout status

step "That is all. Both programs stop, and the folder is deleted"
