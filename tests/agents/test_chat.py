"""`steploop chat` and `steploop memory`."""

import io
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from steploop.agents.app.cli.main import main
from support.endpoint import Endpoint, Error, Raw, Reply, call, delta, events

ANALYSIS = {"needs_code": True, "plan": "Easy."}
PROGRAM = {"code": "one = 2", "tests": "from solution import one\nassert one == 1"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("STEPLOOP_MEMORY", "STEPLOOP_MODEL", "STEPLOOP_SEARCH_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*args, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        actual, output = main(args), capsys.readouterr()
        assert actual == status, output.err
        return output

    return run


def chat(endpoint, *args, thread="t"):
    return ["chat", "--model", "m", "--base-url", endpoint.url, "--thread", thread, *args]


def test_it_streams_shows_calls_and_tokens_and_remembers_the_thread(run):
    Path("app.py").write_text("def main(): ...\n", encoding="utf-8")
    script = [
        Reply("Let me look.", [call("search_files", {"text": "main"})]),
        "It is \x1b[2Jthere.",
        "Yes",
    ]
    with Endpoint(script) as endpoint:
        out, err = run(*chat(endpoint, "--agent", "repo", "Where is main?"))
        assert run(*chat(endpoint, "--agent", "repo"), typed="\nSure?\n/quit\nNo\n").out == "Yes\n"
    assert out == "Let me look.\nIt is \ufffd[2Jthere.\n\nLooked at: app.py:1\n"
    assert '→ search_files {"text": "main"}\n  ← app.py:1:' in err and "tokens; answered]" in err
    assert all(body["stream"] for body in endpoint.requests) and len(endpoint.requests) == 3
    assert "Where is main?" in str(endpoint.requests[2])


def test_research_reads_a_private_host_only_when_allowed(run):
    with Endpoint(get=lambda path: Raw(b"Fact", content_type="text/plain")) as site:
        scrape = Reply("", [call("scrape_web", {"url": site.origin})])
        with Endpoint([scrape, "One", scrape, "Two"]) as endpoint:
            command = chat(endpoint, "--agent", "research", "--search-url", site.origin, "Go")
            assert "none were consulted" in run(*command).out and site.paths == []
            assert "(read)" in run(*command, "--allow-private", site.origin[7:]).out


def test_approval_waits_across_runs(run):
    with Endpoint([ANALYSIS, PROGRAM]) as endpoint:
        command = chat(endpoint, "--agent", "code")
        assert "Waiting for approval" in run(*command, "Make one").err
        out, err = run(*command, typed='yes but wait\ny\nedit {"code": "one = 1"}\n')
    assert "one = 2" in err and err.count("none of the choices") == 1 and "· repair" in err
    assert "one = 1" in out and "The tests passed. Repairs: 1." in out


def test_a_preference_given_in_one_process_shapes_the_prompt_in_another(run):
    first = {"needs_code": False, "plan": "I will.", "preferences": ["Prefer itertools"]}
    with Endpoint([first, ANALYSIS, PROGRAM]) as endpoint:
        command = chat(endpoint, "--agent", "code", "Always use that", thread="earlier")
        subprocess.run([sys.executable, "-m", "steploop", *command], check=True)
        out = run(*chat(endpoint, "--agent", "code", "Make one"), typed="no, not now\n").out
    assert "Prefer itertools" in endpoint.requests[2]["messages"][0]["content"]
    assert "not run" in out and "not now" in out
    assert "Prefer itertools" in run("memory", "list", "--source", "earlier").out


def test_a_failed_turn_can_be_resumed(run):
    with Endpoint([Error(401, "Bad key"), "Hello"]) as endpoint:
        assert "STEPLOOP_API_KEY" in run(*chat(endpoint, "Hi"), status=1).err
        out, err = run(*chat(endpoint), typed="/resume\n/resume\n")
    assert out == "Hello\n" and "did not finish" in err and "nothing to resume" in err


def test_a_mistyped_command_is_not_sent_and_a_script_stops_at_a_failure(run):
    with Endpoint(["Hello", Error(400)]) as endpoint:
        assert "/resume" in run(*chat(endpoint), typed="/help\n/etc/x?\n/exit\nUnsent\n").err
        run(*chat(endpoint), typed="Fails\nUnsent\n", status=1)
    assert [body["messages"][-1]["content"] for body in endpoint.requests] == ["/etc/x?", "Fails"]


def test_in_a_terminal_lines_can_be_edited_and_the_chat_outlives_ctrl_c_and_errors():
    pty, _ = pytest.importorskip("pty"), pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()

    def wait_for(text):
        screen = b""
        while text not in screen:
            assert select.select([keyboard], [], [], 60)[0], screen
            screen += os.read(keyboard, 1)

    endless = events(*[delta(content="more ")] * 2000, pause=0.05)
    with Endpoint([endless, Error(400, "Not now"), "Hello"]) as endpoint:
        process = subprocess.Popen(
            [sys.executable, "-m", "steploop", *chat(endpoint)],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env={**os.environ, "TERM": "xterm"},
            # A test run in the background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            wait_for(b"> ")
            os.write(keyboard, b"ac\x1b[Db\n")
            wait_for(b"more")
            process.send_signal(signal.SIGINT)
            for answer, typed in [
                (b"Interrupted", b"/resume\n"),
                (b"Not now", b"/resume\n"),
                (b"Hello", b"\x04"),
            ]:
                wait_for(answer)
                wait_for(b"> ")
                os.write(keyboard, typed)
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert [m["content"] for m in endpoint.requests[-1]["messages"]] == ["abc"]


def test_the_version_1_thread_continues(run):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "chat-v1", "threads")
    with Endpoint("In app.py:1.") as endpoint:
        run(*chat(endpoint, "--agent", "repo", "--dir", "threads", "Again?", thread="tour"))
        out = run(
            *chat(endpoint, "--agent", "code", "--dir", "threads", thread="code"), typed="y\n"
        ).out
    system, *rest = endpoint.requests[0]["messages"]
    assert "entry: app.py" in system["content"] and "The tests passed" in out
    assert [m["role"] for m in rest] == ["user", "assistant", "tool", "tool", "assistant", "user"]


def test_bad_arguments_exit_2_before_any_request(run):
    assert "--model" in run("chat", "Hi", status=2).err
    with Endpoint() as endpoint:
        for args, why in [
            (["--agent", "research", "Hi"], "--search-url"),
            (["--agent", "research", "--search-url", "nonsense", "Hi"], "search URL"),
            (["--agent", "repo", "--folder", "missing", "Hi"], "not a folder"),
            (["--agent", "repo", "--context-tokens", "50", "Hi"], "no room"),
            ([" "], "empty"),
            (["--dir", __file__, "Hi"], "--dir"),
        ]:
            assert why in run(*chat(endpoint, *args), status=2).err
    assert endpoint.requests == []


def test_memory_add_list_search_and_forget(run):
    assert run("memory", "add", "催化剂降低温度").out == "1\n"
    run("memory", "add", "Use \x1b[2J pathlib", "--type", "preference")
    run("memory", "add", "温度", "--user", "other")
    assert "\x1b" not in run("memory", "list").out
    [hit] = json.loads(run("memory", "search", "温度", "--json").out)
    assert (hit["id"], hit["text"]) == (1, "催化剂降低温度")
    assert run("memory", "list", "--until", "2001-01-01").out == ""
    for args in (
        ["forget"],
        ["forget", "1", "3"],
        ["reembed"],
        ["list", "--memory", "typo"],
        ["list", "--since", "May"],
    ):
        run("memory", *args, status=2)
    run("memory", "forget", "2")
    assert [row["id"] for row in json.loads(run("memory", "list", "--json").out)] == [1]
    run("memory", "forget", "--all")
    assert run("memory", "list").out == "" != run("memory", "list", "--user", "other").out


def test_memory_is_embedded_again_on_request(run):
    run("memory", "add", "tea")
    with Endpoint() as endpoint:
        flags = ["--base-url", endpoint.url, "--embedding-model"]
        assert "tea" in run("memory", "search", "coffee", *flags, "old").out
        assert "reembed" in run("memory", "search", "coffee", *flags, "new", status=2).err
        run("memory", "reembed", *flags, "new")
        assert "tea" in run("memory", "search", "coffee", *flags, "new").out


@pytest.mark.skipif("STEPLOOP_TEST_LIVE_URL" not in os.environ, reason="needs a live server")
@pytest.mark.parametrize("agent", ["plain", "repo"])
def test_live_chat_turn(run, agent):
    model = ["--model", "smollm2", "--base-url", os.environ["STEPLOOP_TEST_LIVE_URL"]]
    out, err = run("chat", *model, "--agent", agent, "--max-tokens", "12", "Say hello.")
    # A greeting may or may not fit in 12 tokens.
    assert out.strip() and err.endswith(("tokens; answered]\n", "tokens; truncated]\n"))


def test_it_uses_the_tools_of_mcp_servers_and_asks_for_approval(run, monkeypatch):
    pytest.importorskip("mcp")
    monkeypatch.setenv("LAB", "north")
    server = shlex.join(
        [sys.executable, "-P", str(Path(__file__).parents[1] / "support/mcp_server.py")]
    )
    asked = [call("variable", {"name": "LAB"}), call("variable_2", {"name": "LAB"}, id="b")]
    flags = ["--mcp", server, "--mcp-env", "LAB", "--mcp", server, "--approve", "variable"]
    with Endpoint([Reply("", asked), "Done."]) as endpoint:
        output = run(*chat(endpoint, *flags, "Where?"), typed="y\ny\n")
        assert "variable needs approval" in output.err and output.out == "Done.\n"
        assert "variable_2 needs approval" in output.err
        assert [m["content"] for m in endpoint.requests[1]["messages"][-2:]] == ["north", "unset"]
        unclear = chat(endpoint, "--mcp-env", "LAB", "--mcp", "a", "--mcp", "b", "Hi")
        assert "after the --mcp" in run(*unclear, status=2).err
        assert "Cannot find" in run(*chat(endpoint, "--mcp", "no-such-server", "Hi"), status=2).err
