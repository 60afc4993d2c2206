"""`user` and `node add|remove` on the private RabbitMQ, which serves TLS as well."""

import ipaddress
import shutil
import stat
import subprocess
from dataclasses import replace

import psutil
import pytest

import hopq
from broker.connect import open_link
from broker.transport import AccessDenied
from hopq.config import credentials
from hopq.private_rabbit.server import free_ports
from tests.support import processes
from tests.support.cluster import ANYONE_RUNS, Cluster
from tests.support.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    others = processes.alive_beneath()
    own = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        settings = own.write("settings.toml", ANYONE_RUNS)
        listen = f"localhost:{free_ports(0)[0]}"
        own.hopq("up", "--listen", listen, "--nodes", 0, "--config", settings, timeout=180)
        own.hopq("user", "add", "carol", "--admin", "--out", "carol.toml")
        yield own
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=others)


@pytest.fixture
def site(module_cluster):
    return module_cluster


def as_(name):
    return {"HOPQ_CREDENTIALS": f"{name}.toml"}


def on_loopback(site, name):
    """The account of a file, at the port that has no TLS."""
    issued = credentials.read(site.work / f"{name}.toml")
    own = credentials.read(site.home / "credentials.toml")
    return replace(own, user=issued.user, password=issued.password)


def test_an_administrator_elsewhere_adds_a_user_and_removing_cuts_them_off(site, plain):
    added = site.json("user", "add", "john.doe", "--out", "john.doe.toml", env=as_("carol"))
    assert (added["name"], added["admin"]) == ("john.doe", False)
    assert stat.S_IMODE((site.work / "john.doe.toml").stat().st_mode) == 0o600
    admins = {each["name"]: each["admin"] for each in site.json("user", "list")}
    assert admins == {site.client.user: True, "carol": True, "john.doe": False}
    with hopq.Client(site.work / "john.doe.toml", timeout=PATIENCE) as john:
        assert john.submit(["true"], hold=True).info().owner == "john.doe"
        refusal = site.hopq("user", "remove", "carol", env=as_("john.doe"), status=1)
        assert "only an administrator" in refusal.stderr
        connected = plain(on_loopback(site, "john.doe"))
        site.hopq("user", "remove", "john.doe", env=as_("carol"))
        connected.until_cut_off()
        with pytest.raises(hopq.Forbidden, match="refused the account"):
            john.jobs()
    assert "john.doe" not in site.hopq("user", "list").stdout


def test_an_administrator_elsewhere_reloads_and_a_misspelt_user_changes_nothing(site):
    site.write("settings.toml", ANYONE_RUNS + "[scheduling]\nusers.carlo = { weight = 2 }\n")
    named = "line 5: scheduling.users.carlo: there is no user 'carlo'; did you mean carol?"
    assert named in site.hopq("reload", env=as_("carol"), status=2).stderr
    assert (site.home / "settings.toml").read_text() == ANYONE_RUNS
    assert named in site.hopq("up").stderr
    site.write("settings.toml", ANYONE_RUNS + "[scheduling]\nusers.carol = { weight = 2 }\n")
    assert "carol.weight: not set -> 2" in site.hopq("reload", env=as_("carol")).stdout


def test_a_worker_joins_with_its_file_alone_and_is_removed_with_its_account(site, tmp_path):
    site.hopq("node", "add", "far", "--out", "far.toml")
    elsewhere = {"HOPQ_HOME": str(tmp_path)}
    for flags, words in [
        (["far.toml", "--name", "near"], "for the node far alone"),
        (["carol.toml"], "a user's file"),
    ]:
        assert words in site.hopq("worker", "--credentials", *flags, env=elsewhere, status=2).stderr
    flags = ["--credentials", "far.toml", "--config", "settings.toml"]
    worker = site.spawn("worker", *flags, env=elsewhere, stderr=subprocess.PIPE, text=True)
    assert site.hopq("run", "--", "echo", "hello", env=as_("carol")).stdout == "hello\n"
    job = site.submit("echo $$ > pid; exec sleep 600")
    (task,) = site.processes_in("pid")
    family = psutil.Process(worker.pid).children(recursive=True)
    visible = [processes.describe(each) for each in processes.alive_beneath()]
    site.hopq("node", "remove", "far")
    log = worker.communicate(timeout=PATIENCE)[1]
    assert "was removed from the cluster" in log
    until(lambda: not any(map(processes.is_running, [task, *family])))
    site.client.cancel(job, force=True)
    endpoint = credentials.read(site.work / "far.toml")
    with pytest.raises(AccessDenied, match="name, password"):
        open_link(endpoint, PATIENCE)
    kept = [site.home / "accounts.json", *site.home.glob("logs/*")]
    assert endpoint.password not in "".join([log, *visible, *(path.read_text() for path in kept)])


def test_a_range_of_nodes_gets_an_account_and_a_file_each(site):
    assert "{node}" in site.hopq("node", "add", "r[1-2]", "--out", "r.toml", status=2).stderr
    site.hopq("node", "add", "r1", "--out", "{node}.toml")
    added = site.json("node", "add", "r[1-3]", "--out", "{node}.toml", status=1)
    assert [each["name"] for each in added] == ["r2", "r3"]
    assert [credentials.read(site.work / f"r{n}.toml").node for n in "123"] == ["r1", "r2", "r3"]
    assert all(each["changed"] for each in site.json("node", "remove", "r[1-3]"))


def test_only_the_homes_own_account_may_declare_an_exchange(site, plain):
    """kombu and other libraries declare an exchange that they use, unless they are told not to."""
    how = {"durable": True, "auto_delete": False}
    plain(site.home / "credentials.toml").channel.exchange_declare("hopq.events", "topic", **how)
    with plain(on_loopback(site, "carol")).refused() as channel:
        channel.exchange_declare("hopq.events", "topic", **how)


def test_bad_input_makes_no_account_and_overwrites_nothing(site):
    site.write("notes.txt", "my notes")
    before = site.json("user", "list"), (site.work / "carol.toml").read_text()
    for words, status, reason in [
        (["user", "add", "a b", "--out", "new.toml"], 2, "not a user name"),
        (["user", "add", "hopq-node-n1", "--out", "new.toml"], 2, "kept for hopq's daemons"),
        (["node", "add", "n.1", "--out", "new.toml"], 2, "not a node name"),
        (["user", "add", "dave", "--out", "absent/new.toml"], 2, "No such file"),
        (["user", "add", "dave", "--out", "notes.txt"], 2, "holds something else"),
        (["user", "add", "dave", "--out", "carol.toml"], 2, "holds something else"),
        (["user", "add", "carol", "--out", "carol.toml"], 1, "--replace"),
        (["user", "remove", "nobody"], 1, "there is no user nobody"),
        (["node", "remove", "nowhere"], 1, "there is no node nowhere"),
        (["user", "remove", site.client.user], 1, "set the cluster up"),
        (["init", "--broker", "amqp://a:s3cret@127.0.0.1:1"], 1, "a broker of its own"),
        (["up", "--listen", "0.0.0.0"], 2, "--listen"),
        (["up", "--listen", "none"], 1, "another --listen"),
    ]:
        error = site.hopq(*words, status=status).stderr
        assert reason in error and "s3cret" not in error
    assert (site.json("user", "list"), (site.work / "carol.toml").read_text()) == before
    assert (site.work / "notes.txt").read_text() == "my notes"
    assert not (site.work / "new.toml").exists()


def test_accounts_come_back_after_a_wipe_and_those_changed_meanwhile_count(site):
    listening = site.process("broker").net_connections("tcp")
    assert all(ipaddress.ip_address(each.laddr.ip).is_loopback for each in listening)
    site.hopq("down")
    shutil.rmtree(site.home / "broker")
    for words in (["add", "dave", "--out", "dave.toml"], ["add", "erin", "--out", "erin.toml"]):
        site.hopq("user", *words)
    site.hopq("user", "remove", "erin")
    shutil.copy(site.work / "dave.toml", site.work / "lost.toml")
    site.hopq("user", "add", "dave", "--out", "dave.toml", "--replace")
    site.hopq("up", timeout=180)
    for name, status in {"carol": 0, "dave": 0, "erin": 1, "lost": 1}.items():
        site.hopq("jobs", env=as_(name), status=status)
