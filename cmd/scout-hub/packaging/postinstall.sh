#!/bin/sh
# Making a deployment and starting are left to the operator. An upgrade restarts a running service.
set -e
systemd-sysusers scout-hub.conf
systemd-tmpfiles --create scout-hub.conf
if systemctl daemon-reload 2>/dev/null; then
	systemctl try-restart --no-block scout-hub.service
fi
