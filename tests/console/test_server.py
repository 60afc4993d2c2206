"""The console's server, spoken to without a browser."""

import contextlib
import http.client
import json
import stat
from pathlib import Path
from urllib.parse import urlparse

import psutil
import pytest

from tests.console.browser import Served
from tests.support.waiting import PATIENCE, until


def fetch(console, path, body=None, **headers):
    headers = {"authorization": f"Bearer {console.token}"} | headers
    headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
    link = http.client.HTTPConnection("127.0.0.1", console.port, timeout=PATIENCE)
    with contextlib.closing(link):
        link.request("GET" if body is None else "POST", path, body, headers)
        reply = link.getresponse()
        reply.text = reply.read().decode()
    return reply


def answer(console, path, **headers):
    """Past any "not yet"."""
    return until(lambda: (reply := fetch(console, path, **headers)).status != 202 and reply)


def test_only_its_own_page_with_the_token_is_obeyed(console, running):
    job = running.submit("true", hold=True)
    order = json.dumps({"verb": "cancel", "ids": [str(job)]})
    elsewhere = f"rebound.example:{console.port}"
    for headers, status in [
        ({"authorization": None}, 401),
        ({"authorization": "Bearer wr\xf6ng"}, 401),
        ({"authorization": None, "cookie": f"token={console.token}"}, 401),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": f"http://127.0.0.1:{console.port + 1}"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"host": elsewhere, "origin": f"http://{elsewhere}"}, 421),
        ({"host": "localhost.rebound.example"}, 421),
    ]:
        assert fetch(console, "/api/jobs", **headers).status == status, headers
        reply = fetch(console, "/api/orders", order, **headers)
        assert reply.status == status, headers
        assert not reply.getheader("access-control-allow-origin")
    assert fetch(console, "/api/orders?verb=cancel").status == 405
    assert running.client.job(job).state == "held"

    tunnel = {"host": "localhost:9000", "origin": "http://localhost:9000"}
    assert fetch(console, "/api/orders", order, **tunnel).status == 200
    assert running.client.job(job).state == "canceled"


def test_it_listens_on_loopback_and_serves_its_files_under_a_strict_policy(console):
    sockets = psutil.Process(console.process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    for path in "/", "/js/main.js", "/api/nothing":
        policy = fetch(console, path, authorization=None).getheader("content-security-policy")
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
    assert fetch(console, "/../app.py").status == 404


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/api/job?id=twelve", None, 400, "is not an id"),
        ("/api/job?id=99999", None, 404, "there is no job 99999"),
        ("/api/jobs?state=asleep", None, 400, "queued"),
        ("/api/jobs?rows=1000000", None, 400, "rows"),
        ("/api/orders", "{", 400, "Invalid JSON"),
        ("/api/orders", '{"verb": "submit", "ids": ["1"]}', 400, "verb"),
        ("/api/orders", '{"verb": "cancel", "ids": []}', 400, "ids"),
        ("/api/orders", '{"verb": "drain", "ids": ["n1"], "message": " "}', 400, "needs a note"),
        ("/api/orders", '{"verb": "resume", "ids": ["n9"]}', 200, "there is no node n9"),
    ],
)
def test_a_wrong_request_is_explained(console, path, body, status, words):
    reply = fetch(console, path, body) if body else answer(console, path)
    assert reply.status == status and words in reply.text


def test_a_jobs_environment_is_not_sent_to_the_page(console, running):
    job = running.submit("echo shown", env={"PASSWORD": "not-for-the-page"}, hold=True)
    text = answer(console, f"/api/job?id={job}").text
    assert "echo shown" in text and "not-for-the-page" not in text


def test_output_from_a_silent_node_holds_nothing_else_up(console, running):
    job = running.submit("echo hello; sleep 600", on_node=["n1"])
    running.until_task(job, state="running")
    output = f"/api/output?id={job}_0&attempt=1&stream=stdout"
    with running.paused("n1"):
        assert fetch(console, output).status == 202
        assert answer(console, f"/api/task?id={job}_0").status == 200
    until(lambda: json.loads(answer(console, output).text)["data"] == "aGVsbG8K")


def test_a_browser_is_opened_without_the_token_in_its_arguments(running):
    opener = running.write("opener", '#!/bin/sh\necho "$@" >opened\n')
    flags = "--open", "--allow-host", "Console.Example"
    with Served(running, *flags, env={"BROWSER": str(opener)}) as console:
        (arguments,) = running.until_lines("opened")
        file = Path(urlparse(arguments).path)
        assert console.token not in arguments and console.link in file.read_text()
        assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700
        assert answer(console, "/api/cluster", host="console.example").status == 200
    assert not file.exists()


def test_it_will_not_start_on_a_taken_port_or_with_no_cluster(console, running):
    assert "is in use" in running.hopq("console", "--port", console.port, status=1).stderr
    running.hopq("console", env={"HOPQ_HOME": str(running.work / "none")}, status=3)
