"""Errors and the network."""

import asyncio
import pickle
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import nullcontext
from email.utils import formatdate

import httpx
import pytest

from steploop.engine import llm
from steploop.engine.llm import exchange, providers
from support.endpoint import Endpoint, Error, Raw, Reply, delta, events


@pytest.mark.parametrize(
    "answer",
    [
        Raw({"error": {"message": "the cause", "code": 502}}),
        Raw({"error": "the cause"}),
        Raw([{"error": {"message": "the cause", "code": None}}], 400),
        Raw({"message": {"detail": [{"loc": ["body"], "msg": "the cause"}]}}, 422),
        Raw({"detail": "the cause"}),
        Raw({"error": {"message": "Provider error", "metadata": {"raw": "the cause"}}}, 400),
        Raw({"choices": [{"error": {"message": "the cause"}}]}),
        Raw(b"<h1>the cause</h1>\x1b[2J" + b"x" * 99999, 502, "text/html"),
        events(delta(content="a"), {"error": {"message": "the cause"}}),
        events(b'event: error\ndata: {"message": "the cause"}\n\n'),
    ],
)
def test_errors_of_any_shape_and_status(serve, answer):
    with pytest.raises(llm.ModelError, match="the cause") as caught:
        list(serve(answer)[0].stream("Hi"))
    assert len(str(caught.value)) < 800 and str(caught.value).isprintable()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
def test_passing_failures_are_retried_with_backoff(serve, waits, status, caplog):
    model, _ = serve([Error(status), Error(status), "OK"], max_retries=2)
    assert model.invoke("Hi").content == "OK"
    assert 0.375 <= waits[0] <= 0.5 < 0.75 <= waits[1] <= 1
    assert "Retry 2 of 2" in caplog.text


def test_the_server_says_how_long_to_wait(serve, ask, waits):
    hints = [
        {"retry-after-ms": "1500", "retry-after": "9"},
        {"retry-after": "7"},
        {"retry-after": formatdate(time.time() + 100, usegmt=True)},
        *({"retry-after": value} for value in ("-5", "nan", "inf", "soon")),
    ]
    in_body = Raw({"error": {"message": "Slow down", "details": [{"retryDelay": "13s"}]}}, 429)
    ask(serve([in_body, *(Error(429, headers=h) for h in hints), "OK"], max_retries=8)[0])
    assert waits[:3] == [13, 1.5, 7] and 60 < waits[3] <= 100
    assert all(6 <= wait <= 8 for wait in waits[4:]) and len(waits) == 8


@pytest.mark.parametrize(
    "error, timeout, requests",
    [
        (Error(429, headers={"retry-after": "121"}), 600, 1),
        (Error(429, headers={"retry-after": "30"}), 20, 1),
        (Error(500, headers={"x-should-retry": "false"}), 600, 1),
        (Error(400, headers={"x-should-retry": "true"}), 600, 3),
        (Error(400), 600, 1),
        (Error(401), 600, 1),
    ],
)
def test_only_what_can_succeed_is_retried(serve, waits, error, timeout, requests):
    model, server = serve(error, max_retries=2, timeout=timeout)
    with pytest.raises(llm.ModelError):
        model.invoke("Hi")
    assert len(server.requests) == requests


def test_a_wait_can_be_cancelled(serve):
    model, server = serve([Error(429, headers={"retry-after": "100"}), "OK"], max_retries=1)

    async def main():
        task = asyncio.create_task(model.ainvoke("Hi"))
        while not model.usage["requests"]:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), len(server.requests), (await model.ainvoke("Hi")).content

    assert asyncio.run(main()) == (True, 1, "OK")


@pytest.mark.parametrize(
    "answer, error, requests",
    [
        (Error(429, "You exceeded your current quota", "insufficient_quota"), llm.BillingError, 1),
        (Error(429, "Please recharge", "1113"), llm.BillingError, 1),
        (Error(402, "Add credits"), llm.BillingError, 1),
        (Error(413, "Please reduce the length", "rate_limit_exceeded"), llm.RateLimitError, 1),
        (Error(429, "You exceeded your current quota, check your billing"), llm.RateLimitError, 2),
        (Error(400, "API key not valid."), llm.AuthenticationError, 1),
        (Raw({"error": {"type": "authentication_error"}}), llm.AuthenticationError, 1),
        (Error(403, 'Your input was flagged for "violence"'), llm.RefusalError, 1),
    ],
)
def test_billing_is_told_from_a_rate_limit(serve, waits, answer, error, requests):
    model, server = serve(answer, max_retries=1)
    with pytest.raises(error):
        model.invoke("Hi")
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    "answer",
    [
        Error(400, "This model's Maximum Context Length is 4096; lower max_tokens instead"),
        Error(400, "Your input exceeds the context window of this model"),
        Raw({"error": {"type": "exceed_context_size_error", "message": "No"}}, 500),
        Error(400, "prompt is too long: 9 tokens > 8 maximum"),
        Error(400, "The input token count (9) exceeds the maximum"),
        Error(400, "Please reduce the length of the messages"),
        Error(400, "The number of tokens to keep is greater than the context length"),
        Error(400, "Your request exceeded model token limit: 8192"),
        Error(400, "Range of input length should be [1, 30720]"),
        Error(200, "Context size has been exceeded."),
        Error(400, "No", "context_length_exceeded"),
    ],
)
def test_overflow_in_any_words_is_never_sent_again(serve, answer):
    model, server = serve(answer, max_retries=2, max_tokens=9)
    with pytest.raises(llm.ContextOverflowError):
        model.invoke("Hi")
    assert len(server.requests) == 1


def test_an_ordinary_long_prompt_is_not_counted(serve, monkeypatch):
    monkeypatch.setattr("steploop.engine.llm.tokens.count_tokens", None)
    model, _ = serve(Reply("OK", usage={"prompt_tokens": 5600, "completion_tokens": 1}))
    assert model.invoke("The yield rose with the temperature. " * 800).content == "OK"


def test_silent_overflow_is_prevented_or_noticed(serve, caplog):
    model, server = serve(context_size=1000)
    for text, params in [("word " * 2000, {}), ("Hi", {"max_tokens": 1000})]:
        with pytest.raises(llm.ContextOverflowError, match="context_size is 1,000"):
            model.invoke(text, **params)
    assert not server.requests
    model, _ = serve(["OK", Reply("OK", usage={"prompt_tokens": 500, "completion_tokens": 1})])
    model.invoke("word " * 4000)
    assert not caplog.text
    model.invoke("word " * 4000)
    assert "dropped messages" in caplog.text


@pytest.mark.parametrize(
    "suffix, path",
    [
        ("", "/chat/completions"),
        ("/openai/v1/", "/openai/v1/chat/completions"),
        ("/v1/chat/completions/", "/v1/chat/completions"),
        ("/deployments/d?api-version=1", "/deployments/d/chat/completions?api-version=1"),
    ],
)
def test_the_path_is_built_from_any_base(serve, suffix, path):
    _, server = serve()
    llm.ChatModel("m", server.origin + suffix, "k-1", auth_header="api-key").invoke("Hi")
    assert server.paths == [path]
    assert server.headers[0]["api-key"] == "k-1" and "authorization" not in server.headers[0]


@pytest.mark.parametrize(
    "url", ["localhost:80", "ftp://a", "http://", "http://a:x", "http://a b", "http://["]
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match="http:// or https://"):
        llm.ChatModel("m", url)


@pytest.mark.parametrize(
    "answer", [Error(404), Raw({"error": "Unexpected endpoint or method."}), Raw(b"<html></html>")]
)
def test_a_wrong_path_suggests_v1(serve, answer):
    with pytest.raises(llm.SetupError, match="/v1"):
        serve(answer)[0].invoke("Hi")


def test_an_error_page_is_quoted_without_its_markup(serve):
    page = b"<html><style>p { color: red }</style>\n<h1>Not Found</h1><p>nginx</p></html>"
    with pytest.raises(llm.SetupError, match=r"answered 404: Not Found nginx\. Check"):
        serve(Raw(page, 404, "text/html"))[0].invoke("Hi")


def test_a_redirect_is_reported_and_not_followed(serve):
    _, elsewhere = serve()
    with pytest.raises(llm.SetupError, match=elsewhere.url):
        serve(Raw(status=307, headers={"Location": elsewhere.url}))[0].invoke("Hi")
    assert not elsewhere.paths


def test_loopback_skips_the_environments_proxy_but_not_a_chosen_one(serve, monkeypatch):
    _, proxy = serve("proxied")
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    monkeypatch.setenv("NO_PROXY", "[::1],fd00::/8")
    assert serve("direct")[0].invoke("Hi").content == "direct"
    assert serve("direct", proxy=proxy.origin)[0].invoke("Hi").content == "proxied"
    with pytest.raises(llm.SetupError, match="proxy"):
        serve(proxy=proxy.origin.replace("http", "socks"))[0].invoke("Hi")


@pytest.mark.parametrize(
    "host, direct",
    [("192.0.2.7", True), ("[fd00::1]", True), ("a.lab.test", True), ("notlab.test", False)],
)
def test_no_proxy_may_hold_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "192.0.2.0/24, fd00::/8,.lab.test")
    chosen = providers.proxy_for(providers.split_url(f"http://{host}"))  # nothing is sent
    assert chosen == (None if direct else "http://proxy.test:3128")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_certificate_authority(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Endpoint(tls=tls) as server:
        assert (
            llm.ChatModel("m", server.url, ca_file=tmp_path / "cert").invoke("Hi").content == "OK"
        )
        for ca_file in (None, tmp_path / "missing"):
            with pytest.raises(llm.SetupError, match="ca_file"):
                llm.ChatModel("m", server.url, ca_file=ca_file).invoke("Hi")


@pytest.mark.parametrize("filler", [b": alive\n\n", b"\n"])
def test_keep_alives_cannot_defeat_the_deadline(serve, ask, filler):
    model, _ = serve(
        Raw(pieces=iter(lambda: filler, None), pause=0.01), timeout=0.15, max_retries=2
    )
    with pytest.raises(llm.ModelTimeoutError, match=r"0\.15 s") as caught:
        ask(model)
    assert (caught.value.usage["requests"], caught.value.usage["estimated"]) == (1, True)


def test_nor_can_keep_alives_before_the_headers(ask):
    def stall(listener):
        with listener.accept()[0] as connection, pytest.raises(OSError):
            for _ in range(1000):
                connection.sendall(b"HTTP/1.1 102 Processing\r\n\r\n")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=stall, args=[listener], daemon=True).start()
        with pytest.raises(llm.ModelTimeoutError):
            ask(llm.ChatModel("m", f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2))


def test_a_closed_port_is_unreachable(ask, waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(llm.UnreachableError, match="server is running"):
            ask(llm.ChatModel("m", f"http://127.0.0.1:{unused.getsockname()[1]}"))
    assert len(waits) == 2


def test_connections_are_reused(serve, monkeypatch):
    monkeypatch.setattr(exchange, "_CLOSE_GRACE", 10)  # the server may be slow on a busy machine
    model, server = serve("a b")

    async def twice():
        await model.ainvoke("Hi")
        return [chunk async for chunk in model.astream("Hi")]

    for _ in range(3):
        model.bind(seed=1).invoke("Hi")
        list(model.stream("Hi"))
    assert len(server.connections) == 1
    for _ in range(2):
        assert sum(asyncio.run(twice())).content == "a b"
    assert len(server.connections) == 3  # one more for each event loop


def test_a_callers_own_client_is_used_and_left_open(serve):
    async def main():
        async with httpx.AsyncClient(headers={"via": "async"}) as client:
            await llm.ChatModel("m", server.url, http_async_client=client).ainvoke("Hi")

    with httpx.Client(headers={"via": "sync"}) as client:
        model, server = serve(http_client=client)
        model.invoke("Hi")
        model.close()
        assert client.get(server.url).status_code == 200
    asyncio.run(main())
    assert [headers["via"] for headers in server.headers] == ["sync", "sync", "async"]


@pytest.mark.parametrize(
    "words, requests",
    [
        ("Request too large for m on tokens per min", 1),
        ("A request of 50000 tokens is too large for this tier", 1),
        ("request_too_large", 1),
        ("The input or output tokens must be reduced in order to run successfully.", 1),
        ("The request rate is too large", 2),
        ("Rate limit reached (TPM): Limit 30,000, Requested 30,001.", 1),
        ("Rate limit reached (TPM): Limit 30000, Used 29000, Requested 2000.", 2),
        ("Requested 50000 tokens but the limit is 40000", 1),
        ("9,120 tokens requested, and your tier has 6,000 TPM", 1),
        ("requested_tokens=9120 limit_tokens=6000", 1),
        ("A request of 500 tokens met the limit of 20 requests a minute", 2),
        ("Rate limit (429): requested 2000 tokens", 2),
        ("Limit 30000. Used 45000 tokens, requested 10", 2),
        ("Request limit: 60, token limit: 30000, requested: 2000", 2),
    ],
)
def test_a_request_over_the_whole_allowance_is_an_overflow(serve, waits, words, requests):
    model, server = serve(Error(429, words), max_retries=1)
    with pytest.raises(llm.RateLimitError) as caught:
        model.invoke("Hi")
    assert len(server.requests) == requests
    assert isinstance(caught.value, llm.ContextOverflowError) == (requests == 1)


@pytest.mark.parametrize("vocabulary", [True, False])
@pytest.mark.parametrize(
    "words, read, warnings",
    [(6000, 4096, 1), (6000, 3700, 1), (3200, 2000, 1), (4400, 4000, 0), (6000, 5000, 0)],
)
def test_a_prompt_cut_to_a_usual_window_gets_one_warning(
    serve, caplog, monkeypatch, vocabulary, words, read, warnings
):
    if not vocabulary:
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    model, _ = serve(Reply("OK", usage={"prompt_tokens": read, "completion_tokens": 1}))
    for _ in range(2):
        with pytest.raises(llm.ContextOverflowError) if warnings else nullcontext():
            model.invoke("the cat sat down " * (words // 4))
    assert caplog.text.count("dropped messages") == warnings


def test_an_answer_to_a_cut_prompt_is_an_error_unless_the_count_has_another_cause(serve, ask):
    prompt, usage = "the cat sat down " * 1500, {"prompt_tokens": 4000, "completion_tokens": 1}
    with pytest.raises(llm.ContextOverflowError, match="context_size") as caught:
        ask(serve(Reply("OK", usage=usage))[0], prompt)
    assert caught.value.reply.content == "OK"
    cached = Reply("OK", usage={**usage, "cache_read_input_tokens": 2000})
    assert ask(serve(cached)[0], prompt).content == "OK"
    assert ask(serve(Reply("OK", usage=usage), context_size=50_000)[0], prompt).content == "OK"


@pytest.mark.parametrize(
    "failure, kind",
    [
        (Error(400, "Output blocked by content filtering policy"), llm.RefusalError),
        (Error(400, "Content Exists Risk", "invalid_request_error"), llm.RefusalError),
        (Error(400, "不安全", "1301"), llm.RefusalError),
        (Error(500, "blocked: PROHIBITED_CONTENT"), llm.RefusalError),
        (Error(400, "No.", "organization_deactivated"), llm.AuthenticationError),
        (Error(200, "No.", "permission_denied"), llm.AuthenticationError),
        (Error(400, "Stopped by rule 12", "dlp_block"), llm.RequestError),
        (Error(400, "Spent 11 of 10", "budget_exceeded"), llm.RequestError),
    ],
)
def test_a_refusal_is_not_asked_again_in_another_form(serve, failure, kind):
    model, server = serve(failure, max_retries=2)
    with pytest.raises(kind):
        model.with_structured_output(list[int]).invoke("Hi")
    assert len(server.requests) == 1
