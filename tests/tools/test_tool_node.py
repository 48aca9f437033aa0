import asyncio
import threading
from typing import Annotated

import pydantic
import pytest

from steploop.engine import (
    START,
    AIMessage,
    Command,
    MessagesState,
    RunnableConfig,
    Send,
    StateGraph,
    ToolMessage,
    interrupt,
    record_event,
)
from steploop.tools import (
    InjectedState,
    InjectedStore,
    InjectedToolArg,
    InjectedToolCallId,
    ToolException,
    ToolNode,
    ToolRuntime,
    tool,
    tools_condition,
)
from support.graphs import THREAD, graph, saved


@tool
def divide(a: float, b: float = 1) -> dict:
    """Divide two numbers.

    Args:
        a: The dividend.
    """
    return {"商": a / b}


def calling(*calls, **more):
    listed = [{"name": n, "args": args, "id": f"c{i}"} for i, (n, args) in enumerate(calls)]
    return {"messages": [AIMessage(tool_calls=listed, **more)]}


def test_a_tool_is_described_by_its_function():
    assert (divide.name, divide.description) == ("divide", "Divide two numbers.")
    assert divide.args["a"] == {"type": "number", "description": "The dividend."}
    assert divide.parameters["required"] == ["a"]
    assert divide.invoke({"a": "3", "b": 2}) == divide.invoke("1.5") == divide(3, 2)
    with pytest.raises(ValueError, match="docstring"):
        tool(lambda x: x)


def test_a_tool_may_be_given_its_name_and_schema():
    class Query(pydantic.BaseModel):
        text: str

    shout = tool("shout", description="Shout.", args_schema=Query)(lambda text: text.upper())
    assert (shout.name, shout.invoke({"text": "a"})) == ("shout", "A")


def test_an_empty_list_stays_a_list():
    find = tool("find", description="Find.")(lambda query: [])
    assert ToolNode([find]).invoke(calling(("find", {"query": "x"})))["messages"][0].content == []


def test_every_call_gets_a_result_in_order_whatever_goes_wrong():
    broken = [{"name": "divide", "args": '{"a":', "id": "cut", "error": "cut short"}]
    calls = [("divide", {"a": 1}), ("divide", {"a": 1, "b": 0}), ("divide", {"a": "x"}), ("no", {})]
    state = calling(*calls, invalid_tool_calls=broken)
    results = ToolNode([divide]).invoke(state)["messages"]
    assert [m.tool_call_id for m in results] == ["c0", "c1", "c2", "c3", "cut"]
    assert [m.status for m in results] == ["success"] + ["error"] * 4
    words = [
        '{"商": 1.0}',
        "ZeroDivisionError",
        "a: Input should",
        "Choose from: divide",
        "cut short",
    ]
    assert all(word in result.content for word, result in zip(words, results, strict=True))
    assert (tools_condition(state), tools_condition(results)) == ("tools", "__end__")


def test_errors_can_be_raised_or_reworded():
    state = calling(("divide", {"a": 1, "b": 0}))
    for rule in (False, KeyError):
        with pytest.raises(ZeroDivisionError):
            ToolNode([divide], handle_tool_errors=rule).invoke(state)
    for rule in ("No.", lambda error: "No."):
        assert (
            ToolNode([divide], handle_tool_errors=rule).invoke(state)["messages"][0].text == "No."
        )


def test_calls_overlap_in_sync_and_async_runs():
    meeting = threading.Barrier(2, timeout=10)

    def meet() -> bool:
        """Wait for the other call."""
        return meeting.wait() >= 0

    async def later() -> str:
        """Be async."""
        return "later"

    app = graph("^>tools", MessagesState, tools=ToolNode([meet, later])).compile()
    assert [m.text for m in app.invoke(calling(("meet", {}), ("meet", {})))["messages"][1:]] == [
        "true"
    ] * 2
    result = asyncio.run(app.ainvoke(calling(("meet", {}), ("later", {}), ("meet", {}))))
    assert [m.text for m in result["messages"][1:]] == ["true", "later", "true"]


def test_each_call_has_its_own_question_and_finished_calls_run_once():
    sent = []

    def ask(question: str) -> str:
        """Ask a person."""
        return interrupt(question)

    def send() -> str:
        """Have a side effect."""
        sent.append(1)
        record_event("sent", count=len(sent))
        return "sent"

    app = saved(graph("^>tools", MessagesState, tools=ToolNode([ask, send])))
    calls = calling(("ask", {"question": "a"}), ("send", {}), ("ask", {"question": "b"}))
    first, second = app.invoke(calls, THREAD)["__interrupt__"]
    assert app.invoke(Command(resume={second.id: "B"}), THREAD)["__interrupt__"] == [first]
    done = app.invoke(Command(resume="A"), THREAD)
    assert ([m.text for m in done["messages"][1:]], sent) == (["A", "sent", "B"], [1])


def test_injected_arguments_are_hidden_from_the_model_and_a_command_updates_the_state():
    @tool
    def count(
        messages: Annotated[list, InjectedState("messages")],
        call: Annotated[str, InjectedToolCallId],
        config: RunnableConfig,
    ) -> Command:
        """Count the messages."""
        reply = ToolMessage(config["configurable"]["thread_id"], tool_call_id=call)
        return Command(update={"n": len(messages), "messages": [reply]})

    class Counted(MessagesState):
        n: int

    app = saved(graph("^>tools", Counted, tools=ToolNode([count, divide])))
    with pytest.warns(UserWarning, match=r"takes no \['messages'\]"):
        result = app.invoke(calling(("count", {"messages": []}), ("divide", {"a": 1})), THREAD)
    assert count.args == {}
    assert result["n"] == 1
    assert [m.status for m in result["messages"][1:]] == ["success", "success"]
    assert result["messages"][1].text == "t"


def test_parallel_calls_that_each_send_to_the_parent_all_arrive():
    @tool
    def delegate(job: str) -> Command:
        """Hand a job over."""
        return Command(graph=Command.PARENT, goto=[Send("worker", job)])

    boss = graph("^>tools", MessagesState, tools=ToolNode([delegate])).compile()
    team = graph("^>boss", MessagesState, boss=boss, worker=lambda job: {"messages": job})
    result = team.compile().invoke(calling(("delegate", {"job": "a"}), ("delegate", {"job": "b"})))
    assert [message.content for message in result["messages"][1:]] == ["a", "b"]


def test_calls_may_be_sent_to_the_node_one_by_one():
    builder = StateGraph(MessagesState).add_node(ToolNode([divide]))
    builder.add_conditional_edges(
        START, lambda s: [Send("tools", [call]) for call in s["messages"][-1].tool_calls]
    )
    result = builder.compile().invoke(calling(("divide", {"a": 1}), ("divide", {"a": 2})))
    assert [message.tool_call_id for message in result["messages"][1:]] == ["c0", "c1"]


def test_a_tool_reaches_the_run_and_may_return_an_artifact_and_blocks():
    blocks = [{"type": "text", "text": "found"}]

    @tool(response_format="content_and_artifact", return_direct=True)
    def look(runtime: ToolRuntime[str, dict], store: Annotated[object, InjectedStore()]):
        """Look something up."""
        return blocks, [runtime.context, runtime.tool_call_id, len(runtime.state), store]

    app = graph("^>tools", MessagesState, tools=ToolNode([look])).compile(store="shelf")
    result = app.invoke(calling(("look", {})), context="me")["messages"][-1]
    assert (result.content, result.artifact) == (blocks, ["me", "c0", 1, "shelf"])
    assert look.args == {} and look.return_direct


def test_a_handler_gets_only_the_errors_that_it_is_annotated_with():
    def arithmetic(error: ZeroDivisionError | OverflowError):
        return "no"

    def lookups(error: KeyError):
        return "no"

    state = calling(("divide", {"a": 1, "b": 0}))
    (result,) = ToolNode([divide], handle_tool_errors=arithmetic).invoke(state)["messages"]
    assert result.content == "no"
    with pytest.raises(ZeroDivisionError):
        ToolNode([divide], handle_tool_errors=lookups).invoke(state)


def test_an_argument_that_the_tool_lacks_is_dropped_with_a_warning():
    with pytest.warns(UserWarning, match="'divide' takes no .'why'"):
        assert divide.invoke({"a": 4, "why": "asked"}) == divide(4)


def test_what_cannot_be_a_tool_is_refused_at_once():
    with pytest.raises(TypeError, match="no function"):
        ToolNode([object()])
    with pytest.raises(TypeError, match="pydantic"):
        tool(args_schema="Query")(divide.func)


def test_a_tools_own_message_gets_its_name():
    def note(call: Annotated[str, InjectedToolCallId]):
        """Take a note."""
        return Command(update={"messages": [ToolMessage("ok", tool_call_id=call)]})

    (command,) = ToolNode([note]).invoke(calling(("note", {})))
    assert command.update["messages"][0].name == "note"


def test_an_async_tool_needs_an_async_run():
    @tool
    async def invert(x: int) -> float:
        """Invert a number."""
        return 1 / x

    app = graph("^>tools", MessagesState, tools=ToolNode([invert])).compile()
    state = calling(("invert", {"x": 2}), ("invert", {"x": 0}))
    _, good, bad = asyncio.run(app.ainvoke(state))["messages"]
    assert (good.text, bad.status) == ("0.5", "error")
    with pytest.raises(TypeError, match="'invert' is async"):
        app.invoke(state)


def test_a_raw_result_becomes_text():
    assert ToolMessage(7, tool_call_id="c0").content == "7"


def test_only_deliberate_errors_can_be_shown_to_the_model():
    def refuse() -> str:
        """Say no."""
        raise ToolException("no such city")

    node = ToolNode([refuse, divide], handle_tool_errors=ToolException)
    assert "no such city" in node.invoke(calling(("refuse", {})))["messages"][0].content
    with pytest.raises(ZeroDivisionError):
        node.invoke(calling(("divide", {"a": 1, "b": 0})))


def test_a_tool_takes_a_batch():
    @tool
    def invert(n: int) -> float:
        """One over n."""
        return 1 / n

    assert invert.batch([{"n": 1}, {"n": 2}]) == [1, 0.5]
    half, error = asyncio.run(invert.abatch([{"n": 2}, {"n": 0}], return_exceptions=True))
    assert half == 0.5 and isinstance(error, ZeroDivisionError)


def run_both_ways(node, state):
    return [node.invoke(state), asyncio.run(node.ainvoke(state))]


def test_a_tool_may_return_several_commands_and_messages():
    class Order(MessagesState):
        plan: str
        seats: int

    def upgrade(call: Annotated[str, InjectedToolCallId]):
        """Upgrade."""
        done = ToolMessage("Done.", tool_call_id=call)
        return [Command(update={"plan": "gold"}), done, Command(update={"seats": 3})]

    builder = StateGraph(Order).add_node(ToolNode([upgrade, divide])).add_edge(START, "tools")
    for state in run_both_ways(builder.compile(), calling(("upgrade", {}), ("divide", {"a": 1}))):
        assert (state["plan"], state["seats"]) == ("gold", 3)
        assert [message.name for message in state["messages"][1:]] == ["upgrade", "divide"]


@pytest.mark.parametrize(
    ("handler", "text"), [(True, "locked"), ("Later.", "Later."), (lambda e: f"({e})", "(locked)")]
)
def test_a_tool_may_word_its_own_errors(handler, text):
    @tool(response_format="content_and_artifact")
    def look_up(row: int):
        """Look up."""
        raise ToolException("locked") if row else KeyError(row)

    look_up.handle_tool_error = handler
    look_up.handle_validation_error = lambda error: error.errors()[0]["type"]
    node = ToolNode([look_up], handle_tool_errors=False)
    for update in run_both_ways(node, calling(("look_up", {"row": 1}), ("look_up", {}))):
        seen = [(message.text, message.status) for message in update["messages"]]
        assert seen == [(text, "error"), ("missing", "error")]
    assert look_up.invoke({"row": 1}) == text
    with pytest.raises(KeyError):
        look_up.invoke({"row": 0})


def test_a_state_that_is_a_list_is_injected_as_its_messages():
    def count(
        said: Annotated[list, InjectedState("chat")], other: Annotated[int, InjectedState("n")] = 7
    ):
        """Count."""
        return [len(said), other]

    history = ["Hello", *calling(("count", {}))["messages"]]
    assert ToolNode([count], messages_key="chat").invoke(history)[0].text == "[2, 7]"


def test_a_type_that_the_run_fills_is_filled_although_it_is_marked_as_the_callers():
    def where(
        config: Annotated[RunnableConfig, InjectedToolArg],
        runtime: Annotated[ToolRuntime | None, InjectedToolArg] = None,
    ):
        """Say where."""
        return f"{config['configurable']['site']} {runtime.tool_call_id}"

    asked = calling(("where", {"config": {"configurable": {"site": "made up"}}}))
    with pytest.warns(match="dropped"):
        update = ToolNode([where]).invoke(asked, {"configurable": {"site": "lab"}})
    assert update["messages"][0].text == "lab c0"


def test_calls_that_come_in_a_send_are_given_the_graphs_state():
    def count(said: Annotated[list, InjectedState("messages")]):
        """Count."""
        return said[0].tool_calls[0]["id"]

    def fan_out(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls]

    builder = StateGraph(MessagesState).add_node(ToolNode([count]))
    state = builder.add_conditional_edges(START, fan_out).compile().invoke(calling(("count", {})))
    assert state["messages"][-1].text == "c0"
