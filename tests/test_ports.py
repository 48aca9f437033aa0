"""The LangGraph programs in ports/ print the same on steploop, with only their imports changed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.endpoint import Endpoint, Reply, call

PROGRAMS = sorted((Path(__file__).parent / "ports").glob("*.py"))
# The imports in docs/reference/langgraph.md. The first pattern that fits a module replaces it.
MODULES = {
    r"langchain_openai|langchain\.chat_models|langchain_core\.messages\.ai": "steploop.engine.llm",
    r"langchain_core\.tools|langgraph\.prebuilt": "steploop.tools",
    r"langchain\.agents": "steploop.agents",
    r"langgraph\.[\w.]+|langchain_core\.[\w.]+": "steploop.engine",
}


def ported(source):
    for theirs, ours in MODULES.items():
        source = re.sub(rf"^from (?:{theirs}) import", f"from {ours} import", source, flags=re.M)
    return source


def script(body):
    """Call a tool that the user names, route by turns, or else repeat what the prompt holds."""
    messages = body["messages"]
    if "response_format" in body:
        return {"next": ["researcher", "coder", "FINISH"][len(messages) - 2]}
    first_word, _, rest = messages[-1]["content"].partition(" ")
    for function in (tool["function"] for tool in body.get("tools", ())):
        if function["name"] == first_word:
            [parameter] = function["parameters"]["properties"]
            return Reply(tool_calls=[call(first_word, {parameter: rest}, id=f"c{len(messages)}")])
    return " | ".join(f"{each['role']}: {(each.get('content') or '')[:150]}" for each in messages)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_a_program_prints_the_same(program, tmp_path):
    for package in ("langgraph", "langchain", "langchain_openai"):
        pytest.importorskip(package)
    source, printed = program.read_text(encoding="utf-8"), []
    assert "from lang" not in ported(source)
    for text in (ported(source), source):
        (tmp_path / "program.py").write_text(text, encoding="utf-8")
        with Endpoint(script) as endpoint:
            env = os.environ | {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "none"}
            env |= {"LANGSMITH_TRACING": "false", "OPENAI_API_BASE": endpoint.url}
            done = subprocess.run(
                [sys.executable, "program.py"],
                cwd=tmp_path,
                env=env,
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stderr
        printed.append((done.stdout.splitlines(), len(endpoint.requests)))
    assert printed[0] == printed[1]
    assert printed[0][0]
