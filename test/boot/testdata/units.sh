# Installs the test's own users and units. The packages' scripts then have systemd read them.
systemd-sysusers --inline 'u alice 1000' 'u bob 1001'
mkdir -p /etc/systemd/system/user@.service.d /etc/systemd/user
cp shop.service /etc/systemd/system/shop.service
cp shop.service /etc/systemd/system/other.service
sed /DynamicUser/d shop.service >/etc/systemd/user/shop.service
systemctl enable --no-reload shop

# The guest has no PAM configuration, which would set the variable.
printf '[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%%i\n' >/etc/systemd/system/user@.service.d/no-pam.conf
