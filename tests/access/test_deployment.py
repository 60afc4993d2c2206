"""The deployment page's own commands, on three hosts that share no folder."""

import json
import re
from pathlib import Path

import psutil
import pytest

from tests.support import processes
from tests.support.hosts import ALICES_GROUP, USERS, Network
from tests.support.privileges import require_root
from tests.support.waiting import PATIENCE, until

PAGE = Path(__file__).parents[2] / "docs" / "deployment.md"
HOLDERS = {
    "n1.toml": ("n1", "root"),
    "n2.toml": ("n2", "root"),
    "alice.toml": ("head", "alice"),
    "bob.toml": ("n2", "bob"),
}


@pytest.fixture
def hosts(tmp_path):
    require_root()
    others = processes.alive_beneath()
    with Network(tmp_path, ["head", "n1", "n2"]) as made:
        yield made
    until(lambda: not processes.alive_beneath(spared=others))


def test_two_users_run_as_themselves_over_tls_and_read_only_their_own_logs(hosts):
    steps = re.findall(r"```sh\n# on (\w+), as (\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    head, workers, said = hosts["head"], [], ""
    for host, user, script in steps:
        if script.startswith("hopq worker"):
            workers.append(hosts[host].start(f"exec {script}", user))
        else:
            said = hosts[host].run(script, user).stdout
        for file in head.home("root").glob("*.toml"):
            place, holder = HOLDERS[file.name]
            hosts[place].receive(file, holder)
            file.unlink()
    assert len(workers) == 2
    assert f"uid={USERS['alice']}(alice)" in said and "{1}({0})".format(*ALICES_GROUP) in said

    def hopq(user, words, **options):
        script = f"HOPQ_CREDENTIALS={user}.toml hopq {words}"
        return hosts[HOLDERS[f"{user}.toml"][0]].run(script, user, **options)

    until(lambda: len(json.loads(hopq("bob", "nodes --state up --json").stdout)) == 2)
    jobs, task = {}, "--shell -- 'id -un; hostname; echo mine > made'"
    for user, node in (("alice", "n2"), ("bob", "n1")):
        jobs[user] = int(hopq(user, f"submit --on-node {node} {task}").stdout)
        hopq(user, f"wait {jobs[user]} --timeout {PATIENCE}")
        assert hopq(user, f"logs {jobs[user]}").stdout == f"{user}\n{node}\n"
        assert (hosts[node].home(user) / "made").stat().st_uid == USERS[user]
        assert not (head.home(user) / "made").exists()
        assert [each.name for each in hosts[node].home("root").glob("**/hopq/nodes/*")] == [node]
    for user, other in (("alice", "bob"), ("bob", "alice")):
        refused = hopq(user, f"logs {jobs[other]}", status=1)
        assert f"belong to {other}" in refused.stderr and not refused.stdout

    listening = [line.split()[3] for line in head.run("ss -Hltn").stdout.splitlines()]
    open_to_others = {at for at in listening if not at.startswith(("127.", "[::1]"))}
    assert {at.rpartition(":")[2] for at in open_to_others} == {"5671"}

    for worker in workers:  # rather than by a power cut, so that their cgroups go too
        (process,) = psutil.Process(worker.pid).children()
        family = process.children(recursive=True)
        process.terminate()
        assert worker.wait(PATIENCE) == 0
        until(lambda family=family: not any(map(processes.is_running, family)))
