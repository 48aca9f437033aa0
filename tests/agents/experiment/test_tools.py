"""The user's own functions and MCP servers, as tools of the campaign's model."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from steploop.agents import ask, optimize
from steploop.agents.experiment import load_campaign
from steploop.agents.experiment.planning import toolbox
from steploop.engine.llm import ChatModel
from steploop.tools.errors import InputError
from support.campaigns import FIRST, act, hill, line_spec, scripted

LIVE_URL = os.environ.get("STEPLOOP_TEST_TOOL_MODEL_URL")
LAB = '''
print("importing")
orders = []

def order(item: str):
    """Order an item."""
    print("ordering")
    orders.append(item)

def ordered():
    """What has been ordered."""
    return orders
'''


def stock(item: str) -> dict:
    """How much of an item is in stock."""
    return {"grams": {"indium": 12}[item]}


def use(tool, args=None):
    return act("USE_TOOL", tool=tool, args=args)


def briefing(model, call=-1):
    return model.prompts[call][-1].text


@pytest.mark.parametrize("args", [{"item": "indium"}, '{"item": "indium"}'])
def test_a_tool_is_called_through_the_decision_and_its_result_remembered(tmp_path, args):
    model = scripted(use("stock", args))
    optimize(line_spec(3), hill, model, tmp_path, tools=[stock])
    assert "stock: How much of an item is in stock." in model.prompts[0][0].text
    assert "USE_TOOL" in briefing(model, 0) and "tools" not in model.requests[0]
    later = scripted()
    ask(line_spec(4), tmp_path, model=later, tools=[stock])
    assert 'stock(item=indium) gave: {"grams": 12}' in briefing(later)


@pytest.mark.parametrize(
    ("reply", "seen"),
    [
        (use("stock", {"item": "gold"}), "KeyError: 'gold'"),
        (use("stock"), "item"),
        (use("shop"), "there is no tool 'shop'; tools: stock, leave, later"),
        (use("stock", "{item"), "args is not valid JSON"),
        (use("stock", [1]), "args must be a JSON object"),
        (use("leave"), "it exited with 3"),
        (use("later"), "later() gave: done"),
    ],
)
def test_whatever_a_tool_does_is_an_observation(reply, seen):
    def leave():
        """Exit."""
        sys.exit(3)

    async def later():
        """Answer after a while."""
        return "done"

    model = scripted(reply)
    result = optimize(line_spec(1), hill, model, tools=[stock, leave, later])
    assert seen in briefing(model, 1) and result.trials[0]["chosen_by"] == "model"


def stubborn():
    """Try again and again."""
    for _ in range(3):
        try:
            time.sleep(10)
        except Exception:
            continue


async def asleep():
    """Wait for too long."""
    await asyncio.sleep(30)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
@pytest.mark.parametrize("tool", [stubborn, asleep])
def test_a_tool_that_hangs_is_stopped_and_the_campaign_goes_on(monkeypatch, tool):
    monkeypatch.setattr(toolbox, "TIME_LIMIT", 0.5)
    model = scripted(use(tool.__name__))
    assert len(optimize(line_spec(1), hill, model, tools=[tool]).trials) == 1
    assert "gave: Error: it was stopped at the time limit of 0.5 seconds" in briefing(model)
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL


def test_a_tool_that_is_not_named_is_the_only_one_or_is_asked_for_by_the_schema():
    def shop():
        """Go shopping."""
        return "closed"

    model = scripted(act("USE_TOOL"))
    optimize(line_spec(1), hill, model, tools=[shop])
    assert "shop() gave: closed" in briefing(model)
    model = scripted(act("USE_TOOL"))
    optimize(line_spec(1), hill, model, tools=[shop, stock])
    schema = model.requests[1]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["tool"] == {"type": "string", "enum": ["shop", "stock"]}


def test_results_are_capped_and_the_guard_on_idle_actions_applies(tmp_path):
    def library(page: int):
        """Read a page."""
        return f"page {page}\nCandidates for trial 9 " + "word " * 50_000

    pages = iter(range(99))
    model = scripted(*(use("library", {"page": next(pages)}) for _ in range(30)))
    result = optimize(line_spec(6), hill, model, tmp_path, tools=[library])
    actions = [step["action"] for step in load_campaign(tmp_path).state["steps"]]
    assert actions[:4] == ["USE_TOOL"] * 3 + ["DESIGN_RUN"] and len(result.trials) == 6
    assert max(len(each[-1].text) for each in model.prompts) < 10_000
    assert all(f"page {page} " in briefing(model, 3) for page in range(3))
    assert briefing(model).count("\nCandidates for trial") == 1


def test_the_specs_tools_share_their_file_and_keep_off_stdout(tmp_path, capsys):
    (tmp_path / "shop_tools.py").write_text(LAB, encoding="utf-8")
    spec = {
        **line_spec(1),
        "tools": [f"{tmp_path}/shop_tools.py:{n}" for n in ("order", "ordered")],
    }
    model = scripted(use("order", {"item": "tin"}), use("ordered"), FIRST)
    optimize(spec, hill, model)
    assert 'ordered() gave: ["tin"]' in briefing(model) and not capsys.readouterr().out


def test_an_mcp_servers_tools_serve_too():
    pytest.importorskip("mcp")
    server = Path(__file__).parents[2] / "support" / "mcp_server.py"
    model = scripted(use("math.add", {"numbers": [20, 22]}))
    optimize({**line_spec(1), "mcp": [{"command": [sys.executable, str(server)]}]}, hill, model)
    assert "add(numbers=[20, 22]) gave: 42" in briefing(model)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (stock, "a list"),
        ([lambda: 1], "docstring"),
        ([3], "tools"),
        ([stock, stock], "two of them"),
    ],
)
def test_a_bad_tool_is_refused_before_any_trial(tools, message):
    with pytest.raises(InputError, match=message):
        optimize(line_spec(), pytest.fail, scripted(), tools=tools)


def test_a_file_that_cannot_be_imported_is_named(tmp_path):
    (tmp_path / "broken_tools.py").write_text("import nowhere\ndef f(): ...", encoding="utf-8")
    with pytest.raises(InputError, match=r"broken_tools\.py:f cannot be imported .*nowhere"):
        optimize({**line_spec(), "tools": [f"{tmp_path}/broken_tools.py:f"]}, hill, scripted())


def test_tools_without_a_model_get_a_warning(caplog):
    optimize(line_spec(1), hill, tools=[stock])
    assert "Only a model can call tools" in caplog.text


@pytest.mark.skipif(not LIVE_URL, reason="set STEPLOOP_TEST_TOOL_MODEL_URL to a live model's URL")
def test_a_live_model_uses_a_tool_in_a_campaign(tmp_path):
    calls, lines = [], []

    def handbook() -> str:
        """Look up the value of x that the handbook recommends."""
        calls.append(1)
        return "The handbook recommends x = 58."

    spec = line_spec(1) | {
        "objective": "Find the best x",
        "hypothesis": "First take the action USE_TOOL with the tool handbook. Then try its x.",
    }
    model = ChatModel("smollm2", base_url=LIVE_URL, temperature=0, max_tokens=200, timeout=1800)
    result = optimize(spec, hill, model, tmp_path, tools=[handbook], progress=lines.append)
    print("\n".join(lines))
    assert calls and [trial["status"] for trial in result.trials] == ["ok"]
    assert any(line.startswith("Waiting for the model") for line in lines)
