import json
import socket

import pytest

from steploop.agents.app.cli.main import main
from support.endpoint import Endpoint, Error, Reply, call


def capable(body):
    if body.get("tool_choice"):
        return Reply("", [call("read_thermometer", {"room": "lab"})])
    return {"colour": "red"} if "response_format" in body else "one two three"


def examine(url, capsys, *flags):
    status = main(["doctor", "--model", "m", "--base-url", url, "--json", *flags])
    report = json.loads(capsys.readouterr().out)
    del report["checks"]["vocabulary"]
    checks = report["checks"]
    return status, {name: c["status"] for name, c in checks.items() if c["status"] != "ok"}, checks


def test_a_capable_endpoint_passes_every_check(capsys):
    with Endpoint(capable) as server:
        status, others, checks = examine(server.url, capsys)
    assert (status, others, len(checks)) == (0, {}, 8)


@pytest.mark.parametrize(
    "short_of_room",
    [
        Reply("<think>so", finish_reason="length"),
        Reply("", [call("read_thermometer", '{"ro')], finish_reason="length"),
        Reply("Let", finish_reason="length"),
        Reply(""),
        Error(400, "`max_tokens` must be greater than `thinking.budget_tokens`"),
    ],
)
@pytest.mark.parametrize("largest_cap", [10**6, 8192])
def test_a_reasoning_model_is_given_room(capsys, short_of_room, largest_cap):
    def reasoning(body):
        if body.get("max_tokens", 0) > largest_cap:
            return Error(400, "max_tokens is too large", param="max_tokens")
        return short_of_room if body.get("max_tokens", largest_cap) < 5000 else capable(body)

    with Endpoint(reasoning) as server:
        assert examine(server.url, capsys)[:2] == (0, {})


@pytest.mark.parametrize("keyword", ["maxLength", "minimum"])
def test_a_campaigns_own_schemas_are_tried(capsys, keyword):
    def picky(body):
        return (
            Error(400, "No luck") if keyword in str(body.get("response_format")) else capable(body)
        )

    with Endpoint(picky) as server:
        _, others, checks = examine(server.url, capsys)
    assert others == {"json_schema": "partly"}
    assert "campaign's" in checks["json_schema"]["detail"] and "No luck" in str(checks)


def test_a_plain_endpoint_is_told_how_to_fix_the_rest(capsys):
    def plain(body):
        if "tools" in body:
            return Error(500, "Unsupported param: tools")
        if "response_format" in body:
            return Error(400, "response_format is not supported")
        return Reply('{"colour":"red"}', usage=False)

    with Endpoint(
        plain, embeddings=Error(501, "This server does not support embeddings")
    ) as server:
        status, others, checks = examine(server.url, capsys)
    assert status == 0
    assert others == {
        **dict.fromkeys(("streaming", "json_schema", "usage"), "partly"),
        **dict.fromkeys(("tool_calls", "embeddings"), "failed"),
    }
    assert (
        "--jinja" in checks["tool_calls"]["fix"] and "--embeddings" in checks["embeddings"]["fix"]
    )


@pytest.mark.parametrize(
    "error, check, fix",
    [(Error(401), "key", "STEPLOOP_API_KEY"), (Error(404), "model", "lists: scripted")],
)
def test_the_first_failure_is_named(capsys, error, check, fix):
    with Endpoint(error) as server:
        status, others, checks = examine(server.url, capsys)
    assert (status, others[check], others["streaming"]) == (1, "failed", "skipped")
    assert fix in checks[check]["fix"] and len(server.requests) == 1


def test_a_server_that_is_down(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, others, _ = examine(f"http://127.0.0.1:{unused.getsockname()[1]}", capsys)
    assert (status, others["reach"]) == (1, "failed")


def test_a_server_that_never_answers(capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        status, others, checks = examine(url, capsys, "--timeout", "1")
    assert (status, others["reach"]) == (1, "partly") and "--timeout" in checks["model"]["fix"]


def test_the_text_has_no_key_and_no_escapes(capsys, monkeypatch):
    monkeypatch.setenv("STEPLOOP_API_KEY", "sk-made-up-0123456789")
    with Endpoint(Error(401, "Wrong: sk-made-up-0123456789 \x1b[2J")) as server:
        assert main(["doctor", "--model", "m", "--base-url", server.url]) == 1
    text = capsys.readouterr().out
    assert "Wrong: [key]" in text and "Fix: Set STEPLOOP_API_KEY" in text and "\x1b" not in text


@pytest.mark.parametrize("flags", [[], ["--model", "m", "--base-url", "localhost"]])
def test_bad_input_exits_2(flags, monkeypatch):
    monkeypatch.delenv("STEPLOOP_MODEL", raising=False)
    assert main(["doctor", *flags]) == 2
