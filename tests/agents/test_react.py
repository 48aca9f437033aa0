import asyncio
import itertools
import operator
import subprocess
import sys
from typing import Annotated, TypedDict

import httpx
import pytest
from pydantic import BaseModel

from steploop.agents import AgentState, create_agent, create_react_agent, react_graph
from steploop.engine import (
    END,
    AIMessage,
    Command,
    InMemorySaver,
    JsonFileSaver,
    MessagesState,
    StateGraph,
    ToolMessage,
)
from steploop.engine.llm import ChatModel, EmptyReplyError, ScriptedModel
from steploop.tools import InputError, Memory, ToolNode, file_tools, memory_tools, tool
from support.endpoint import Endpoint, Reply, call

THREAD = {"configurable": {"thread_id": "t"}}
HELLO = {"messages": [("user", "Hello")]}


@tool
def double(x: int) -> int:
    """Double a number."""
    if x < 0:
        raise ValueError("no negatives")
    return 2 * x


def calls(*pairs):
    return AIMessage(tool_calls=[{"name": name, "args": args} for name, args in pairs])


def doubling(*numbers):
    return calls(*(("double", {"x": x}) for x in numbers))


def tireless():
    return ScriptedModel(map(doubling, itertools.count()))


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize("approve", [[], ["save_note"]])
@pytest.mark.parametrize("sync", [True, False])
def test_it_calls_tools_until_it_answers(sync, approve):
    model = ScriptedModel([doubling(2, -1), calls(("nope", {})), "Four"])
    agent = create_react_agent(model, [double], prompt="Be brief.", approve=approve)
    state = agent.invoke(HELLO) if sync else asyncio.run(agent.ainvoke(HELLO))
    four, error, unknown = results(state)
    assert four == "4" and "no negatives" in error and "no tool 'nope'" in unknown
    assert (state["messages"][-1].text, state["stop_reason"]) == ("Four", "answered")
    assert state["tokens"] == model.usage["total_tokens"]
    assert model.prompts[0][0].text == "Be brief."
    assert set(agent.builder.nodes) == {"agent", "tools"}


def test_at_the_cap_it_answers_without_tools_and_the_next_task_starts_afresh():
    numbers = itertools.count()

    def script(body):
        return Reply("", [call("double", {"x": next(numbers)})]) if "tools" in body else "Enough"

    with Endpoint(script) as endpoint:
        model = ChatModel("m", base_url=endpoint.url).bind_tools([double])
        agent = create_react_agent(model, [double], max_turns=15, checkpointer=InMemorySaver())
        for task in (1, 2):
            state = agent.invoke(HELLO, THREAD)
            assert (len(results(state)), state["stop_reason"]) == (15 * task, "max_turns")
            assert state["messages"][-1].text == "Enough"


@pytest.mark.parametrize("last", [doubling(1), EmptyReplyError("nothing")])
def test_a_model_that_will_not_answer_still_ends_with_no_open_call(last):
    state = create_react_agent(ScriptedModel([doubling(0), last]), [double], max_turns=1).invoke(
        HELLO
    )
    assert results(state) == ["0"] and not state["messages"][-1].tool_calls
    assert "limit on turns" in state["messages"][-1].text


def test_the_token_cap():
    state = create_react_agent(tireless(), [double], max_total_tokens=2000).invoke(HELLO)
    spent = [m.usage_metadata["total_tokens"] for m in state["messages"] if m.type == "ai"]
    assert state["stop_reason"] == "max_total_tokens"
    assert sum(spent[:-2]) < 2000 <= sum(spent[:-1])


@pytest.mark.parametrize(("asked", "turns", "why"), [(3, 3, "turn_limit"), (99, 5, "max_turns")])
def test_the_model_can_lower_the_limit_but_not_raise_it(asked, turns, why):
    setting = calls(*[("set_turn_limit", {"turns": asked})] * 2)
    model = ScriptedModel([setting, *map(doubling, range(20))])
    agent = create_react_agent(model, [double], max_turns=5, checkpointer=InMemorySaver())
    state = agent.invoke(HELLO, THREAD)
    assert (state["turns"], state["stop_reason"]) == (turns + 1, why)
    assert agent.invoke(HELLO, THREAD)["stop_reason"] == "max_turns"


@pytest.mark.parametrize(
    ("numbers", "ran", "why"),
    [([1], 3, "repeated_call"), ([1, 2], 6, "repeated_call"), ([1, 1, 2, 3], 12, "max_turns")],
)
def test_repeating_calls_are_stopped(numbers, ran, why):
    model = ScriptedModel(map(doubling, itertools.cycle(numbers)))
    state = create_react_agent(model, [double], max_turns=12).invoke(HELLO)
    assert (len(results(state)), state["stop_reason"]) == (ran, why)


@pytest.mark.parametrize("create", [create_react_agent, create_agent])
@pytest.mark.parametrize("changes", ["content", "artifact"])
def test_a_call_repeats_only_once_its_result_does(create, changes):
    pages = []

    @tool(response_format="content_and_artifact")
    def turn_page():
        """Read on."""
        pages.append(min(len(pages), 9))
        return (pages[-1], None) if changes == "content" else ("Loaded.", pages[-1])

    create(ScriptedModel(lambda _: calls(("turn_page", {}))), [turn_page]).invoke(HELLO)
    assert pages == [*range(10), 9, 9]


@pytest.mark.parametrize("cause", ["crash", "pause"])
def test_a_call_left_open_is_closed(cause):
    model = ScriptedModel([doubling(-1), "Fine", "Still fine"])
    tools = ToolNode([double], handle_tool_errors=False)
    approve = ["double"] if cause == "pause" else []
    agent = create_react_agent(model, tools, approve=approve, checkpointer=InMemorySaver())
    if cause == "crash":
        with pytest.raises(ValueError, match="negatives"):
            agent.invoke(HELLO, THREAD)
    else:
        agent.invoke(HELLO, THREAD)
    agent.invoke(HELLO, THREAD)
    messages = agent.invoke(HELLO, THREAD)["messages"]
    assert [m.type for m in messages] == ["human", "ai", "tool", "human", "ai", "human", "ai"]
    assert messages[2].status == "error" and "cut off" in model.prompts[1][2].text
    assert list(tools.tools_by_name) == ["double"]


def test_each_call_is_accepted_edited_or_rejected_before_any_runs():
    ran = []

    @tool
    def pay(amount: int, to: str = "shop") -> str:
        """Pay."""
        ran.append((amount, to))
        return "paid"

    payments = [("pay", {"amount": n, "to": "bank"}) for n in (1, 2, 3)]
    model = ScriptedModel([calls(*payments, ("save_note", {"key": "k", "text": "v"})), "Done"])
    agent = create_react_agent(model, [pay], approve=["pay"], checkpointer=InMemorySaver())
    state = agent.invoke(HELLO, THREAD)
    for amount, answer in [
        (1, "accept"),
        (2, "hmm"),
        (2, {"action": "edit", "args": {"amount": 20}}),
        (3, {"action": "reject", "reason": "too much"}),
    ]:
        [pause] = state["__interrupt__"]
        assert pause.value["args"]["amount"] == amount and ran == []
        state = agent.invoke(Command(resume=answer), THREAD)
    assert sorted(ran) == [(1, "bank"), (20, "bank")] and state["notes"] == {"k": "v"}
    sent = str(model.requests[-1]["messages"])
    assert "rejected this call: too much" in sent and "20" in sent
    made = state["messages"][1].tool_calls
    assert [each["args"].get("amount") for each in made] == [1, 20, 3, None]
    assert {m.tool_call_id for m in state["messages"][2:-1]} == {each["id"] for each in made}


def test_approval_crosses_processes(tmp_path):
    script = """
import sys
from steploop.agents import AgentState, create_react_agent
from steploop.engine import AIMessage, JsonFileSaver
from steploop.engine.llm import ScriptedModel
def double(x: int): "Double."
model = ScriptedModel([AIMessage(tool_calls=[{"name": "double", "args": {"x": 21}}])])
agent = create_react_agent(model, [double], approve=["double"], checkpointer=JsonFileSaver(sys.argv[1]))
agent.invoke({"messages": "Hello"}, {"configurable": {"thread_id": "t"}})
"""  # noqa: E501
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    saver = JsonFileSaver(tmp_path)
    agent = create_react_agent(ScriptedModel("Ok"), [double], approve="double", checkpointer=saver)
    assert results(agent.invoke(Command(resume="accept"), THREAD)) == ["42"]


class Audited(MessagesState):
    log: Annotated[list[str], operator.add]


def test_nodes_can_be_inserted_anywhere_and_do_not_skip_approval():
    detours = {"agent": "count", "tools": "audit", END: "validate"}
    graph = react_graph(
        tireless(), [double], max_turns=2, approve=["double"], detours=detours, state_schema=Audited
    )
    for target, name in detours.items():
        graph.add_node(name, lambda state, name=name: {"log": [name]})
        graph.add_edge(name, target)
    agent = graph.compile(InMemorySaver())
    assert results(agent.invoke(HELLO, THREAD)) == []
    agent.invoke(Command(resume=True), THREAD)
    log = agent.invoke(Command(resume=True), THREAD)["log"]
    assert log == ["count", "audit", "count", "audit", "count", "validate"]


@pytest.mark.parametrize("summarize", [False, True])
def test_the_cap_holds_against_a_node_that_always_sends_the_answer_back(summarize):
    def script(messages):
        return "Summary" if "Update the summary" in messages[0].text else "Wrong"

    model = ScriptedModel(script)
    graph = react_graph(model, max_turns=3, window=1, summarize=summarize, detours={END: "check"})
    graph.add_node("check", lambda state: {"messages": [("system", "Try again.")]})
    agent = graph.add_edge("check", "summarize" if summarize else "agent").compile(InMemorySaver())
    for task in (1, 2):
        state = agent.invoke(HELLO, THREAD)
        assert (state["stop_reason"], state["turns"]) == ("max_turns", 4)
        assert list(map(script, model.prompts)).count("Wrong") == 4 * task


class Answer(BaseModel):
    value: int


def test_langgraph_hooks_prompt_function_and_response_format(tmp_path):
    model, seen = ScriptedModel([doubling(2), "Four", {"value": 4}]), []
    agent = create_react_agent(
        model,
        [double],
        prompt=lambda state, config: [
            ("system", config["configurable"]["thread_id"]),
            *state["messages"],
        ],
        pre_model_hook=lambda state: {"llm_input_messages": [("user", "Redacted")]},
        post_model_hook=lambda state: seen.append(state["turns"]),
        response_format=Answer,
        checkpointer=JsonFileSaver(tmp_path),
    )
    agent.invoke(HELLO, THREAD)
    assert [message.text for message in model.prompts[0]] == ["t", "Redacted"] and seen == [1, 2]
    assert agent.get_state(THREAD).values["structured_response"] == Answer(value=4)
    assert [message.text for message in model.prompts[-1][:-1]] == ["t", "Redacted", "Four"]
    assert agent.get_state(THREAD).values["llm_input_messages"] is None


def test_memory_tools_follow_the_user_of_the_run(tmp_path):
    tools = memory_tools(Memory(tmp_path / "memory"))

    def run(user, name, **args):
        agent = create_react_agent(ScriptedModel([calls((name, args)), "Ok"]), tools)
        return results(agent.invoke(HELLO, {"configurable": {"user_id": user}}))[0]

    run("a", "remember", fact="Likes green tea")
    assert "green tea" in run("a", "recall", query="tea")
    assert run("b", "recall", query="tea") == "Nothing."
    assert "user_id is empty" in run(None, "recall", query="tea")


@pytest.mark.parametrize(
    "options",
    [
        {"max_turns": 0},
        {"window": "3"},
        {"approve": ["dubble"]},
        {"detours": {"tool": "x"}},
        {"state_schema": Answer},
        {"state_schema": TypedDict("Clash", {"notes": list[str]})},
        {"state_schema": TypedDict("Clash", {"turns": int})},
        {"prompt": asyncio.sleep},
        {"context_tokens": 100},
    ],
)
def test_bad_options_are_refused_before_any_request(options):
    model = tireless()
    with pytest.raises(InputError):
        create_react_agent(model, [double], **options).invoke(HELLO)
    assert model.requests == []


@pytest.mark.parametrize("denied", [1, 2])
@pytest.mark.parametrize("place", ["hook", "detour"])
def test_a_call_that_a_node_has_answered_is_not_run_and_the_others_are(place, denied):
    def deny(state):
        ids = [each["id"] for each in state["messages"][-1].tool_calls[:denied]]
        return {"messages": [ToolMessage("No", tool_call_id=each) for each in ids]}

    model = ScriptedModel([doubling(1, 2), "Done"])
    if place == "hook":
        graph = react_graph(model, [double], post_model_hook=deny)
    else:
        graph = react_graph(model, [double], detours={"tools": "deny"})
        graph.add_node(deny).add_edge("deny", "tools")
    state = graph.compile().invoke(HELLO)
    assert results(state) == (["No", "4"] if denied == 1 else ["No", "No"])
    assert state["messages"][-1].text == "Done"


def test_more_of_langgraphs_arguments():
    model = ScriptedModel(["Four", {"value": 4}])
    agent = create_react_agent(
        model,
        [double],
        prompt=lambda state, *, store, runtime: f"{store['tone']} {runtime.context['to']}",
        response_format=("Only the number.", Answer),
        store={"tone": "Be brief,"},
        name="sums",
        version="v1",
    )
    state = agent.invoke(HELLO, context={"to": "please"})
    assert model.prompts[0][0].text == "Be brief, please" and state["messages"][-1].name == "sums"
    assert model.prompts[1][-1].text == "Only the number."
    assert state["structured_response"] == Answer(value=4)
    with pytest.raises(InputError, match="not a dict"):
        create_react_agent({"model": "m"})


class OwnSummary(MessagesState):
    summary: str


class Extended(AgentState):
    extra: int


@pytest.mark.parametrize("schema", [OwnSummary, Extended])
def test_a_summary_of_the_users_own_is_left_alone(schema):
    model = ScriptedModel("Ok")
    state = create_react_agent(model, state_schema=schema).invoke({**HELLO, "summary": "Mine"})
    assert state["summary"] == "Mine" and [m.text for m in model.prompts[0]] == ["Hello"]


def offered(request):
    return [each.get("function", each).get("name") for each in request.get("tools", [])]


@pytest.mark.parametrize("sync", [True, False])
def test_a_function_chooses_the_model_and_its_tools_for_each_turn(sync):
    small = ScriptedModel([doubling(2)])
    large = ScriptedModel(["Four", {"value": 4}])

    def choose(state, runtime):
        return large if len(state["messages"]) > runtime.context else small.bind_tools([double])

    async def achoose(state, runtime):
        return choose(state, runtime)

    agent = create_react_agent(choose if sync else achoose, [double], response_format=Answer)
    state = agent.invoke(HELLO, context=1) if sync else asyncio.run(agent.ainvoke(HELLO, context=1))
    assert results(state) == ["4"] and state["structured_response"] == Answer(value=4)
    assert offered(small.requests[0])[:2] == ["double", "read_back"]
    assert offered(large.requests[0]) == []
    with pytest.raises(TypeError, match="async"):
        create_react_agent(achoose).invoke(HELLO)


def test_a_chosen_model_keeps_to_its_own_context_size():
    model = ScriptedModel("Ok", context_size=1000)
    create_react_agent(lambda state: model).invoke({"messages": ["word " * 5000, "Well?"]})
    assert 100 < model.prompts[0][0].text.count("word") < 750


def test_a_direct_result_ends_one_task_and_not_the_next():
    direct = tool("direct", return_direct=True)(double.func)
    model = ScriptedModel([calls(("direct", {"x": 1})), doubling(2), "Four"])
    agent = create_react_agent(model, [double, direct], checkpointer=InMemorySaver())
    state = agent.invoke(HELLO, THREAD)
    assert (state["messages"][-1].text, state["stop_reason"]) == ("2", "return_direct")
    state = agent.invoke(HELLO, THREAD)
    assert (state["messages"][-1].text, state["stop_reason"]) == ("Four", "answered")


def test_create_agent_sends_the_whole_history_and_only_the_given_tools():
    model, long = ScriptedModel([doubling(2), "Four"]), "word " * 20_000
    agent = create_agent(
        model,
        [double, {"type": "web_search"}],
        system_prompt="Be brief.",
        checkpointer=InMemorySaver(),
        interrupt_before=["tools"],
    )
    agent.invoke({"messages": long}, THREAD)
    assert [list(update) for update in agent.stream(None, THREAD)] == [["tools"], ["model"]]
    assert [message.text for message in model.prompts[0]] == ["Be brief.", long]
    assert offered(model.requests[0]) == ["double", None]
    with pytest.raises(InputError, match="Middleware"):
        create_agent(model, middleware=[object()])


def test_create_agent_tells_the_model_what_our_own_tools_refuse(tmp_path):
    model = ScriptedModel([calls(("read_file", {"path": "no"}), ("read_back", {"ref": 9})), "Ok"])
    state = create_agent(model, file_tools(tmp_path), context_tokens=4000).invoke(HELLO)
    assert [message.status for message in state["messages"][2:4]] == ["error", "error"]


def test_create_agent_as_a_node_leaves_the_outer_graphs_keys_alone():
    class Ticket(MessagesState):
        task_id: str
        notes: list[str]

    agent = create_agent(ScriptedModel([doubling(2), "Four", "Hi"]), [double])
    app = StateGraph(Ticket).add_node("agent", agent).set_entry_point("agent")
    result = app.compile(InMemorySaver()).invoke(
        {**HELLO, "task_id": "T-1", "notes": ["urgent"]}, {"configurable": {"thread_id": "1"}}
    )
    assert result.pop("messages")[-1].text == "Four"
    assert result == {"task_id": "T-1", "notes": ["urgent"]}
    assert list(agent.invoke(HELLO)) == ["messages"]


def test_as_a_node_an_agent_shares_its_counters_only_with_a_state_that_extends_its_own():
    class Game(MessagesState):
        task_id: str
        turns: int
        tokens: list[str]
        notes: str

    def played(schema, values):
        agent = create_react_agent(ScriptedModel([doubling(2), "Four"]), [double])
        app = StateGraph(schema).add_node("agent", agent).set_entry_point("agent").compile()
        return app.invoke({**HELLO, **values})

    game = {"task_id": "T-1", "turns": 40, "tokens": ["hat"], "notes": "private"}
    assert played(Game, game).items() >= game.items()
    assert played(AgentState, {})["turns"] == 2


def test_a_models_name_leads_to_our_endpoint_or_else_to_its_provider(monkeypatch):
    with Endpoint(lambda body: "Hi") as ours, Endpoint(lambda body: "Hi") as provider:
        monkeypatch.setenv("OLLAMA_HOST", provider.origin)
        monkeypatch.setenv("OPENAI_BASE_URL", ours.url)
        create_react_agent("ollama:a").invoke(HELLO)
        create_agent("llama:8b").invoke(HELLO)
        create_agent("ollama:b").invoke(HELLO)
        monkeypatch.delenv("OPENAI_BASE_URL")
        create_react_agent("ollama:c").invoke(HELLO)
    assert [body["model"] for body in ours.requests] == ["ollama:a", "llama:8b"]
    assert [body["model"] for body in provider.requests] == ["b", "c"]


@pytest.mark.parametrize(("verdict", "last"), [("accept", "2"), ("reject", "Sorry")])
def test_a_direct_call_ends_the_task_only_if_it_is_approved(verdict, last):
    direct = tool(return_direct=True)(double.func)
    model = ScriptedModel([doubling(1), "Sorry"])
    agent = create_react_agent(model, [direct], approve=["double"], checkpointer=InMemorySaver())
    agent.invoke(HELLO, THREAD)
    assert agent.invoke(Command(resume=verdict), THREAD)["messages"][-1].text == last


@pytest.mark.parametrize("create, keeps", [(create_react_agent, True), (create_agent, False)])
def test_a_model_keeps_how_its_tools_were_bound_where_langgraph_does(create, keeps):
    model, tools = ScriptedModel([doubling(1)]), [tool(return_direct=True)(double.func)]
    create(model.bind_tools(tools, tool_choice="double", strict=True), tools).invoke(HELLO)
    (body,) = model.requests
    assert ("tool_choice" in body, "strict" in body["tools"][0]["function"]) == (keeps, keeps)


def test_a_forced_tool_does_not_keep_a_stopped_run_from_its_answer():
    model = ScriptedModel([doubling(1), "Two"]).bind_tools([double], tool_choice="any")
    state = create_react_agent(model, [double], max_turns=1).invoke(HELLO)
    assert (state["messages"][-1].text, state["stop_reason"]) == ("Two", "max_turns")


@pytest.mark.parametrize("schema", [list[int], {"type": "array", "items": {"type": "integer"}}])
def test_a_response_format_is_anything_that_structured_output_takes(schema):
    agent = create_react_agent(ScriptedModel(["One", {"value": [1]}]), response_format=schema)
    assert agent.invoke(HELLO)["structured_response"] == [1]


def test_an_async_run_makes_every_call_with_the_async_client():
    def refuse(request):
        raise AssertionError("This is the blocking client.")

    blocking = httpx.Client(transport=httpx.MockTransport(refuse))
    with Endpoint(["One", {"value": 1}]) as server, blocking:
        model = ChatModel("m", server.url, http_client=blocking)
        state = asyncio.run(create_react_agent(model, response_format=int).ainvoke(HELLO))
    assert state["structured_response"] == 1


@pytest.mark.parametrize("form", ["pair", "list", "LangChain's", "from a function", "prompt value"])
def test_a_system_prompt_in_any_form_stays_when_old_messages_go(form):
    theirs = pytest.importorskip("langchain_core.messages").SystemMessage("Be brief.")
    value = pytest.importorskip("langchain_core.prompt_values").ChatPromptValue(messages=[theirs])
    prompt = {
        "pair": ("system", "Be brief."),
        "list": [theirs],
        "LangChain's": theirs,
        "from a function": lambda state: theirs,
        "prompt value": lambda state: value,
    }[form]
    model, history = ScriptedModel(["OK"]), ["a", AIMessage("b"), "c", AIMessage("d"), "e"]
    create_react_agent(model, prompt=prompt, window=1).invoke({"messages": history})
    assert model.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}


def test_the_result_of_a_call_with_no_id_reaches_the_model():
    asked, model = doubling(2), ScriptedModel(["OK"])
    model.invoke(["Hi", asked, *ToolNode([double]).invoke([asked])])
    assert [turn["content"] for turn in model.requests[0]["messages"][2:]] == ["4"]


def test_the_blocks_of_a_system_prompt_reach_the_server_with_their_cache_control():
    cached = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    with Endpoint([Reply("", [call("double", {"x": 1})]), "Two"]) as server:
        model, prompt = ChatModel("m", server.url), [{"role": "system", "content": [cached]}]
        create_react_agent(model, [double], prompt=prompt, max_turns=1).invoke(HELLO)
    first, last = (body["messages"][0]["content"] for body in server.requests)
    assert first == [cached]
    assert last[0] == cached and last[1]["text"].startswith("Use no more tools")


def test_an_answer_that_the_output_cap_cut_is_not_called_answered():
    with Endpoint(Reply("The dose is 1", finish_reason="length")) as endpoint:
        state = create_react_agent(ChatModel("m", endpoint.url)).invoke(HELLO)
    assert (state["messages"][-1].text, state["stop_reason"]) == ("The dose is 1", "truncated")


def test_a_summary_is_not_streamed_with_the_answer():
    agent = create_react_agent(ScriptedModel(["Summary", "Answer"]), window=1, summarize=True)
    chat = {"messages": ["a", ("ai", "b"), "c", ("ai", "d"), "e"]}
    assert "".join(m.text for m, _ in agent.stream(chat, stream_mode="messages")) == "Answer"


@pytest.mark.parametrize("listed", [[], [{"type": "web_search"}]])
def test_a_bound_tool_that_the_provider_runs_is_kept(listed):
    with Endpoint() as endpoint:
        model = ChatModel("m", endpoint.url).bind_tools([double, {"type": "web_search"}])
        create_react_agent(model, [double, *listed], own_tools=False).invoke(HELLO)
    assert [each["type"] for each in endpoint.requests[0]["tools"]] == ["function", "web_search"]
