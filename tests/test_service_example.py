"""The manual's web service, in a real server process, with a scripted model behind it."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from support.endpoint import Endpoint, Error, Reply, call
from support.processes import wait_until

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "service"
may_answer = threading.Event()


def script(body):
    last = body["messages"][-1]
    if last["content"] == "slow":
        may_answer.wait(60)
    if last["content"] == "fail":
        return Error(401)
    if last["content"] == "refund":
        return Reply(tool_calls=[call("refund", {"order": "7"}, id="call")])
    return f"I heard: {last['content']}"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    with Endpoint(script) as model, socket.create_server(("127.0.0.1", 0)) as listening:
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "app:api", "--fd", str(listening.fileno())],
            cwd=tmp_path_factory.mktemp("service"),
            env=os.environ
            | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none", "MODEL": "scripted"}
            | {"UVICORN_APP_DIR": str(EXAMPLE)},
            pass_fds=[listening.fileno()],
        )
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/threads"
        listening.close()  # the server has its own copy, so requests fail at once if it ends
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            may_answer.set()
            server.kill()
            server.wait()


def events(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line]


def tokens(response):
    return [event["token"] for event in events(response) if event["token"]]


def say(client, thread, text):
    return client.post(f"/{thread}/messages", json={"text": text})


def test_a_reply_is_streamed_and_kept(client):
    reply = tokens(say(client, "chat", "hello"))
    assert len(reply) > 1 and "".join(reply) == "I heard: hello"
    assert client.get("/chat").json()["messages"] == [["human", "hello"], ["ai", "I heard: hello"]]


@pytest.mark.parametrize(("approved", "outcome"), [(True, "refunded"), (False, "declined")])
def test_a_refund_waits_for_its_approval(client, approved, outcome):
    question = events(say(client, outcome, "refund"))[-1]
    assert question["question"] == "Refund order 7?"
    assert say(client, outcome, "hello?").status_code == 409
    answer = {"id": question["id"], "approved": approved}
    assert outcome in "".join(tokens(client.post(f"/{outcome}/approvals", json=answer)))
    assert client.post(f"/{outcome}/approvals", json=answer).status_code == 404


def test_a_busy_thread_is_refused_and_freed_when_its_client_leaves(client):
    with client.stream("POST", "/busy/messages", json={"text": "slow"}):
        refused = say(client, "busy", "me too")
        assert (refused.status_code, "still answering" in refused.text) == (409, True)
        assert client.get("/busy").json()["messages"] == [["human", "slow"]]
        assert tokens(say(client, "other", "hello"))
    wait_until(lambda: say(client, "busy", "again").status_code == 200, seconds=30)


def test_a_failing_model_is_an_event(client):
    assert "error" in events(say(client, "failing", "fail"))[-1]
    assert tokens(say(client, "failing", "hello"))
