#!/bin/sh
# Installs RabbitMQ 4 from conda-forge into .rabbitmq4/, unless it is there, and prints the path of
# its start script, for HOPQ_RABBITMQ_SERVER.
set -eu

here=$(cd "$(dirname "$0")/.." && pwd)/.rabbitmq4
if [ ! -e "$here/done" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is missing; put it on the PATH, so that it can fetch RabbitMQ 4" >&2
        exit 1
    fi
    rm -rf "$here"
    micromamba create --quiet --yes --no-rc --root-prefix "$here/mamba" --prefix "$here/server" \
        --override-channels --channel conda-forge 'rabbitmq-server>=4,<5' >&2
    rm -rf "$here/mamba"
    echo '*' >"$here/.gitignore"
    touch "$here/done"
fi
echo "$here/server/lib/rabbitmq/sbin/rabbitmq-server"
