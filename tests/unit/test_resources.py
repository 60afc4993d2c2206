import os

import psutil
import pytest

from node_worker import resources


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return resources.detect_cpus(root), resources.detect_memory(root)


def test_without_limits_a_worker_offers_what_it_may_run_on(tmp_path):
    assert machine(tmp_path, {}) == (len(os.sched_getaffinity(0)), psutil.virtual_memory().total)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/cpu.max": "150000 100000",
            "sys/fs/cgroup/pod/box/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": "268435456",
        },
        {
            "proc/self/cgroup": "4:memory:/box\n2:cpu,cpuacct:/box\n",
            "sys/fs/cgroup/cpu/box/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu/box/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/box/memory.limit_in_bytes": "268435456",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_are_respected(tmp_path, files):
    assert machine(tmp_path, files) == (1, 2**28)
