"""LangChain's names and objects. Providers' addresses are only compared: nothing goes to them."""

import asyncio

import pytest

from steploop.engine import (
    START,
    InMemoryStore,
    MessagesState,
    StateGraph,
    convert_to_openai_messages,
    llm,
    trim_messages,
)
from support.endpoint import Endpoint, Reply, call


def look(place: str):
    """Look somewhere."""


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "m", "temperature": 0, "max_retries": None, "timeout": None, "seed": 3},
        {"model_name": "m", "max_completion_tokens": 9, "stop_sequences": ["x"], "store": False},
        {"model": "m", "model_kwargs": {"user": "u"}, "extra_body": {"top_k": 2}},
        {"model": "m", "organization": "org", "default_query": {"api-version": "1"}},
        {"model": "m", "reasoning": {"effort": "low"}, "max_tokens": 20, "verbosity": "low"},
    ],
)
def test_chat_openai_asks_and_reads_as_langchains_does(settings):
    real = pytest.importorskip("langchain_openai")
    with Endpoint(Reply("So", [call("look", {"place": "up"}, "1")], usage=False)) as server:
        connection = {"openai_api_base": server.url, "openai_api_key": "k-1"}
        llm.ChatOpenAI(**connection, **settings).invoke("Hi")
        theirs = real.ChatOpenAI(**connection, **settings)
        ours = llm.ChatOpenAI(**connection, **settings).bind_tools([look]).invoke("Hi")
        reply = theirs.invoke("Hi")
    first, _, second = server.requests
    only_one_sends = {"stream", "store", "include"}
    assert {key: first[key] for key in first.keys() - only_one_sends} == {
        key: second[key] for key in second.keys() - only_one_sends
    }
    assert server.paths[0] == server.paths[2]
    for name in ("authorization", "openai-organization"):
        assert server.headers[0].get(name) == server.headers[2].get(name)
    assert (ours.text, ours.tool_calls[0]["args"]) == (reply.text, reply.tool_calls[0]["args"])


def test_openai_embeddings_give_what_langchains_give():
    real = pytest.importorskip("langchain_openai")
    with Endpoint() as server:
        settings = {"base_url": server.url, "api_key": "k-1", "chunk_size": 2}
        ours, theirs = (
            kind(**settings, check_embedding_ctx_length=False).embed_documents(["a", "b", "c"])
            for kind in (llm.OpenAIEmbeddings, real.OpenAIEmbeddings)
        )
    sent = [(body["model"], body["input"]) for body in server.embedding_requests]
    assert ours == theirs and sent[:2] == sent[2:]


@pytest.mark.parametrize(
    "name, settings, model, url",
    [
        ("openai:gpt-5", {}, "gpt-5", "https://api.openai.com/v1"),
        ("ft:gpt-4o:lab::1", {}, "ft:gpt-4o:lab::1", "https://api.openai.com/v1"),
        ("anthropic:claude-sonnet-4", {}, "claude-sonnet-4", "https://api.anthropic.com/v1"),
        ("ollama:qwen3:8b", {}, "qwen3:8b", "http://127.0.0.1:11434/v1"),
        ("qwen3:8b", {"model_provider": "ollama"}, "qwen3:8b", "http://127.0.0.1:11434/v1"),
        ("ollama:m", {"base_url": "http://gpu.invalid/"}, "m", "http://gpu.invalid/v1"),
        ("qwen3:8b", {"base_url": "http://gpu.invalid/v1"}, "qwen3:8b", "http://gpu.invalid/v1"),
    ],
)
def test_init_chat_model_finds_the_provider(name, settings, model, url):
    made = llm.init_chat_model(name, temperature=0, **settings)
    assert (made.model_name, made.base_url) == (model, url)


@pytest.mark.parametrize(
    "name, words", [("bedrock:m", "no provider"), ("m", "no provider"), (None, "node")]
)
def test_init_chat_model_says_what_it_lacks(name, words):
    with pytest.raises(ValueError, match=words):
        llm.init_chat_model(name)


def test_what_is_ignored_gets_a_warning_that_points_at_the_caller():
    with pytest.warns(UserWarning) as caught:
        llm.ChatOpenAI(callbacks=[object()], rate_limiter=object(), n=2, verbose=False)
        llm.ScriptedModel(["OK"]).invoke("Hi", {"callbacks": [object()]})
    named = [str(warning.message).split("`")[1] for warning in caught]
    assert named == ["n", "rate_limiter", "callbacks", "callbacks"]
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.raises(ValueError, match="temprature"):
        llm.ChatOpenAI(temprature=1)


@pytest.mark.filterwarnings("error::UserWarning")
def test_prompt_values_and_langchains_messages_are_taken():
    prompts = pytest.importorskip("langchain_core.prompts")
    from langchain_core.messages import AIMessageChunk, ToolMessage

    calling = AIMessageChunk(
        [{"type": "text", "text": "So"}, {"type": "tool_use", "id": "1", "name": "look"}],
        tool_calls=[{"name": "look", "args": {}, "id": "1"}],
    )
    template = prompts.ChatPromptTemplate([("system", "Be {how}."), ("placeholder", "{past}")])
    values = {"how": "brief", "past": ["Hi", calling, ToolMessage("Rain", tool_call_id="1")]}
    model = llm.ScriptedModel(lambda messages: "OK")
    assert (template | model.invoke).invoke(values).content == "OK"
    model.invoke(prompts.PromptTemplate.from_template("Say {x}").invoke({"x": 1}))
    sent = [[turn["content"] for turn in body["messages"]] for body in model.requests]
    assert sent == [["Be brief.", "Hi", "So", "Rain"], ["Say 1"]]


def test_our_messages_go_to_the_openai_client():
    openai = pytest.importorskip("openai")
    with Endpoint([Reply("", [call("look", {"place": "up"})]), "OK"]) as server:
        history = ["Hi", llm.ChatModel("m", server.url).invoke("Hi")]
        with openai.OpenAI(base_url=server.url, api_key="k") as client:
            client.chat.completions.create(model="m", messages=convert_to_openai_messages(history))
    assert server.requests[1]["messages"][1]["tool_calls"][0]["id"] == "call_0_0"


def test_a_model_counts_for_trim_messages():
    model, history = llm.ScriptedModel([]), ["word " * 100, "Hi"]
    kept = trim_messages(history, max_tokens=50, token_counter=model)
    assert [message.content for message in kept] == ["Hi"]


def test_a_model_is_a_link_in_a_chain():
    prompts = pytest.importorskip("langchain_core.prompts")
    prompt = prompts.ChatPromptTemplate.from_template("Score {thing}")
    model = llm.ScriptedModel(["Two", {"value": 2}])
    assert (prompt | model | (lambda reply: reply.text)).invoke({"thing": "tea"}) == "Two"
    scorer = model.with_structured_output({"type": "object"})
    assert (prompt | scorer).invoke({"thing": "tea"}) == {"value": 2}
    assert model.prompts[0][0].text == "Score tea"


def test_a_store_takes_an_embedding_models_name(monkeypatch):
    with Endpoint() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        store = InMemoryStore(index={"embed": "openai:small", "fields": ["text"]})
        for text in ("cat", "tea"):
            store.put(("ada",), text, {"text": text})
        assert store.search(("ada",), query="tea")[0].key == "tea"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("link", ["model", "structured", "function"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_chains_nostream_tag_reaches_the_model(link, is_async):
    prompts = pytest.importorskip("langchain_core.prompts")
    model = llm.ScriptedModel([{"secret": 1}, "Public"])
    links = {
        "model": model,
        "structured": model.with_structured_output({"type": "object"}),
        "function": lambda prompt: model.invoke(prompt),
    }
    chain = prompts.ChatPromptTemplate.from_template("Plan") | links[link]

    def node(state):
        config = {"tags": ["nostream"]}
        asyncio.run(chain.ainvoke({}, config)) if is_async else chain.with_config(config).invoke({})
        return {"messages": [model.invoke("Hi")]}

    app = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    chunks = app.stream({"messages": []}, stream_mode="messages")
    assert "".join(chunk.content for chunk, _ in chunks) == "Public"
