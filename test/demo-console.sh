#!/bin/sh
# Opens the console on a small fleet, on free loopback ports and in a temporary folder. It runs until Ctrl-C, or for an hour.
# Usage: test/demo-console.sh [FOLDER WITH BOTH PROGRAMS]
set -eu

# shellcheck source=test/demo-lib.sh
. "$(dirname "$0")/demo-lib.sh"

# enroll HOST SEGMENT SITE DAYS gives a host a certificate for so many days, as if it had rotated some time ago.
enroll() {
	scout-hub settings set cert_lifetime "$4d"
	line=$(scout-hub token create --name "$1" --segment "$2" --label "site=$3")
	on "$1"
	eval "$line"
	start "$1.log" scout run
}

echo "Starting a Hub and twelve hosts."
{
	on hub
	scout-hub init --host 127.0.0.1
	start hub.log scout-hub serve --enroll-addr 127.0.0.1:0 --nats-addr 127.0.0.1:0 --pki-addr 127.0.0.1:0 --admin-addr 127.0.0.1:0 \
		--builtin-user=false
	await 'the Hub is ready' cat hub.log
	scout-hub settings set heartbeat_interval 2s
	scout-hub workload add shop --segment web --unix-user "$(id -u)" --dns '{name}.example.org'
	scout-hub workload add orders-db --segment db --label site=berlin --unix-user "$(id -u)"

	enroll web-01 web berlin 46
	enroll web-02 web berlin 44
	enroll web-03 web berlin 44
	enroll web-04 web lisbon 39
	enroll web-05 web lisbon 33
	enroll db-01 db berlin 40
	enroll db-02 db lisbon 27
	enroll queue-01 queue berlin 36
	enroll queue-02 queue lisbon 44
	enroll build-01 ci berlin 22
	enroll build-02 ci berlin 47

	# One host goes silent, and one is revoked.
	enroll kiosk-07 edge lisbon 6
	await '"connected": *true' scout-hub agent show kiosk-07 --json
	kill "${pids%% *}"
	scout-hub agent revoke build-02 --reason "the disk was sold with the machine"
	scout-hub settings set cert_lifetime 47d
	scout-hub token create --uses 20 --ttl 1d --segment web --label site=berlin

	start console.log scout-hub console --json
	await console_url cat console.log
} >setup.log 2>&1

url=$(field console_url <console.log)
printf '\nThe console is at\n\n  %s\n\nThe address works once. Ctrl-C stops the demo, and deletes it.\n' "$url"
"${BROWSER:-xdg-open}" "$url" >/dev/null 2>&1 &

# The fleet lives: hosts send reports, and one keeps rotating.
for turn in $(seq 720); do
	on "web-0$((turn % 5 + 1))"
	printf '{"free_gib": %d, "mounts": ["/", "/var"]}' "$((turn % 40 + 60))" | scout report disk - >>life.log 2>&1 || :
	[ $((turn % 6)) != 0 ] || scout-hub agent command web-01 rotate --timeout 5s >>life.log 2>&1 || :
	# Each use of an address prints the next.
	if next=$(field console_url <console.log | tail -n 1) && [ "$next" != "$url" ]; then
		url=$next
		printf '\nFor another browser:\n\n  %s\n' "$url"
	fi
	sleep 5 &
	wait $!
done
