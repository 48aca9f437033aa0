"""`steploop mcp`, driven by the official SDK's client, and the tools that it serves."""

import asyncio
import sys
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.agents.app.serving.campaign_tools import CampaignTools
from steploop.tools import InputError
from support.campaigns import environment, hill, line_spec

SPEC = """
objective = "Find the best x"
[parameters]
x = { low = 0, high = 100 }
[metrics]
y = "maximize"
[budget]
trials = 10
"""


def test_the_sdks_client_drives_a_whole_campaign(tmp_path):
    mcp = pytest.importorskip("mcp")
    arguments = ["-m", "steploop", "mcp", "--dir", str(tmp_path)]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=environment())

    async def drive():
        async with mcp.Client(mcp.stdio_client(server, errlog=sys.stderr)) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, {"name": "hill", **arguments})
                assert not result.is_error, result.content
                return result.structured_content

            listed = (await client.list_tools()).tools
            assert " ".join(tool.name for tool in listed) == "create ask tell status predict report"
            assert "Candidates for trial 1 of 10" in (await call("create", spec=SPEC))["briefing"]
            batch = (await call("ask", n=2, settings=[{"x": 7}]))["trials"]
            assert batch[0] == {"trial": 1, "params": {"x": 7}} and len(batch) == 2
            while batch:
                rows = [{"trial": each["trial"], "y": hill(each["params"])} for each in batch]
                await asyncio.gather(*(call("tell", results=[row]) for row in rows))
                batch = (await call("ask", n=2))["trials"]
            status = await call("status")
            assert status["best"]["metrics"]["y"] > 99 and status["trials_left"] == 0
            assert (await call("predict", params={"x": 60}))["y"]["mean"] == pytest.approx(
                100, abs=5
            )
            assert "Find the best x" in Path((await call("report"))["path"]).read_text("utf-8")
            refused = await client.call_tool("predict", {"name": "hill", "params": {"z": 1}})
            assert refused.is_error and "not a parameter" in refused.content[0].text

    asyncio.run(drive())


@pytest.mark.parametrize(
    ("name", "spec", "words"),
    [
        ("../up", SPEC, "is no name"),
        ("a", SPEC + "[experiment]\ncommand = ['touch', 'ran']", "leave out experiment"),
        ("a", SPEC + "[experiment]\ntable = '../data.csv'", "leave out experiment"),
        ("a", "memory = '../m.sqlite'\n" + SPEC, "leave out memory"),
        ("a", SPEC + "[[mcp]]\ncommand = ['touch', 'ran']", "leave out mcp"),
        ("a", SPEC.replace("100", "-5"), "spec: parameters.x"),
        ("a", "start = [{ x = 500 }]\n" + SPEC, "outside 0 to 100"),
        ("a", "[parameters", "^spec: is not valid TOML"),
    ],
)
def test_create_refuses_programs_paths_and_bad_specs_and_leaves_nothing(
    tmp_path, name, spec, words
):
    with pytest.raises(InputError, match=words):
        CampaignTools(tmp_path).create(name, spec)
    assert list(tmp_path.iterdir()) == []


def test_bad_settings_plan_nothing_and_a_name_is_used_once(tmp_path):
    tools = CampaignTools(tmp_path)
    tools.create("a", SPEC)
    with pytest.raises(InputError, match="already"):
        tools.create("a", SPEC)
    with pytest.raises(InputError, match="x"):
        tools.ask("a", settings=[{"x": 7}, {"x": 700}])
    assert tools.ask("a")["trials"][0]["params"] != {"x": 7}


def test_it_stays_in_its_folder_and_only_reads_a_campaign_that_runs_itself(tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    for folder in (inside / "steploop-own", outside):
        optimize(line_spec(2), hill, dir=folder)
    (inside / "steploop-link").symlink_to(outside)
    (inside / "own.toml").write_text(f"{SPEC}[experiment]\ncommand = {[sys.executable]}")
    tools = CampaignTools(inside)
    assert tools.status("own")["best"] and "own" in tools.status()["campaigns"]
    with pytest.raises(InputError, match="only read here"):
        tools.ask("own")
    with pytest.raises(InputError, match="leads out"):
        tools.report("link")


def test_settings_that_the_budget_has_no_room_for_do_not_head_a_later_batch(tmp_path):
    tools = CampaignTools(tmp_path)
    tools.create("a", SPEC.replace("trials = 10", "trials = 1"))
    tools.ask("a")
    for trials in (None, -3):
        with pytest.raises(InputError, match="room for 0 more"):
            tools.ask("a", settings=[{"x": 7}], trials=trials)
    assert tools.ask("a", settings=[{"x": 8}], trials=3)["trials"][0]["params"] == {"x": 8}
    assert tools.ask("a", settings=[{"x": 9}])["trials"][0]["params"] == {"x": 9}
