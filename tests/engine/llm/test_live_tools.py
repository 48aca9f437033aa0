"""Against a real server whose model can call tools. Slow, so these run on request."""

import os

import pytest

from steploop.agents import create_react_agent
from steploop.engine import llm

URL = os.environ.get("STEPLOOP_TEST_TOOL_MODEL_URL")
pytestmark = pytest.mark.skipif(not URL, reason="needs a server at STEPLOOP_TEST_TOOL_MODEL_URL")


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_an_agent_calls_a_tool_and_answers_from_its_result(responses):
    asked = []

    def get_temperature(room: str) -> str:
        """Get the temperature in a room."""
        asked.append(room)
        return "The temperature is 37 degrees."

    model = llm.ChatModel(
        "smollm2", URL, use_responses_api=responses, temperature=0, max_tokens=60, timeout=1800
    )
    agent = create_react_agent(model, [get_temperature], own_tools=False)
    question = {"messages": [("user", "What is the temperature in the cellar?")]}
    chunks = list(agent.stream(question, stream_mode=["messages", "values"]))
    answer = [state for mode, state in chunks if mode == "values"][-1]["messages"][-1]
    assert [room.lower() for room in asked] == ["cellar"] and "37" in answer.text
    assert not model.usage["estimated"] and not model.adaptations
