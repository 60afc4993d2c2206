import os

import pytest

from node_worker import accounts
from node_worker.public_folder import PublicFolder
from node_worker.settings import NodeSettings
from tests.support.privileges import require_root


def test_a_worker_that_is_not_root_runs_other_users_tasks_only_if_told_to(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(accounts, "_own_name", lambda: "carol")
    assert accounts.wanted("carol", NodeSettings()) is None
    for told in ({"run_as_self": True}, {"own_users": ["alice"]}):
        assert accounts.wanted("alice", NodeSettings(**told)) is None
    for other in ("alice", "Carol"):
        with pytest.raises(accounts.NotAllowed, match=r"runs as 'carol'.*run_as_self"):
            accounts.wanted(other, NodeSettings(own_users=["bob"]))


def test_a_public_folder_whose_name_another_user_has_taken_is_not_used(tmp_path):
    require_root()
    public = PublicFolder(str(tmp_path))
    first = public.make()
    try:
        assert public.make() == first
        os.chown(first, 65534, 65534)
        assert (second := public.make()) != first
        public.remove()
        assert (first.exists(), second.exists()) == (True, False)
    finally:
        first.rmdir()
