#!/bin/sh
# Makes the kernel and the disk that test/boot runs, from Debian's packages, in the user's cache.
# It installs nothing, runs no package's scripts and needs no root, so this machine boots as before.
set -eu
umask 022
PATH=$PATH:/usr/sbin:/sbin
guest=$HOME/.cache/scout-tools/guest
if cmp -s "$0" "$guest/fetched-by"; then exit; fi

# The cloud kernel needs no initramfs: NVMe, ext4 and the TPM's driver are built in.
packages='linux-image-cloud-amd64 systemd udev dbus libnss-systemd tpm-udev usr-is-merged
	base-files base-passwd dpkg libc-bin dash coreutils diffutils findutils grep gzip mawk sed util-linux'

echo "Downloading the system that test/boot runs"
mkdir -p "${guest%/*}"
work=$(mktemp -d "$guest.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
root=$work/root
mkdir -p "$work/guest" "$work/lists/partial" "$work/archives/partial" "$root/var/lib/dpkg/info"

# With state of its own, in which nothing is installed, apt fetches every dependency.
apt() {
	apt-get -qq -o Dir::State::lists="$work/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work" \
		-o Dir::Cache::archives="$work/archives" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true "$@"
}
apt update
# shellcheck disable=SC2086 # one word a package
apt install --download-only -y --no-install-recommends $packages

for dir in bin sbin lib lib64; do
	mkdir -p "$root/usr/$dir"
	ln -s "usr/$dir" "$root/$dir"
done
for deb in "$work"/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$deb" >"$work/files.tar"
	tar -xpf "$work/files.tar" -C "$root" --no-same-owner --keep-directory-symlink --exclude ./lib/modules --exclude ./usr/lib/modules \
		--exclude ./usr/share/doc --exclude ./usr/share/locale --exclude ./usr/share/man
	# The guest's dpkg checks the dependencies of Scout's packages against this.
	printf 'Status: install ok installed\n%s\n\n' "$(dpkg-deb --field "$deb")" >>"$root/var/lib/dpkg/status"
	: >"$root/var/lib/dpkg/info/$(dpkg-deb --field "$deb" Package).list"
done
mv "$root"/boot/vmlinuz-* "$work/guest/vmlinuz"

# What the packages' scripts would have done.
cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
printf 'passwd: files systemd\ngroup: files systemd\nhosts: files\n' >"$root/etc/nsswitch.conf"
printf 'u messagebus\nu tss\n' >"$root/usr/lib/sysusers.d/guest.conf"
ln -s mawk "$root/usr/bin/awk"
ln -s ../lib/systemd/systemd "$root/sbin/init"
: >"$root/etc/machine-id"
echo guest >"$root/etc/hostname"

# They have nothing to do here, and would slow each reload.
rm -r "$root"/usr/lib/systemd/*-generators

# Nobody logs in, and the test has a shell on the second serial port.
units=$root/etc/systemd/system
mkdir -p "$units/multi-user.target.wants"
ln -s /dev/null "$units/getty.target"
ln -s ../test-shell.service "$units/multi-user.target.wants/"
cat >"$units/test-shell.service" <<'UNIT'
[Service]
ExecStart=sh -c 'stty raw -echo; echo the shell is ready; cat | sh'
WorkingDirectory=/root
TTYPath=/dev/ttyS1
StandardInput=tty
UNIT

# Under fakeroot, every file is root's.
fakeroot mke2fs -q -t ext4 -d "$root" "$work/guest/disk" 1G >/dev/null
cp "$0" "$work/guest/fetched-by"
rm -rf "$guest"
mv "$work/guest" "$guest"
