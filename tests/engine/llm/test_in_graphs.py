"""The model inside a node, and the scripted model beside the real one."""

import asyncio
from threading import Event

import pytest

from steploop.agents import create_react_agent
from steploop.engine import START, JsonFileSaver, MessagesState, StateGraph, context, llm
from steploop.engine.messages import AIMessage, HumanMessage
from steploop.tools import tool
from support.endpoint import Error, Reply

THREAD = {"configurable": {"thread_id": "t"}}


def chat_graph(node, **options):
    return (
        StateGraph(MessagesState).add_node("chat", node).add_edge(START, "chat").compile(**options)
    )


@pytest.fixture(params=["served", "scripted"])
def model(request, serve):
    if request.param == "served":
        return serve(["one two three", Error(401)])[0]
    return llm.ScriptedModel(["one two three", llm.AuthenticationError("No")])


def test_invoke_streams_when_someone_listens(model):
    graph = chat_graph(lambda state: {"messages": [model.invoke(state["messages"])]})
    items = list(graph.stream({"messages": ["Hi"]}, stream_mode=["messages", "values"]))
    chunks = [item[0] for mode, item in items if mode == "messages"]
    reply = items[-1][1]["messages"][-1]
    assert [chunk.content for chunk in chunks] == ["one ", "two ", "three", ""]
    assert {chunk.id for chunk in chunks} == {reply.id} and type(reply) is AIMessage


def test_each_call_is_recorded_with_its_prompt_and_reply(model):
    question, seen = HumanMessage("Hi"), []

    def node(state):
        seen.append(model.invoke([question]))
        with pytest.raises(llm.AuthenticationError):
            model.invoke([question])
        seen.extend(context.running_task().events)

    chat_graph(node).invoke({"messages": []})
    reply, good, bad = seen
    assert good["prompt"][0] is question and good["reply"] is reply and good["error"] is None
    assert (good["kind"], good["usage"]) == ("model", reply.usage_metadata)
    assert bad["reply"] is None and "STEPLOOP_API_KEY" in bad["error"]


def test_an_echoed_key_never_reaches_the_journal(serve, tmp_path):
    key = "sk-made-up-0123456789"
    model, _ = serve([Reply(f"You sent {key}"), Error(401, f"Wrong key {key}")], api_key=key)
    graph = chat_graph(
        lambda state: {"messages": [model.invoke(state["messages"])]},
        checkpointer=JsonFileSaver(tmp_path),
    )
    graph.invoke({"messages": ["Hi"]}, THREAD)
    with pytest.raises(llm.AuthenticationError):
        graph.invoke({"messages": ["Again"]}, THREAD)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"You sent [key]" in stored and key.encode() not in stored


def test_a_stream_left_early_is_counted_and_the_model_goes_on(serve):
    model, _ = serve("one two three")
    stream = model.stream("Hi")
    assert next(stream).content == "one "
    stream.close()
    assert model.usage["estimated"] and model.usage["output_tokens"]
    assert model.invoke("Hi").content == "one two three"


def test_ctrl_c_ends_a_reply_that_a_node_is_streaming(serve):
    model, _ = serve("one two three")
    gone, ended, read = Event(), Event(), []

    def node(state):
        try:
            for chunk in model.stream("Hi"):
                read.append(chunk.content)
                gone.wait(60)
        finally:
            ended.set()

    chunks = chat_graph(node).stream({"messages": []}, stream_mode="messages")
    next(chunks)
    with pytest.raises(KeyboardInterrupt):
        chunks.throw(KeyboardInterrupt())
    gone.set()
    assert ended.wait(60) and read == ["one "]


def test_the_scripted_model_plays_calls_in_every_way(ask):
    calls = [{"name": "f", "args": {"a": 1}, "id": "1"}, {"name": "g", "args": {}, "id": "2"}]
    usage = {"input_tokens": 5, "output_tokens": 2}
    model = llm.ScriptedModel([AIMessage("So", tool_calls=calls, usage_metadata=usage)])
    reply = ask(model.bind_tools([{"name": "f"}]))
    assert (reply.content, reply.tool_calls, model.usage["total_tokens"]) == ("So", calls, 7)
    with pytest.raises(llm.SetupError, match="no replies left"):
        ask(model)


def test_a_script_may_be_a_function():
    model = llm.ScriptedModel(lambda messages: messages[-1].text.upper())
    assert model.invoke([("user", "hi")]).content == "HI"
    assert model.prompts == [[HumanMessage("hi")]]


def labelled_stream(graph_type, model, config):
    """What the `messages` stream shows of a plain, a labelled and a private call."""

    def node(state):
        model.invoke("Hi")
        labelled = model.with_config(tags=["bound"], metadata={"draft": 1})
        labelled.invoke("Hi", {"tags": ["given"]})
        model.invoke("Hi", {"tags": ["nostream"]})
        return {"messages": [model.with_config({"tags": ["nostream"]}).invoke("Hi")]}

    graph = graph_type(MessagesState).add_node("chat", node).add_edge(START, "chat").compile()
    return [
        (chunk.content, set(data.get("tags", ())), data.get("draft"), data["langgraph_node"])
        for chunk, data in graph.stream({"messages": []}, config, stream_mode="messages")
        if chunk.content
    ]


def test_tags_label_a_calls_chunks_and_nostream_hides_them():
    model = llm.ScriptedModel(["plain", "labelled", "private", "returned whole"])
    assert labelled_stream(StateGraph, model, {}) == [
        ("plain", set(), None, "chat"),
        ("labelled", {"bound", "given"}, 1, "chat"),
        ("returned whole", set(), None, "chat"),
    ]


@pytest.mark.parametrize("config", [{}, {"tags": ["run"]}, {"tags": ["nostream"]}])
def test_tags_are_streamed_as_langgraph_streams_them(config):
    theirs = pytest.importorskip("langgraph.graph")
    from langchain_core.language_models import GenericFakeChatModel

    def their_graph(_):
        return theirs.StateGraph(theirs.MessagesState)

    expected = labelled_stream(their_graph, GenericFakeChatModel(messages=iter("abcd")), config)
    assert labelled_stream(StateGraph, llm.ScriptedModel(list("abcd")), config) == expected


def test_a_private_call_stays_private_when_it_is_streamed_or_structured():
    model = llm.ScriptedModel(["a secret", [1], [2]], tags=["nostream"])

    def node(state):
        assert sum(model.stream("Hi")).content == "a secret"
        assert model.with_structured_output(list[int]).invoke("Hi") == [1]
        public = llm.ScriptedModel([[2]]).with_structured_output(list[int])
        assert public.with_config(tags=["nostream"]).invoke("Hi") == [2]

    assert list(chat_graph(node).stream({"messages": []}, stream_mode="messages")) == []


@pytest.mark.parametrize(
    "setting, streamed", [(True, [False] * 2), ("tool_calling", [True, False])]
)
def test_streaming_can_be_switched_off_on_the_wire(serve, setting, streamed):
    model, server = serve("a b", disable_streaming=setting)
    for each in (model, model.bind_tools([{"name": "f"}])):
        assert sum(each.stream("Hi")).content == "a b"
    assert ["stream" in body for body in server.requests] == streamed


def test_a_runs_callbacks_get_a_warning():
    with pytest.warns(UserWarning, match="`callbacks` is ignored"):
        chat_graph(lambda state: None).invoke({"messages": []}, {"callbacks": [object()]})


@pytest.mark.parametrize(
    "result, images",
    [
        (["A plot", {"type": "image", "base64": "A" * 400_000, "mime_type": "image/png"}], 1),
        ([{"type": "image", "url": "http://images.invalid/a.png", "title": "A search hit"}], 0),
    ],
)
def test_an_agent_shows_the_model_a_tools_image_but_not_a_record_of_one(result, images):
    def plot():
        """Draw."""
        return result

    model = llm.ScriptedModel([AIMessage(tool_calls=[{"name": "plot", "args": {}}]), "OK"])
    create_react_agent(model, [plot]).invoke({"messages": ["Hi"]})
    sent = str(model.requests[1]["messages"])
    assert sent.count("'type': 'image_url'") == images and ("A plot" in sent or "hit" in sent)


def test_the_tags_of_a_tools_call_reach_its_model_and_no_later_call():
    model, private = llm.ScriptedModel(lambda messages: messages[0].text), {"tags": ["nostream"]}

    @tool
    def judge(text: str) -> str:
        """Judge a text."""
        return model.invoke(text).text

    def node(state):
        judge.invoke("secret", private)
        judge.batch(["secret"], private)
        asyncio.run(judge.ainvoke("secret", private))
        judge.invoke("public")

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    chunks = graph.stream({"messages": []}, stream_mode="messages")
    assert "".join(chunk.content for chunk, _ in chunks) == "public"


@pytest.mark.parametrize("subgraphs", [False, True])
def test_an_agent_that_a_node_consults_in_private_streams_nothing(subgraphs):
    agent = create_react_agent(llm.ScriptedModel(lambda messages: messages[-1].text), [])
    private = {"tags": ["nostream"]}

    @tool
    def consult(text: str) -> str:
        """Ask the agent."""
        return agent.invoke({"messages": [text]})["messages"][-1].text

    def node(state):
        agent.invoke({"messages": ["secret"]}, private)
        asyncio.run(agent.ainvoke({"messages": ["secret"]}, private))
        agent.with_config(private).invoke({"messages": ["secret"]})
        consult.invoke("secret", private)
        asyncio.run(consult.ainvoke("secret", private))
        consult.invoke("public")

    items = chat_graph(node).stream({"messages": []}, stream_mode="messages", subgraphs=subgraphs)
    shown = [item[1][0].content if subgraphs else item[0].content for item in items]
    assert "".join(shown) == ("public" if subgraphs else "")
