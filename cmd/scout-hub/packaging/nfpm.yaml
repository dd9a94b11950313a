# `make dist` sets the variables. STAGE is this program's part of `make install`.
name: scout-hub
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${ARCH}
section: admin
maintainer: The Scout project
description: |
  CA, enrollment service and broker for a fleet of Scouts
  The Hub issues, rotates and revokes the certificates of the hosts that run Scout.
umask: 0o022

contents:
  - {src: "${STAGE}/usr", dst: /usr, type: tree, expand: true}
  - {src: cmd/scout-hub/packaging/config.toml, dst: /etc/scout-hub/config.toml, type: config|noreplace}

scripts:
  postinstall: cmd/scout-hub/packaging/postinstall.sh
  preremove: cmd/scout-hub/packaging/preremove.sh

overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})", systemd | systemd-sysusers, systemd | systemd-tmpfiles]
    # The first gives the TPM to the group tss. The second verifies OIDC issuers.
    recommends: [tpm-udev, ca-certificates]
  rpm:
    depends: ["glibc >= ${GLIBC}", /usr/bin/systemd-sysusers, /usr/bin/systemd-tmpfiles]
