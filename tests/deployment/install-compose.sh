#!/bin/sh
# Fetches Compose, which checks docker/compose.yaml without an engine, unless it is here already.
set -eu
prefix=$(cd "$(dirname "$0")/../.." && pwd)/.venv/compose

if [ -x "$prefix/bin/docker-compose" ] || docker compose version >/dev/null 2>&1; then
    exit 0
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --no-rc --root-prefix "$prefix-cache" --prefix "$prefix" \
        --override-channels --channel conda-forge docker-compose
    rm -rf "$prefix-cache"
else
    echo "Install Docker Compose or micromamba for the tests of docker/" >&2
fi
