"""What a newcomer, or a program written for LangGraph, tries first gets an error with the fix."""

import pytest

from steploop.agents import create_react_agent
from steploop.engine import START, InMemoryStore, MessagesState, StateGraph
from steploop.engine.llm import ScriptedModel

BUILDER = StateGraph(MessagesState).add_node("chat", lambda state: None).add_edge(START, "chat")
MODEL = ScriptedModel([])


@pytest.mark.parametrize(
    "mistake, fix",
    [
        (lambda: BUILDER.invoke({}), "compile"),
        (lambda: StateGraph(MessagesState).add_node("inner", BUILDER), "compiled graph"),
        (lambda: BUILDER.compile(store=InMemoryStore), "Make one"),
        (lambda: BUILDER.compile().invoke("Hello"), "The input is of type str. Give a dict"),
        (lambda: BUILDER.compile().astream_events({}), "stream_mode='messages'"),
        (lambda: BUILDER.compile().get_graph().draw_mermaid_png(), "Use draw_mermaid"),
        (lambda: MODEL.with_retry(), "max_retries"),
        (lambda: create_react_agent(MODEL, print), "must be a list"),
        (lambda: create_react_agent(MODEL, system_prompt="Be brief."), "Call it prompt"),
    ],
)
def test_the_error_names_the_fix(mistake, fix):
    with pytest.raises(Exception, match=fix):
        mistake()
