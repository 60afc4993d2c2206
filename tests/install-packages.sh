#!/bin/sh
# Installs the system packages that the tests need, if this user can, and otherwise names them.
# The tests start private RabbitMQ nodes from the package, so its system service is not started.
# Usage: install-packages.sh PYTHON
set -eu

rabbitmq=rabbitmq-server missing=
"$1" -c 'from hopq.private_rabbit.server import find_server; exit(not find_server())' && rabbitmq=
[ -n "$(find /usr/lib /usr/lib64 -maxdepth 3 -name libfaketimeMT.so.1 2>/dev/null)" ] || missing=libfaketime
[ -e /etc/profile.d/modules.sh ] || missing="$missing environment-modules"
# Each is a program, and the package that has it.
for need in chromium:chromium promtool:prometheus gcc:gcc ip:iproute2 openssl:openssl \
    systemd-analyze:systemd npm:npm firefox-esr:firefox-esr mpirun:openmpi-bin vim:vim; do
    command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
[ -n "$rabbitmq$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if $as_root true 2>/dev/null && command -v apt-get >/dev/null; then
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
        printf '#!/bin/sh\nexit 101\n' | $as_root tee $policy >/dev/null
        trap '$as_root rm -f $policy' EXIT
        $as_root chmod +x $policy
    fi
    # The console's first choice of font, so that its pages are laid out alike on every machine.
    case $missing in *chromium*) missing="$missing fonts-inter" ;; esac
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $rabbitmq $missing >/dev/null
elif $as_root true 2>/dev/null && command -v dnf >/dev/null; then
    $as_root dnf install -y -q $rabbitmq $missing
else
    echo "Install these packages for the tests: $rabbitmq $missing" >&2
    [ -z "$rabbitmq" ]
fi
