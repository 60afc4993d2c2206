"""What the tables show of GPUs and counted resources."""

from broker.protocol.views import NodeInfo
from hopq.client.results import Shares
from hopq.terminal import tables

LICENCES = [{"name": "licence", "total": 5, "allocated": 2}]


def node(name, **more):
    used = {"cpus_allocated": 0, "memory_allocated": 0, "running": 0, "placed": 0}
    return NodeInfo(
        name=name, state="up", drained=False, cpus=2, memory=2**30, labels={}, **used, **more
    )


def rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_gpus_and_resources_have_columns_only_where_a_node_has_some(capsys):
    tables.node_table([node("plain")])
    assert rows(capsys)[0] == ["NAME", "STATE", "CPUS", "MEMORY", "RUNNING", "NOTE"]
    rich = node("rich", gpus=4, gpus_allocated=1, resources=LICENCES)
    tables.node_table([node("plain"), rich])
    assert [row[4:6] for row in rows(capsys)] == [
        ["GPUS", "RESOURCES"],
        ["-", "-"],
        ["1/4", "licence=2/5"],
    ]
    tables.node_details(rich)
    assert "licence: 2 of 5 allocated" in capsys.readouterr().out


def test_shares_lists_first_the_user_who_goes_first(capsys):
    idle = {"running": 0, "cpus": 0, "gpus": 0, "waiting": 0}
    users = [
        {"user": "light", "weight": 1, "usage": 3600, **idle},
        {"user": "entitled", "weight": 10, "usage": 10800, **idle},
    ]
    tables.share_tables(Shares(users=users, resources=LICENCES))
    printed = rows(capsys)
    assert [row[:4] for row in printed[1:3]] == [
        ["entitled", "10", "3h", "75%"],
        ["light", "1", "1h", "25%"],
    ]
    assert printed[-1] == ["licence", "2", "5"]
