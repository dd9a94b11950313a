#!/bin/sh
# Enrolling and starting are left to the operator. An upgrade restarts a running service.
set -e
systemd-sysusers scout.conf
systemd-tmpfiles --create scout.conf
if systemctl daemon-reload 2>/dev/null; then
	systemctl try-restart --no-block scout.service 'scout-files@*.service'
fi
