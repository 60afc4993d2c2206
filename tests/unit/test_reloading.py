"""What a reload finds changed, which file it reads, and which files it refuses."""

import asyncio
import os
import re
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from broker.endpoint import Endpoint
from broker.protocol.accounts import Account
from broker.protocol.requests import Refuse
from hopq.config import changes, settings, settings_copy
from hopq.config.home import Home
from hopq.config.in_force import Source
from hopq.config.settings import LocalTrust, Settings, SettingsFile
from hopq.config.system import system_user
from hopq.daemons import reloading
from hopq.daemons.user_checks import ClusterUsers
from hopq.errors import InvalidInput
from tests.support.privileges import require


def file_of(text):
    return SettingsFile(Path("s.toml"), text.encode(), Settings.model_validate(tomllib.loads(text)))


def differences(old, new, daemon="scheduler"):
    before, after = (changes.values_of(file_of(text).settings, daemon) for text in (old, new))
    return [
        list(map(changes.describe, each)) for each in changes.compare(before, after, daemon, "")
    ]


def test_every_key_is_applied_or_needs_a_restart():
    classed = {key for keys in changes.READ_BY.values() for key in keys}
    real = set()
    for name, section in Settings():
        real |= {f"{name}.*"} & classed or {f"{name}.{key}" for key, _ in section} or {name}
    assert classed == real


def test_the_manual_lists_what_needs_a_restart():
    page = (Path(__file__).parents[2] / "docs/reload.md").read_text()
    listed = set()
    for keys, section in re.findall(r"\| ([^|]*) `\[(\w+)\]` \|", page):
        names = re.findall(r"`(\w+)`", keys) or dict(getattr(Settings(), section))
        listed |= {f"{section}.{name}" for name in names}
    assert listed == {
        key
        for keys in changes.READ_BY.values()
        for key, effect in keys.items()
        if effect is changes.TakesEffect.AT_RESTART
    }


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("stop.grace = 60", '# a comment\n[stop]\ngrace = "1m"', []),
        ("", 'stop.grace = "15s"\nspool.keep = 5', []),
        ('stop.grace = "1h1m"', 'stop.grace = "1h1m1s"', ["stop.grace: 1h1m -> 3661s"]),
        ("", 'scheduling.max_stored = "2049M"', ["scheduling.max_stored: 2G -> 2049M"]),
        ("", 'scheduling.max_jobs = "unlimited"', ["scheduling.max_jobs: 200000 -> unlimited"]),
        ('defaults.memory = "1G"', "", ["defaults.memory: 1G -> not set"]),
        ("", "[partitions.a]", ["partitions: added a"]),
        ("[partitions.a]", "partitions.a.labels = {}", ["partitions.a.labels: not set -> {}"]),
        ("[projects.a]", "projects.a.users = []", ["projects.a.users: not set -> []"]),
        (
            "[projects.a]\n[projects.b]",
            "[projects.b]\n[projects.a]",
            ["projects: [a, b] -> [b, a]"],
        ),
        (
            'access.admins = ["a", "b"]',
            'access.admins = ["c", "a"]',
            ["access.admins: added c; removed b"],
        ),
    ],
)
def test_a_change_is_described_in_the_words_of_the_file(old, new, lines):
    assert differences(old, new) == [lines, []]


def test_a_setting_that_needs_a_restart_keeps_its_value():
    text = 'liveness = { lease = "1m", max_losses = 9 }\npartitions.a.default = true'
    old, new = Settings(), file_of(text).settings
    assert old.default_partition is None
    kept = changes.after_reload(old, new, "scheduler")
    assert (kept.liveness.lease, kept.liveness.max_losses, kept.default_partition) == (30, 9, "a")


def test_a_trusting_worker_sees_a_key_that_is_set_to_its_default():
    trust = LocalTrust("alice", anyone=True)
    texts = "", "node.allow_root = false"
    old, new = (changes.values_of(trust.added_to(file_of(t).settings), "worker") for t in texts)
    assert [each.key for each in changes.compare(old, new, "worker", "")[0]] == ["node.allow_root"]


# Which file is read.


@pytest.fixture
def copied(tmp_path):
    """A home, and the file that its settings were copied from."""
    home, original = Home(tmp_path / "home"), tmp_path / os.fsdecode(b"site-\xff.toml")
    home.create()
    original.write_text("# as copied")
    settings_copy.store(home, original.read_bytes(), original)
    return home, original


def test_whichever_of_the_copy_and_its_original_was_edited_is_read(copied):
    home, original = copied
    assert settings_copy.newest(home) == home.settings
    original.write_text("# one")
    assert settings_copy.newest(home) == original
    home.settings.write_text("# two")
    with pytest.raises(InvalidInput, match="have been edited"):
        settings_copy.newest(home)
    original.write_text("# as copied")
    assert settings_copy.newest(home) == home.settings
    original.unlink()
    assert settings_copy.newest(home) == home.settings


def test_an_original_that_has_become_another_users_is_refused(copied):
    require(os.geteuid() == 0, "root")
    home, original = copied
    original.write_text("# one")
    os.chown(original, 12_345, -1)
    with pytest.raises(InvalidInput, match="another owner"):
        settings_copy.newest(home)
    home.settings.write_text("# one")
    assert settings_copy.newest(home) == home.settings


def test_a_file_that_has_gone_does_not_mean_the_defaults(tmp_path):
    home = Home(tmp_path)
    assert Source.of(home, None).read(home).settings == Settings()
    home.settings.write_text("")
    source = Source.of(home, None)
    home.settings.unlink()
    with pytest.raises(InvalidInput, match="cannot read"):
        source.read(home)
    os.mkfifo(home.settings)
    with pytest.raises(InvalidInput, match="not a regular file"):
        source.read(home)


def test_a_read_that_hangs_is_refused_and_its_late_result_is_dropped(tmp_path, monkeypatch):
    home, mount_answers, has_read = Home(tmp_path), threading.Event(), threading.Event()
    home.settings.write_text("stop.grace = 1")
    reloader = reloading.SchedulerReloader(home, Source.of(home, None), Settings(), EMBEDDED, None)
    reloader.daemon = SimpleNamespace(warnings_about=lambda _: [])

    def read_slowly(path, read=settings.read):
        mount_answers.wait()
        has_read.set()
        return read(path)

    async def scenario():
        with pytest.raises(Refuse, match="check the mounts"):
            await reloader.answer(system_user(), False)
        mount_answers.set()
        await asyncio.to_thread(has_read.wait)
        monkeypatch.undo()
        return await reloader.answer(system_user(), True)

    monkeypatch.setattr(settings, "read", read_slowly)
    monkeypatch.setattr(reloading, "_FILE_TIMEOUT", 0.05)
    assert [(each.old, each.new) for each in asyncio.run(scenario()).changed] == [("15s", "1s")]


# Users.

EMBEDDED = Endpoint("embedded", "socket")
SHARED = Endpoint.parse("amqp://hopq:secret@localhost/hopq")


def account(name, role="user", **facts):
    return Account(login=name, role=role, name=name, password_hash="", **facts)


ACCOUNTS = ClusterUsers(
    SHARED,
    [
        account("founder", own=True),
        account("alice"),
        account("bob", revoked=True),
        account("n1", "node"),
    ],
)


def check(users, old, new, by=None):
    return users.check_reload(file_of(old).settings, file_of(new), by)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[access]\nadmins = ["founder", "Alice"]',
            "line 2: access.admins: there is no user 'Alice'",
        ),
        ("[scheduling]\n\nusers.alcie = {}", "line 3: scheduling.users.alcie: there is no user"),
        ('[partitions.a]\nusers = ["alcie"]', "no user 'alcie'; did you mean alice?"),
        ('[projects.a]\nusers = ["bob"]', "line 2: projects.a.users: there is no user 'bob'"),
        ('[projects.a]\nusers = ["n1"]', "there is no user 'n1'"),
        ("access.admins = []", "none of the cluster's users is an administrator"),
    ],
)
def test_a_user_without_an_account_is_refused(text, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        check(ACCOUNTS, "", text)


def test_a_removed_user_who_is_in_force_earns_a_warning_but_is_no_administrator():
    old = 'access.admins = ["alice", "bob"]'
    (warning,) = check(ACCOUNTS, old, f"{old}\nstop.grace = 1", "alice")
    assert "there is no user 'bob'" in warning
    with pytest.raises(InvalidInput, match="none of the cluster's users is an administrator"):
        check(ACCOUNTS, old, 'access.admins = ["bob"]')


def test_an_administrator_who_steps_down_is_told():
    (warning,) = check(ACCOUNTS, "", 'access.admins = ["alice"]', "founder")
    assert "founder is no longer an administrator" in warning


def test_without_accounts_a_strange_name_is_only_doubted():
    text = 'projects.a.users = ["daemon", "xqzv"]'
    for endpoint in (SHARED, EMBEDDED):
        (warning,) = check(ClusterUsers(endpoint, None), "", text)
        assert "'xqzv' has no system account" in warning
        assert not check(ClusterUsers(endpoint, None), text, text)


def test_the_embedded_broker_has_one_user():
    users, me = ClusterUsers(EMBEDDED, None), system_user()
    with pytest.raises(InvalidInput, match=f"did you mean {me}"):
        check(users, "", f'projects.a.users = ["{me}x"]')
    with pytest.raises(InvalidInput, match="administrator"):
        check(users, "", 'access.admins = ["xqzv"]')
