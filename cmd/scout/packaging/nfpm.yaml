# `make dist` sets the variables. STAGE is this program's part of `make install`.
name: scout
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${ARCH}
section: admin
maintainer: The Scout project
description: |
  Machine identity that renews itself
  Scout enrolls this host with a Hub and keeps its mTLS certificate current.
  The key can live in a file, a TPM or a PKCS#11 token.
umask: 0o022

contents:
  - {src: "${STAGE}/usr", dst: /usr, type: tree, expand: true}
  - {src: cmd/scout/packaging/config.toml, dst: /etc/scout/config.toml, type: config|noreplace}

scripts:
  postinstall: cmd/scout/packaging/postinstall.sh
  preremove: cmd/scout/packaging/preremove.sh

overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})", systemd | systemd-sysusers, systemd | systemd-tmpfiles]
    # It gives the TPM to the group tss.
    recommends: [tpm-udev]
  rpm:
    depends: ["glibc >= ${GLIBC}", /usr/bin/systemd-sysusers, /usr/bin/systemd-tmpfiles]
