#!/bin/sh
# Installs the outside programs that the tests drive. Where it cannot, it prints the
# line that would, and leaves those tests to be skipped.
set -eu
PATH=$PATH:/usr/sbin:/sbin
for dir in /usr/lib/postgresql/*/bin; do PATH=$PATH:$dir; done

# A name with a slash is a library, given as a pattern.
installed() {
	# shellcheck disable=SC2086 # the pattern is to be expanded
	case $1 in
	*/*) ls $1 ;;
	*) command -v "$1" ;;
	esac >/dev/null 2>&1
}

missing=
while read -r program package; do
	installed "$program" || missing="$missing $package"
done <<'LIST'
swtpm swtpm
swtpm_setup swtpm-tools
tpm2 tpm2-tools
softhsm2-util softhsm2
pkcs11-tool opensc
/usr/lib/*/pkcs11/libtpm2_pkcs11.so libtpm2-pkcs11-1
/usr/lib/*/engines-3/pkcs11.so libengine-pkcs11-openssl
openssl openssl
curl curl
age age
chromium chromium
ip iproute2
initdb postgresql
haproxy haproxy
pgbouncer pgbouncer
dash dash
shellcheck shellcheck
systemd-analyze systemd
dbus-daemon dbus-daemon
nginx nginx-light
promtool prometheus
rpm rpm
strace strace
script bsdutils
man man-db
qemu-system-x86_64 qemu-system-x86
fakeroot fakeroot
mke2fs e2fsprogs
LIST

finish() {
	"$(dirname "$0")/boot/fetch-guest.sh" || echo "test/boot will be skipped: it needs Debian's packages for amd64."
	exit 0
}
[ -n "$missing" ] || finish

# The tests start their own servers, so the packages' services stay off, now and at boot.
# shellcheck disable=SC2016 # it is expanded by the shell that runs it
install='
set -eu
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
	trap "rm -f $policy" EXIT
	trap "exit 1" HUP INT TERM
	printf "#!/bin/sh\nexit 101\n" >$policy
	chmod 755 $policy
fi
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq -y --no-install-recommends "$@" >/dev/null
for package; do
	case $package in
	postgresql | pgbouncer | haproxy | nginx-light | prometheus) systemctl disable "${package%-light}" 2>/dev/null || true ;;
	esac
done'

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif ! command -v sudo >/dev/null; then
		return 1
	elif [ -t 0 ]; then
		sudo "$@"
	else
		sudo -n "$@"
	fi
}

if command -v apt-get >/dev/null; then
	echo "Installing what the tests need:$missing"
	# shellcheck disable=SC2086 # one word a package
	as_root sh -c "$install" sh $missing && finish
fi
echo "Some tests will be skipped. To run them all:"
echo "  sudo apt-get install --no-install-recommends$missing"
