# shellcheck shell=sh
# What the demos share: a temporary folder, and programs that end with it. $1 is the folder with both programs.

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
