"""`steploop compare`, checked against the requests that really go over the wire."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from steploop.agents.app.cli.main import main
from steploop.agents.app.compare import measure
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import count_tokens
from support.campaigns import FIRST, act, propose
from support.endpoint import Endpoint, Error, Reply

SCRIPT = """
import sys
with open("runs", "a", encoding="utf-8") as file:
    print(sys.argv[1], file=file)
print("warning, the pump is hot")
print("y:", sys.argv[1])
"""
COMMAND = f"command = {json.dumps([sys.executable, '-S', 'script.py', '{x}'])}"


@pytest.fixture(autouse=True)
def empty_folder_and_no_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("STEPLOOP_MODEL", "STEPLOOP_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def compare(capsys):
    def run(*arguments, endpoint=None, status=0):
        flags = ["--model", "m", "--base-url", endpoint.url] if endpoint else []
        assert main(["compare", *map(str, arguments), *flags]) == status
        out, run.stderr = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out

    return run


def write_spec(experiment=COMMAND, top="", budget="", script=SCRIPT):
    Path("script.py").write_text(script, encoding="utf-8")
    text = f"""objective = "Find the best x"
{top}
parameters = {{ x = {{ low = 0, high = 100, step = 1 }}, solvent = ["a", "b"] }}
metrics = {{ y = "maximize" }}
[experiment]
{experiment}
[budget]
trials = 4
{budget}
"""
    Path("spec.toml").write_text(text, encoding="utf-8")
    return "spec.toml"


def by_side(report, requests):
    """The endpoint's requests, split up among the sides, which run one after another."""
    remaining = iter(requests)
    return {s["name"]: [next(remaining) for _ in range(s["calls"])] for s in report["sides"]}


def texts(request):
    return [message["content"] for message in request["messages"]]


def test_offline_counts_equal_those_of_real_requests_with_their_schemas(compare, monkeypatch):
    replies, as_reply = [], measure.as_reply
    monkeypatch.setattr(measure, "as_reply", lambda *a: replies.append(as_reply(*a)) or replies[-1])
    flags = ("--trials", 12, "--window", 3, "--json")
    offline = compare(*flags)
    actions = {json.loads(reply)["action"] for reply in replies}
    assert actions == {"SEARCH", "DESIGN_RUN", "ANALYZE", "FORMULATE_HYPOTHESIS"}
    with Endpoint(replies * 3) as endpoint:
        requests = by_side(compare(*flags, endpoint=endpoint), endpoint.requests)
    for side in offline["sides"]:
        sent = requests[side["name"]]
        schemas = [json.dumps(r["response_format"], separators=(",", ":")) for r in sent]
        total = sum(map(count_tokens, schemas)) + sum(count_tokens(r["messages"]) for r in sent)
        assert side["prompt_tokens"] == offline["totals"][-1][side["name"]] == total
    assert texts(requests["full history"][-1])[2::2] == replies[:-1]


def test_the_sides_differ_only_in_what_they_remember(compare):
    with Endpoint(FIRST) as endpoint:
        report = compare(write_spec(), "--window", 2, "--json", endpoint=endpoint)
    for requests in zip(*by_side(report, endpoint.requests).values(), strict=True):
        shared = [
            ({**r, "messages": None}, texts(r)[0], texts(r)[-1].partition("Candidates")[2])
            for r in requests
        ]
        assert shared[0][2] and shared == [shared[0]] * 3
        for request in requests:
            roles = " ".join(message["role"] for message in request["messages"])
            assert re.fullmatch("system( user assistant)* user", roles)
            assert "".join(texts(request)).count("Candidates") == 1


def test_a_history_holds_each_result_once_and_a_window_forgets(compare):
    spec = write_spec(top='hypothesis = "More is better"')
    values = iter([90, 10, 20, 30] * 3)
    with Endpoint(lambda body: propose(x=next(values), solvent="a")) as endpoint:
        report = compare(spec, "--run-experiment", "--window", 2, "--json", endpoint=endpoint)
    requests = by_side(report, endpoint.requests)
    full, window = ("\n".join(texts(requests[name][-1])) for name in ("full history", "window 2"))
    assert re.findall(r"\|a→(\d+)\*\n", full) == ["90", "10", "20"]
    assert re.findall(r"\|a→(\d+)\*\n", window) == ["10", "20"]
    assert full.count("More is better") == window.count("More is better") == 1
    assert full.count("the pump is hot") == window.count("the pump is hot") == 1
    assert [side["calls_without_best"] for side in report["sides"]] == [0, 1, 0]
    earlier, later = requests["full history"][-2:]
    assert texts(later)[: len(texts(earlier)) - 1] == texts(earlier)[:-1]  # so that caches hit


def test_each_side_has_its_own_campaign_and_reported_usage(compare):
    def answer(x):
        usage = {"prompt_tokens": x, "completion_tokens": 7}
        return Reply(json.dumps(propose(x=x, solvent="a")), usage=usage)

    answers = [answer(x) for x in (10, 20, 30, 40, 50, 60)]
    flags = (write_spec(), "--run-experiment", "--trials", 2, "--dir", "kept")
    with Endpoint(answers) as endpoint:
        report = compare(*flags, "--json", endpoint=endpoint)
        again = compare(*flags, endpoint=endpoint)
    assert (report["decisions"], report["counted_by"]) == ("model", "endpoint")
    assert report["totals"] == [{"trials": 2, "briefing": 30, "window 10": 70, "full history": 110}]
    assert [side["best"]["metrics"]["y"] for side in report["sides"]] == [20, 40, 60]
    assert {side["completion_tokens"] for side in report["sides"]} == {14}
    assert len(endpoint.requests) == 6
    assert re.search(r"best result +\| y=20 +\| y=40 +\| y=60", again) and "110 (3.67×)" in again
    assert "Saved against the full history: 73% to trial 2." in again
    assert len(load_campaign("kept/full-history").trials) == 2
    assert not compare(*flags, "--model", "other", "--base-url", endpoint.url, status=2)
    assert "was not run with other" in compare.stderr


def test_a_resumed_history_is_whole(compare):
    flags = (write_spec(), "--dir", "kept", "--trials")
    with Endpoint([act("ANALYZE"), FIRST]) as endpoint:
        compare(*flags, 2, endpoint=endpoint)
        compare(*flags, 3, endpoint=endpoint)
    replies = map(json.loads, texts(endpoint.requests[-1])[2::2])
    trials = load_campaign("kept/stand-in/full-history").trials
    assert [reply["params"] for reply in replies] == [trial["params"] for trial in trials[:2]]


def test_missing_usage_and_replaced_replies_are_shown(compare):
    with Endpoint(Reply("I would try more heat.", usage=False)) as endpoint:
        report = compare("--trials", 2, "--json", endpoint=endpoint)
    assert report["counted_by"] == "estimate"
    assert {(side["calls"], side["replies_replaced"]) for side in report["sides"]} == {(4, 2)}


@pytest.mark.parametrize(("room", "reached"), [(8, [6, 6, 4]), (0, [0, 0, 0])])
def test_an_overflow_is_a_result(compare, room, reached):
    overflow = Error(400, "Too long", "context_length_exceeded")
    flags = ("--trials", 6, "--window", 2, "--plot", "plot.svg")
    with Endpoint(lambda body: overflow if len(body["messages"]) > room else FIRST) as endpoint:
        report = compare(*flags, "--json", endpoint=endpoint, status=int(not room))
        table = compare(*flags, endpoint=endpoint, status=int(not room))
    assert [len(side["cumulative"]) for side in report["sides"]] == reached
    assert report["sides"][-1]["stop_reason"] == "context_overflow"
    assert f"full history: stopped after {reached[-1]} trials, as its next request overflo" in table
    assert [row["full history"] is None for row in report["totals"]] == [False, True][:room]


def test_any_other_model_error_is_an_error(compare):
    with Endpoint(Error(401, "Who are you?")) as endpoint:
        assert not compare(endpoint=endpoint, status=1)
    assert "STEPLOOP_API_KEY" in compare.stderr and len(endpoint.requests) == 1


def test_the_demo_says_how_it_counted_and_writes_only_the_plot(compare, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "no-vocabulary"))
    table = compare("--trials", 16, "--plot", "plot.svg")
    assert re.findall(r"\| to trial (\d+)", table) == ["15", "16"]
    assert all(words in table for words in ("scripted", "are estimates", "prompt caching"))
    assert "[10/16]" in compare.stderr and "model" not in compare.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["plot.svg"]
    labels = set(ElementTree.parse("plot.svg").getroot().itertext())
    assert {"briefing", "window 10", "full history", "prompt tokens so far"} <= labels


@pytest.mark.parametrize("experiment", [COMMAND, "manual = true", 'function = "script.py:run"'])
def test_an_experiment_is_not_run_by_surprise(compare, experiment):
    spec = write_spec(experiment, top='memory = "memory.sqlite"', script=SCRIPT + "def run(p): 0")
    report = compare(spec, "--json")
    assert report["results"] == "stand-in" and report["totals"][-1]["trials"] == 4
    assert sorted(path.name for path in Path().iterdir()) == ["script.py", "spec.toml"]


def test_offline_the_experiment_runs_once_and_stop_rules_hold(compare):
    table = compare(write_spec(budget="target = -1\nconfirm = 2"), "--run-experiment")
    assert len(Path("runs").read_text(encoding="utf-8").split()) == 1
    assert "the target is reached" in table and "stand-in" not in table


def test_offline_a_failing_experiment_shows_why(compare):
    write_spec(script="raise SystemExit('no pump')")
    compare("spec.toml", "--run-experiment", "--trials", 2, status=1)
    assert "Trial 1 failed: exit status 1: no pump" in compare.stderr


def test_a_table_is_replayed(compare):
    Path("t.csv").write_text("x,solvent,y\n1,a,5\n2,b,7\n3,a,6\n", encoding="utf-8")
    report = compare(write_spec('table = "t.csv"'), "--json")
    assert report["results"] == "experiment"
    assert report["sides"][0]["best"]["metrics"] == {"y": 7}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["spec.toml", "--run-experiment"], "manual"),
        (["missing.toml"], "missing.toml"),
        (["--dir", "kept"], "Add --model"),
        (["--plot", "nowhere/plot.svg"], "a folder that exists"),
    ],
)
def test_bad_input_is_refused_before_any_trial(compare, arguments, message):
    write_spec("manual = true")
    assert not compare(*arguments, status=2)
    assert message in compare.stderr and "trial 1" not in compare.stderr


def test_a_stand_in_is_not_blamed_for_having_no_curve(compare, caplog):
    compare(write_spec(f"{COMMAND}\nearly_stop = true"))
    assert "early_stop" not in caplog.text + compare.stderr
