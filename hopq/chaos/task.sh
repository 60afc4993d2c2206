# A task of the drill. It writes down when it runs, in a ledger that hopq knows nothing of.
# Usage: sh task.sh TASK ATTEMPT NODE MANNER [TICKS [FAILING_INDEX]]
# The first three are arguments so that the process table shows whose process this is.
task=$1 attempt=$2 node=$3 manner=$4 ticks=${5:-0} failing=${6:-none}

note() {
    # The clock is read first: a freeze in between can make a line too early, but never too late.
    read -r now _ </proc/uptime
    echo "$now $task $attempt $node $*" >>ledger
}

if [ "$manner" = stray ]; then
    trap '' TERM HUP
    while :; do note tick; sleep 1; done
fi

note start "${HOPQ_KEEPER##*/}"
case $manner in
    escaping)
        (setsid /bin/sh "$0" "$task" "$attempt" "$node" stray &)
        (env -i PATH="$PATH" /bin/sh "$0" "$task" "$attempt" "$node" stray &) ;;
    stubborn) trap '' TERM ;;
esac
while [ "$ticks" -gt 0 ]; do
    sleep 0.5
    note tick
    echo "$ticks to go"
    ticks=$((ticks - 1))
done

# Each attempt fails with a code of its own, which shows whose result was counted.
code=0
case $failing in
    "$HOPQ_INDEX") code=$((10 + attempt % 100)) ;;
    first) [ "$attempt" -gt 1 ] || code=11 ;;
esac
note end $code
exit $code
