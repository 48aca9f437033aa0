import pytest

from steploop.agents.code import judging


@pytest.fixture(autouse=True)
def dear_runs(request, monkeypatch):
    """Count runs as dear, which spares most of them, unless a test asks for `cheap_runs`."""
    if "cheap_runs" not in request.fixturenames:
        monkeypatch.setattr(judging, "CHEAP_SECONDS", 0)


@pytest.fixture
def cheap_runs():
    """Leave the rule as it is: the runs of these tests take well under a second."""
