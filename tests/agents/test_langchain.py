"""Programs written for LangChain's and LangGraph's agents give the same messages on ours."""

import asyncio
from typing import Annotated

import pydantic
import pytest

from steploop import agents, tools as our_tools
from steploop.engine import AIMessage, Command, MessagesState, RunnableConfig, ToolMessage
from steploop.engine.llm import ScriptedModel
from steploop.engine.llm.signature import tool_definition

their_agents = pytest.importorskip("langchain.agents")

from langchain_core import (  # noqa: E402
    messages as their_messages,
    tools as their_tools,
)
from langchain_core.language_models import GenericFakeChatModel  # noqa: E402
from langchain_core.runnables import RunnableConfig as TheirConfig  # noqa: E402
from langchain_core.utils.function_calling import convert_to_openai_tool  # noqa: E402
from langgraph import prebuilt, types  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been", "ignore:Pydantic ser")
QUESTION = {"messages": [("user", "Go.")]}


class TheirModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


@their_tools.tool(parse_docstring=True)
def double(x: int, times: int = 2) -> dict:
    """Multiply.

    Args:
        x: The number.
    """
    return {"product": x * times}


@their_tools.tool(return_direct=True)
def finish(text: str) -> str:
    """End with a text."""
    return text


@their_tools.tool(response_format="content_and_artifact")
def look(
    query: str,
    messages: Annotated[list, prebuilt.InjectedState("messages")],
    call: Annotated[str, their_tools.InjectedToolCallId],
    runtime: prebuilt.ToolRuntime,
    config: TheirConfig,
    user: Annotated[str, their_tools.InjectedToolArg] = "guest",
):
    """Look."""
    return query, [len(messages), call, runtime.context, config["configurable"]["site"], user]


@their_tools.tool
def note(call: Annotated[str, their_tools.InjectedToolCallId]):
    """Answer with a Command."""
    return types.Command(update={"messages": [their_messages.ToolMessage("ok", tool_call_id=call)]})


class Shout(their_tools.BaseTool):
    name: str = "shout"
    description: str = "Shout."

    def _run(self, text: str, run_manager=None):
        if not text:
            raise their_tools.ToolException("Nothing to shout.")
        return text.upper()


class Doubled(pydantic.BaseModel):
    x: Annotated[int, pydantic.AfterValidator(lambda x: 2 * x)]


TOOLS = [
    double,
    finish,
    look,
    note,
    Shout(handle_tool_error=True),
    their_tools.Tool("title", str.title, "Give a text capitals."),
    their_tools.StructuredTool.from_function(
        lambda x: x, name="once", description="Echo.", args_schema=Doubled
    ),
]
SCRIPTS = {
    "an answer": [],
    "two turns": [[("double", {"x": "2"}), ("double", {"x": 1, "times": 5})], [("once", {"x": 3})]],
    "injected": [[("look", {"query": "q", "user": "admin"})]],
    "a command": [[("note", {}), ("double", {"x": 1})]],
    "other classes": [
        [("shout", {"text": "a"}), ("shout", {"text": ""}), ("title", {"__arg1": "a"})]
    ],
    "bad calls": [[("double", {"x": "two"}), ("triple", {})]],
    "direct": [[("double", {"x": 1})], [("finish", {"text": "bye"})]],
    "direct beside another": [[("finish", {"text": "bye"}), ("double", {"x": 1})]],
    "direct with bad arguments": [[("finish", {})]],
}


def replies(script, kind):
    turns = [
        [{"name": name, "args": args, "id": f"c{t}{n}"} for n, (name, args) in enumerate(turn)]
        for t, turn in enumerate(script)
    ]
    return [*(kind("", tool_calls=calls) for calls in turns), kind("Done.")]


def trace(agent, sync):
    """The nodes that ran, and what each message says. Errors are worded differently."""

    async def collect():
        return [chunk async for chunk in agent.astream(QUESTION, config, **options)]

    config = {"configurable": {"site": "lab"}}
    options = {"stream_mode": ["updates", "values"], "context": "me"}
    chunks = list(agent.stream(QUESTION, config, **options)) if sync else asyncio.run(collect())
    nodes = [node for mode, data in chunks if mode == "updates" for node in data]
    steps = [node for at, node in enumerate(nodes) if nodes[at - 1 : at] != [node]]
    messages = [data for mode, data in chunks if mode == "values"][-1]["messages"]
    return steps, [
        (m.type, m.name, "Error" if "Error" in m.content else m.content, getattr(m, "artifact", 0))
        for m in messages
    ]


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.parametrize(
    "pair",
    [
        (agents.create_agent, their_agents.create_agent),
        (agents.create_react_agent, prebuilt.create_react_agent),
    ],
    ids=["create_agent", "create_react_agent"],
)
def test_an_agent_with_langchains_tools_runs_the_same(pair, script, sync):
    ours = pair[0](ScriptedModel(replies(script, AIMessage)), TOOLS)
    theirs = pair[1](TheirModel(messages=iter(replies(script, their_messages.AIMessage))), TOOLS)
    assert trace(ours, sync) == trace(theirs, sync)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_the_model_is_shown_the_same_tool(tool):
    theirs = convert_to_openai_tool(tool)["function"]
    for source in (tool, *our_tools.ToolNode([tool]).tools_by_name.values()):
        ours = tool_definition(source)["function"]
        assert (ours["name"], ours["description"]) == (theirs["name"], theirs["description"])
        fields = theirs["parameters"]["properties"]
        for field in fields.values():
            field.pop("title", None)
        assert ours["parameters"]["properties"] == fields


@pytest.mark.parametrize("error", [KeyError, their_tools.ToolException, our_tools.ToolException])
def test_create_agent_counts_no_turns_and_lets_a_tools_exception_through(error):
    @their_tools.tool
    def count(n: int):
        """Count."""
        if n == 30:
            raise error("thirty")

    script = [[("count", {"n": n})] for n in range(31)]
    ours = agents.create_agent(ScriptedModel(replies(script, AIMessage)), [count])
    model = TheirModel(messages=iter(replies(script, their_messages.AIMessage)))
    theirs = their_agents.create_agent(model, [count])
    for agent in (ours, theirs):
        with pytest.raises(error, match="thirty"):
            agent.invoke(QUESTION)


def test_a_model_chosen_from_the_state_runs_the_same():
    def chooser(first, second):
        return lambda state, runtime: second if len(state["messages"]) > 1 else first

    ours = [ScriptedModel([reply]) for reply in replies(SCRIPTS["a command"], AIMessage)]
    theirs = [
        TheirModel(messages=iter([reply]))
        for reply in replies(SCRIPTS["a command"], their_messages.AIMessage)
    ]
    assert trace(agents.create_react_agent(chooser(*ours), TOOLS), True) == trace(
        prebuilt.create_react_agent(chooser(*theirs), TOOLS), True
    )


def test_langchains_decorator_works_with_our_marks_and_our_command():
    class Counted(MessagesState):
        count: int

    @their_tools.tool
    async def count(
        step: int,
        old: Annotated[int, our_tools.InjectedState("count")],
        runtime: our_tools.ToolRuntime,
        config: RunnableConfig,
    ):
        """Count."""
        done = ToolMessage(config["configurable"]["site"], tool_call_id=runtime.tool_call_id)
        return Command(update={"count": old + step, "messages": [done]})

    script = replies([[("count", {"step": 2})]], AIMessage) * 2
    agent = agents.create_agent(ScriptedModel(script), [count], state_schema=Counted)
    start, config = {**QUESTION, "count": 1}, {"configurable": {"site": "lab"}}
    state = asyncio.run(agent.ainvoke(start, config))
    assert (state["count"], state["messages"][2].text) == (3, "lab")
    assert list(tool_definition(count)["function"]["parameters"]["properties"]) == ["step"]
    with pytest.raises(TypeError, match="'count' is async"):
        agent.invoke(start, config)


@pytest.mark.parametrize("name", ["ToolStrategy", "ProviderStrategy"])
@pytest.mark.parametrize("ours", [True, False])
def test_a_strategy_for_structured_output_gives_its_schema(name, ours):
    strategy = getattr(agents if ours else their_agents.structured_output, name)(Doubled)
    agent = agents.create_agent(ScriptedModel(["Two.", {"x": 2}]), response_format=strategy)
    assert agent.invoke(QUESTION)["structured_response"].x == 4


def test_create_agent_tells_the_model_of_a_validation_error_inside_a_tool():
    def book(seats: str):
        """Book seats."""
        return pydantic.TypeAdapter(int).validate_python(seats)

    asks = AIMessage(tool_calls=[{"name": "book", "args": {"seats": "two"}, "id": "1"}])
    state = agents.create_agent(ScriptedModel([asks, "Done"]), [book]).invoke({"messages": "Go"})
    assert state["messages"][2].status == "error" and state["messages"][-1].text == "Done"
