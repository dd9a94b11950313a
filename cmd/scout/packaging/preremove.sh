#!/bin/sh
# The identity and the user stay, even after a purge. dpkg says "remove" and rpm says 0.
case $1 in
remove | 0)
	systemctl disable --now scout.service 2>/dev/null || true
	systemctl stop 'scout-files@*.service' 2>/dev/null || true
	systemctl disable scout-files@.service 2>/dev/null || true
	;;
esac
