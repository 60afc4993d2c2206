#!/bin/sh
# Installs RabbitMQ if it is missing and this user can, and otherwise says how to get it.
# The tests start private nodes from the package, so its system service is not started.
set -eu

"$1" -c 'import sys; from hopq.local.rabbitmq import find_server; sys.exit(not find_server())' && exit

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if $as_root true 2>/dev/null; then
    if command -v apt-get >/dev/null; then
        policy=/usr/sbin/policy-rc.d
        if [ ! -e $policy ]; then
            printf '#!/bin/sh\nexit 101\n' | $as_root tee $policy >/dev/null
            trap '$as_root rm -f $policy' EXIT
            $as_root chmod +x $policy
        fi
        $as_root apt-get update -qq
        $as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends rabbitmq-server >/dev/null
        exit
    elif command -v dnf >/dev/null; then
        $as_root dnf install -y -q rabbitmq-server
        exit
    fi
fi
echo "The tests need RabbitMQ: install the package rabbitmq-server, from apt, dnf or conda-forge." >&2
exit 1
