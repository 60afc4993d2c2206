"""`init` on a site's RabbitMQ, which has the management API and wants client certificates."""

import json
import os
import select
import shutil
from dataclasses import replace

import amqp
import pytest

import hopq
from broker.connect import open_link, open_stream_link
from broker.endpoint import Tls
from broker.transport import AccessDenied, NoStreams
from hopq.accounts import accounts_file
from hopq.accounts.client import Accounts
from hopq.config import credentials
from hopq.config.home import Home
from tests.support import processes
from tests.support.cluster import ANYONE_RUNS, Cluster
from tests.support.plain import without_streams
from tests.support.site_rabbit import SiteRabbit
from tests.support.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    others = processes.alive_beneath()
    broker = SiteRabbit(tmp_path_factory.mktemp("site"))
    try:
        broker.boot()
        yield broker
    finally:
        broker.stop()
        processes.fail_if_any_is_left(spared=others)


@pytest.fixture
def mq(module_cluster):
    return module_cluster


@pytest.fixture
def site(tmp_path, mq):
    own = Cluster(tmp_path)
    own.write("settings.toml", ANYONE_RUNS)
    yield own
    own.close()


def init(site, mq, virtual_host, *flags, **options):
    url = f"amqps://operator@localhost:{mq.tls_port}/{virtual_host}"
    how = ["--management", mq.management_url, "--password-file", "-", "--config", "settings.toml"]
    options = {"input": mq.admin.password + "\r\n", "stdin": None, **options}
    return site.hopq("init", "--broker", url, *how, *mq.tls_flags, *flags, **options)


def test_a_cluster_gets_its_own_virtual_host_and_leaves_the_sites_accounts_alone(site, mq, plain):
    init(site, mq, "first", "--admin", "boss")
    accounts, theirs = Accounts(home=site.home), mq.endpoints["alice"]
    issued = accounts.add_user("alice", site.work / "alice.toml", **mq.client_files)
    assert issued.account == "alice@first"
    site.hopq("up", "--cpus", 1)
    with hopq.Client(site.work / "alice.toml", timeout=PATIENCE) as alice:
        job = alice.submit("echo hello", cwd=site.work)
        assert (job.wait(PATIENCE).owner, b"".join(alice.logs(job.id))) == ("alice", b"hello\n")
    ours = credentials.read(site.work / "alice.toml")
    ours = replace(theirs, user=ours.user, password=ours.password, path="first")
    with pytest.raises(AccessDenied, match="virtual host"):
        open_link(replace(ours, path=theirs.path), PATIENCE)
    connected = plain(ours)
    with connected.refused():
        connected.publish("hopq.commands", "worker.n1", {})
    with connected.refused():
        connected.listen("hopq.replies", "client.boss.t")
    accounts.remove_user("alice")
    connected.until_cut_off()
    plain(theirs)
    assert "leave out --broker" in site.hopq("up", "--broker", "embedded", status=1).stderr
    another = {"HOPQ_HOME": str(site.work / "another")}
    assert "has a cluster already" in init(site, mq, "first", env=another, status=1).stderr
    init(site, mq, "first")
    assert site.wait(site.submit("true")).job.owner == "boss"


def test_init_names_what_is_wrong_and_never_the_password(site, mq):
    nowhere = ["--management", "https://u:p@localhost"]
    for flags, options, status, words in [
        ([], {"input": "s3cret"}, 1, "refused the password"),
        ([], {"input": ""}, 2, "--password-file"),
        (nowhere, {}, 2, "--management"),
        (["--ca", mq.strangers / "ca.pem"], {}, 1, "not to be trusted"),
        (["--ca", "settings.toml"], {}, 2, "not in PEM form"),
        (["--key", mq.strangers / "client.key"], {}, 2, "must match"),
    ]:
        error = init(site, mq, "never", *flags, status=status, **options).stderr
        assert words in error and "s3cret" not in error and mq.admin.password not in error
    url = f"amqp://operator:s3cret@127.0.0.1:{mq.admin.port}"
    away = site.hopq("init", "--broker", url, "--management", mq.unused_url, status=3).stderr
    assert "--definitions FILE" in away and "s3cret" not in away
    assert not list(site.home.glob("*.toml"))


def test_certificates_are_checked_both_ways_by_clients_and_daemons(site, mq):
    good = replace(mq.admin, host="localhost", port=mq.tls_port, tls=mq.tls)
    stranger = credentials.read_tls(
        *(mq.strangers / name for name in ("ca.pem", "client.pem", "client.key"))
    )
    for bad, words in [
        (replace(good, host="127.0.0.1"), "IP address mismatch"),
        (replace(good, tls=replace(mq.tls, ca=stranger.ca)), "not to be trusted"),
        (replace(good, tls=replace(mq.tls, ca="")), "not to be trusted"),
        (replace(good, tls=Tls(mq.tls.ca)), "client certificate"),
        (replace(good, tls=replace(stranger, ca=mq.tls.ca)), "client certificate"),
    ]:
        credentials.write(site.work / "bad.toml", bad)
        with pytest.raises(hopq.Forbidden, match=words), hopq.Client(site.work / "bad.toml") as c:
            c.jobs()
        assert words in site.hopq("worker", "--credentials", "bad.toml", status=1).stderr


def test_a_rejected_certificate_is_named_even_if_the_broker_hangs_up_first(mq, monkeypatch):
    write = amqp.transport.SSLTransport._write

    def after_the_hang_up(transport, data):
        poll = select.poll()
        poll.register(transport.sock, select.POLLRDHUP)
        assert poll.poll(60_000)
        for _ in range(3):  # the first may yet be taken
            write(transport, data)

    monkeypatch.setattr(amqp.transport.SSLTransport, "_write", after_the_hang_up)
    bare = replace(mq.admin, host="localhost", port=mq.tls_port, tls=Tls(mq.tls.ca))
    with pytest.raises(AccessDenied, match="client certificate"):
        open_link(bare, 30)


def test_a_certificate_alone_can_be_the_login(site, mq):
    url = f"amqps://operator@localhost:{mq.tls_port}/hopq"
    site.hopq("up", "--broker", url, *mq.tls_flags, "--cpus", 1)
    assert site.wait(site.submit("true")).job.owner == "operator"


def test_a_definitions_file_serves_a_broker_that_someone_else_runs(site, mq, plain):
    url = f"amqp://127.0.0.1:{mq.admin.port}/theirs"
    said = site.hopq("init", "--broker", url, "--definitions", "defs.json").stderr
    assert "rabbitmqctl import_definitions" in said
    site.hopq("user", "add", "bob", "--out", "bob.toml")
    bob = credentials.read(site.work / "bob.toml")
    assert bob.password not in (site.work / "defs.json").read_text()
    mq.load(without_streams(json.loads((site.work / "defs.json").read_text())))
    (site.work / "defs.json").unlink()
    site.hopq("up", "--nodes", 0)
    until(lambda: "import_definitions" in (site.home / "logs/scheduler.log").read_text())
    with pytest.raises(NoStreams, match="must load hopq's new definitions"):
        open_stream_link(bob, "client.bob.t", PATIENCE)
    mq.load(json.loads((site.work / "defs.json").read_text()))
    open_stream_link(bob, "client.bob.t", PATIENCE).close()
    plain(mq.endpoints["bob"])
    with hopq.Client(site.work / "bob.toml", timeout=PATIENCE) as client:
        assert client.user == "bob"
        assert "delete_user bob@theirs" in site.hopq("user", "remove", "bob").stderr
        with pytest.raises(hopq.Forbidden, match="not one of the cluster's"):
            client.jobs()
    mq.load(json.loads((site.work / "defs.json").read_text()))
    with pytest.raises(AccessDenied, match="name, password"):
        open_link(bob, PATIENCE)


def test_the_scheduler_brings_the_accounts_back_after_a_wipe(site, mq):
    init(site, mq, "wiped")
    Accounts(home=site.home).add_user("dave", site.work / "dave.toml", **mq.client_files)
    site.hopq("up", "--cpus", 1)
    mq.stop()
    shutil.rmtree(mq.data)
    mq.boot()
    dave = {"HOPQ_CREDENTIALS": "dave.toml"}
    until(lambda: site.hopq("jobs", env=dave, status=None).returncode == 0)
    assert site.hopq("run", "--", "echo", "back", env=dave).stdout == "back\n"

    site.kill("scheduler")  # one that starts later does it too
    mq.api.delete_user(credentials.read(site.home / "scheduler.credentials.toml").user)
    site.hopq("up")
    site.hopq("jobs", env=dave)


def test_an_upgrade_grants_streams_through_the_management_api_and_they_work_over_tls(site, mq):
    init(site, mq, "upgraded")
    mq.api.load(without_streams(accounts_file.load(Home(site.home)).definitions()))
    site.hopq("up", "--cpus", 1)
    until(lambda: "that streams need" in (site.home / "logs/scheduler.log").read_text())
    task, data = site.until_task(site.submit("sleep 600"), state="running"), os.urandom(2**22)
    result = site.client.exec(task, f"ls {site.home}/nodes/n1/tickets >&2; cat", stdin=data)
    assert (result.stdout == data, result.stderr.count(b".json")) == (True, 1)
