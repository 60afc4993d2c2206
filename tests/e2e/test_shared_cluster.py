"""The walk-through of a shared cluster, with its three users, goes as its page shows."""

from tests.support import pages

# What differs from run to run: paths, dates, the time until a date, and which of job 2's tasks.
VARYING = r"(?<= )/[^,:]+|\d{4}-\d\d-\d\d [\d:]+|\b(5h5\dm|6h|1h5\dm)\b|\b2_\d\b"

# A reader is slower than the cluster. This waits until the workers that have been started have
# joined, and the tasks that have been given a node have started.
AT_A_READERS_PACE = """
hopq() {
    case $1 in
        worker) exec hopq "$@" ;;
        partitions)
            until [ "$(command hopq nodes 2>&1 | grep -c ' up ')" = 2 ]; do sleep 0.1; done ;;
    esac
    command hopq "$@" || return
    if [ "$1" = submit ]; then
        while command hopq jobs --json | grep -q 'about to'; do sleep 0.1; done
    fi
}
"""


def test_the_walk_through_goes_as_the_page_says(cluster):
    pages.follow(cluster, "shared-cluster.md", VARYING, AT_A_READERS_PACE)
