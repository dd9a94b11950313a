#!/bin/sh
# The deployment and the user stay, even after a purge. dpkg says "remove" and rpm says 0.
case $1 in
remove | 0) systemctl disable --now scout-hub.service 2>/dev/null || true ;;
esac
