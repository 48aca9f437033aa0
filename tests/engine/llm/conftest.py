import asyncio
from contextlib import ExitStack

import pytest

from steploop.engine.llm import ChatModel
from steploop.engine.messages import to_message
from support.endpoint import Endpoint


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def serve():
    """Starts a server with a script, and gives a model that talks to it, and the server."""
    with ExitStack() as stack:

        def start(script="OK", **settings):
            server = stack.enter_context(Endpoint(script))
            model = ChatModel("m", server.url, **{"max_retries": 0, **settings})
            return stack.enter_context(model), server

        yield start


@pytest.fixture(params=["invoke", "stream", "ainvoke", "astream"])
def ask(request):
    """Gets a whole reply in each of the four ways."""

    async def collect(model, messages):
        return to_message(sum([chunk async for chunk in model.astream(messages)]))

    ways = {
        "invoke": lambda model, messages: model.invoke(messages),
        "stream": lambda model, messages: to_message(sum(model.stream(messages))),
        "ainvoke": lambda model, messages: asyncio.run(model.ainvoke(messages)),
        "astream": lambda model, messages: asyncio.run(collect(model, messages)),
    }
    return lambda model, messages="Hi": ways[request.param](model, messages)


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, recorded and skipped."""
    from steploop.engine.llm import exchange, transport

    seen = []
    monkeypatch.setattr(exchange, "Wait", lambda seconds: seen.append(seconds) or transport.Wait(0))
    return seen
