"""Keys stay secret."""

import base64
import logging
import traceback
from urllib.parse import quote

import pytest

from steploop.engine import llm
from support.endpoint import Error, Raw, Reply, call, delta, events

KEY = "sk-made-up-0123456789"


def test_keys_and_text_are_cleaned_or_refused(serve):
    for key, header in [("", None), (f" {KEY}\n", f"Bearer {KEY}")]:
        model, server = serve(api_key=key)
        model.invoke("a\ud800b")
        assert server.headers[0].get("authorization") == header
    assert server.requests[0]["messages"][0]["content"] == "a\ufffdb"
    for settings in [{"api_key": KEY + "\u200b"}, {"default_headers": {"X-Key": f"{KEY}\nx"}}]:
        with pytest.raises(llm.SetupError) as caught:
            serve(**settings)
        assert KEY not in str(caught.value)
    with pytest.raises(llm.SetupError, match="not JSON"):
        model.invoke("Hi", temperature=float("nan"))


@pytest.mark.parametrize(
    "echo",
    [
        Error(401, f"Incorrect API key: {KEY}", code=KEY, param=KEY),
        Error(500, "x" * 590 + KEY),
        Raw(KEY.encode()),
        Raw(b"", headers={"Transfer-Encoding": KEY}),
        Reply(KEY, [call(KEY, {KEY: KEY}), call("f", KEY)], extra={"reasoning": KEY}),
        Reply(None, extra={"refusal": KEY}),
        events(*(delta(content=c, reasoning=c) for c in f"a {KEY} b")),
    ],
)
def test_an_echoed_key_appears_nowhere(serve, waits, caplog, echo):
    model, _ = serve(echo, api_key=KEY, max_retries=1)
    try:
        chunks = list(model.stream("Hi"))
        seen = repr(chunks) + repr(sum(chunks)) + "".join(chunk.content for chunk in chunks)
    except llm.ModelError as error:
        seen = "".join(traceback.format_exception(error)) + repr(vars(error))
    assert KEY[:9] not in seen + caplog.text + repr(model) + repr(vars(model))


ODD_KEY = "sk-Zq8Xw2Lm/Rt5+Vb7NcY4kPd9Hs3=="


@pytest.mark.parametrize(
    "echo",
    [
        *(ODD_KEY[:20], ODD_KEY[8:], ODD_KEY.upper(), quote(ODD_KEY), quote(ODD_KEY, safe="")),
        *(ODD_KEY.replace("/", slash) for slash in ("\\/", "&#x2F;", "\\u002f")),
        *(base64.b64encode(f"{lead}{ODD_KEY}".encode()).decode() for lead in ("", "Bearer ", "a:")),
    ],
)
def test_a_key_that_comes_back_cut_escaped_or_encoded(serve, echo):
    model, _ = serve([f"Got {echo} here", Error(401, f"Got {echo} here")], api_key=ODD_KEY)
    assert model.invoke("Hi").content == "Got [key] here"
    with pytest.raises(llm.AuthenticationError, match=r"Got \[key\] here"):
        model.invoke("Hi")


@pytest.mark.parametrize(
    "key, text, stored",
    [
        ("sk-1234", "sk-1234", "[key]"),
        ("ollama", "ollama", "ollama"),
        ("sk-no-key-required", "required", "required"),
        ("123456789012", "123456789012", "[key]"),
    ],
)
def test_a_short_key_is_hidden_and_a_placeholder_is_not(serve, key, text, stored):
    answer = Reply(text, [call("f", {"n": 91234567890129})])
    reply = serve(answer, api_key=key)[0].invoke("Hi")
    assert (reply.content, reply.tool_calls[0]["args"]) == (stored, {"n": 91234567890129})


def test_the_logs_of_httpx_hold_no_secret(serve, ask, caplog):
    caplog.set_level(logging.DEBUG)
    _, server = serve(
        lambda body: Error(401, server.headers[0]["authorization"], headers={"X": KEY})
    )
    with pytest.raises(llm.AuthenticationError, match=r"Basic \[key\]"):
        ask(llm.ChatModel("m", server.url.replace("//", "//me:hunter2@") + f"?key={KEY}"))
    assert "/chat/completions" in caplog.text and "receive_response_headers" in caplog.text
    assert KEY not in caplog.text and "hunter2" not in caplog.text


def test_a_proxys_password_is_kept_out(serve):
    _, proxy = serve(lambda body: Error(407, proxy.headers[0]["proxy-authorization"]))
    with pytest.raises(llm.RequestError, match=r"Basic \[key\]"):
        serve(proxy=proxy.origin.replace("//", "//me:hunter2@"))[0].invoke("Hi")


def test_a_key_given_as_the_url_is_not_shown():
    with pytest.raises(llm.SetupError) as caught:
        llm.ChatModel("m", KEY)
    assert KEY not in str(caught.value)


def test_secrets_in_the_url_are_kept_out_too(serve):
    _, server = serve(Error(400, f"Bad {KEY} and hunter2"))
    model = llm.ChatModel("m", server.url.replace("//", "//me:hunter2@") + f"?key={KEY}")
    with pytest.raises(llm.RequestError, match=r"Bad \[key\] and \[key\]"):
        model.invoke("Hi")
    assert model.base_url == server.url
