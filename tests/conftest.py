"""Keeps the tests apart from the settings of whoever runs them."""

import os
import signal

import pytest

PROVIDER_SETTINGS = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_API_BASE", "_API_URL")


@pytest.fixture(autouse=True)
def no_real_endpoint(monkeypatch):
    for name in ("STEPLOOP_MODEL", "STEPLOOP_API_KEY", "STEPLOOP_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "OLLAMA_")) or name.endswith(PROVIDER_SETTINGS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(autouse=True, scope="session")
def children_hear_signals():
    """Under `nohup … &`, the programs that tests start would inherit "ignore SIGINT and SIGHUP".

    A handler is not inherited, and one that does nothing protects the test run just as well.
    """
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGHUP") and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
