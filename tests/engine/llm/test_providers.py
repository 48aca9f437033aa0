"""Which address a model has, and which key goes there. Every server here is on loopback."""

import pytest

from steploop.agents import create_react_agent
from steploop.agents.app.cli.main import main
from steploop.engine import llm
from steploop.engine.llm import endpoint, providers
from support.endpoint import Error


@pytest.fixture
def public(serve, monkeypatch):
    """A stand-in for the public endpoint of every provider."""
    _, server = serve()
    for name, provider in providers.PROVIDERS.items():
        if name != "ollama":
            monkeypatch.setitem(providers.PROVIDERS, name, provider._replace(url=server.url))
    for module in (providers, endpoint):
        monkeypatch.setattr(module, "OPENAI", providers.PROVIDERS["openai"])
    return server


def keys(server):
    return [headers.get("authorization", "").removeprefix("Bearer ") for headers in server.headers]


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
@pytest.mark.parametrize("key", ["STEPLOOP_API_KEY", "OPENAI_API_KEY"])
def test_the_key_of_a_named_address_goes_nowhere_else(serve, public, monkeypatch, variable, key):
    (_, named), (_, other) = serve(), serve(Error(401))
    monkeypatch.setenv(variable, named.url + "/")
    monkeypatch.setenv(key, "ours")
    for url in (None, named.url):
        llm.ChatModel("m", url).invoke("Hi")
    llm.init_chat_model("deepseek-r1:8b").invoke("Hi")
    with pytest.raises(llm.AuthenticationError, match="Give api_key"):
        llm.ChatModel("m", other.url).invoke("Hi")
    for model in (llm.ChatModel("m", public.url), llm.init_chat_model("groq:m")):
        with pytest.raises(llm.AuthenticationError, match="nothing was sent"):
            model.invoke("Hi")
    assert (keys(named), keys(other), keys(public)) == (["ours"] * 3, [""], [])
    assert named.requests[-1]["model"] == "deepseek-r1:8b"


def test_with_no_named_address_our_key_goes_to_any_but_a_prefixs(serve, public, monkeypatch):
    _, given = serve()
    monkeypatch.setenv("STEPLOOP_API_KEY", "ours")
    monkeypatch.setenv("OLLAMA_HOST", given.origin)
    llm.ChatModel("m").invoke("Hi")
    for name, variable in [("openai:m", "OPENAI_API_KEY"), ("groq:m", "GROQ_API_KEY")]:
        with pytest.raises(llm.AuthenticationError, match=f"Set {variable} "):
            llm.init_chat_model(name).invoke("Hi")
        monkeypatch.setenv(variable, name)
        llm.init_chat_model(name).invoke("Hi")
        llm.init_chat_model(name, base_url=given.url).invoke("Hi")
    llm.ChatModel("m").invoke("Hi")
    llm.init_chat_model("ollama:m").invoke("Hi")
    assert keys(public) == ["ours", "openai:m", "groq:m", "openai:m"]
    assert keys(given) == ["ours", "ours", ""]


@pytest.mark.parametrize(
    "prefix, address, key, path",
    [
        ("anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "/v1"),
        ("google_genai", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "/v1beta/openai"),
        ("groq", "GROQ_API_BASE", "GROQ_API_KEY", "/openai/v1"),
        ("deepseek", "DEEPSEEK_API_BASE", "DEEPSEEK_API_KEY", ""),
        ("mistralai", "MISTRAL_BASE_URL", "MISTRAL_API_KEY", ""),
        ("ollama", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1"),
    ],
)
def test_a_providers_variables_are_obeyed(serve, public, monkeypatch, prefix, address, key, path):
    _, gateway = serve()
    monkeypatch.setenv(key, "theirs")
    monkeypatch.setenv("OPENAI_API_BASE", public.url)
    for url in (gateway.origin, gateway.url):
        monkeypatch.setenv(address, url)
        llm.init_chat_model(f"{prefix}:m", default_query={"a": 1}).invoke("Hi")
    assert gateway.paths == [f"{path}/chat/completions?a=1", "/v1/chat/completions?a=1"]
    assert keys(gateway) == ["theirs"] * 2 and not public.paths


@pytest.mark.parametrize("host, port", [("gpu.invalid", 11434), ("gpu.invalid:80", 80)])
def test_ollamas_host_needs_no_scheme(monkeypatch, host, port):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert llm.init_chat_model("ollama:m").base_url == f"http://gpu.invalid:{port}/v1"


@pytest.mark.parametrize("name", ["deepseek-r1:8b", "claude-sonnet-4", "mistral", "gpt-oss:20b"])
@pytest.mark.parametrize("make", [llm.init_chat_model, create_react_agent])
def test_a_name_alone_picks_no_provider(make, name):
    with pytest.raises(llm.SetupError, match="PROVIDER:MODEL"):
        make(name)


def test_the_command_line_follows_a_prefix_unless_it_has_an_address(serve, public, monkeypatch):
    (_, ollama), (_, given) = serve(Error(401)), serve(Error(401))
    monkeypatch.setenv("OLLAMA_HOST", ollama.origin)
    monkeypatch.setenv("STEPLOOP_API_KEY", "ours")
    main(["doctor", "--model", "ollama:qwen3:8b"])
    main(["doctor", "--model", "ollama:qwen3:8b", "--base-url", given.url])
    assert (ollama.requests[0]["model"], keys(ollama)) == ("qwen3:8b", [""])
    assert (given.requests[0]["model"], keys(given)) == ("ollama:qwen3:8b", ["ours"])


def test_a_header_that_is_no_login_does_not_open_a_public_address(public):
    with pytest.raises(llm.AuthenticationError, match="nothing was sent"):
        llm.init_chat_model("groq:m", default_headers={"X-Title": "app"}).invoke("Hi")
    assert not public.requests
    llm.init_chat_model("groq:m", default_headers={"X-Api-Key": "made-up-1234"}).invoke("Hi")
    assert len(public.requests) == 1


@pytest.mark.parametrize("command", [["doctor", "--model", "ollama:m"], ["memory", "reembed"]])
def test_a_prefix_picks_the_embedding_provider(serve, public, monkeypatch, tmp_path, command):
    _, server = serve()
    monkeypatch.setenv("OLLAMA_HOST", server.origin)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-1234")
    monkeypatch.setenv("STEPLOOP_MEMORY", str(tmp_path / "memory.sqlite"))
    main(["memory", "add", "Hi"])
    assert main([*command, "--embedding-model", "ollama:e"]) == 0
    assert {body["model"] for body in server.embedding_requests} == {"e"} and not public.paths


@pytest.mark.parametrize("make", [llm.ChatModel, llm.ChatOpenAI, llm.Embeddings])
def test_with_no_address_a_prefix_is_never_taken_to_openai(serve, monkeypatch, make):
    (_, ollama), (_, given) = serve(), serve()
    monkeypatch.setenv("OLLAMA_HOST", ollama.origin)
    monkeypatch.setenv("STEPLOOP_API_KEY", "made-up-1234")
    model = make("ollama:qwen3:8b")  # nothing is sent
    assert (model.base_url, model.model) == (ollama.url, "qwen3:8b")
    model.list_models()
    assert keys(ollama) == [""]
    assert make("ollama:qwen3:8b", base_url=given.url).model == "ollama:qwen3:8b"
