#!/bin/sh
# Starts three nodes in a temporary folder, runs an array on them, cancels a job, and cleans up.
set -eu
cd "$(dirname "$0")"

unset HOPQ_CREDENTIALS
HOPQ_HOME=$(mktemp -d)
export HOPQ_HOME
trap 'hopq down; rm -rf "$HOPQ_HOME"' EXIT
trap 'exit 130' INT TERM

show() {
    printf '\n$ %s\n' "$*" >&2
    "$@"
}

show hopq up --nodes 3 --cpus 2
show hopq status

primes=$(show hopq submit --name primes --array 0-19 -- python3 primes.py)
show hopq wait "$primes"
show hopq tasks "${primes}_[0-5]"
echo
hopq logs "$primes" 2>/dev/null | python3 primes.py sum

stuck=$(show hopq submit --name stuck --shell 'setsid sleep 600 & sleep 600')
show hopq cancel "$stuck" --message "it was going nowhere" --wait
show hopq history "$stuck"
echo
