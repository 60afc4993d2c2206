"""A value that a released client lacks travels beside the nearest value that it has."""

import json

from broker.protocol import codec
from broker.protocol import requests as rq
from broker.protocol.events import Announcement

AT = "2031-01-20T09:30:00Z"
EVENT = {"seq": 1, "at": AT, "kind": "task.queued", "subject": "1_0", "cause": "preempted"}


def test_replies_and_events_carry_a_pair_and_are_read_back_whole():
    event = Announcement(cluster="c", **EVENT)
    batch = rq.EventBatch(id="r", events=[event], after=0, latest=1)
    alone, within = json.loads(codec.encode(event)), json.loads(codec.encode(batch))["events"][0]
    assert alone == within
    assert (alone["cause"], alone["exact_cause"]) == ("canceled", "preempted")
    assert codec.decode(codec.encode(event), Announcement) == event
    assert codec.decode(codec.encode(batch), rq.AnyReply) == batch
    assert json.loads(event.model_dump_json())["cause"] == "preempted"  # as `--json` prints it


def test_a_value_that_is_newer_than_the_reader_too_is_read_as_its_nearest():
    sent = {"v": 1, "type": "event", "cluster": "c", **EVENT, "cause": "signal"}
    later = sent | {"exact_cause": "sunspots", "exact_kind": "x", "exact_novelty": ["y"]}
    assert codec.decode(json.dumps(later).encode(), Announcement) == Announcement(**sent)


def test_what_users_wrote_is_never_taken_for_a_value():
    notes = {"cause": "preempted", "exact_cause": "signal"}
    job = {"id": 1, "name": "preempted", "owner": "u", "state": "queued", "counts": {}}
    page = rq.JobPage(id="r", jobs=[{**job, "submitted": AT, "annotations": notes}])
    assert json.loads(codec.encode(page)) == page.model_dump(mode="json")
    assert codec.decode(codec.encode(page), rq.AnyReply) == page


def test_a_request_keeps_its_value_so_that_an_old_scheduler_cannot_act_on_the_wrong_tasks():
    request = rq.Requeue(id="r", ids=["1"], only={"cause": "preempted"})
    assert json.loads(codec.encode(request))["only"]["cause"] == "preempted"
