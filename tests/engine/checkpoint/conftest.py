"""Each kind of saver. PostgreSQL's turn needs STEPLOOP_TEST_POSTGRES."""

import pytest

from steploop import engine


@pytest.fixture(params=["InMemorySaver", "JsonFileSaver", "SqliteSaver", "PostgresSaver"])
def reopen(request, tmp_path):
    """Gives savers on one store, as separate programs would have."""
    kind, opened = request.param, []
    place = request.getfixturevalue("database") if kind == "PostgresSaver" else tmp_path / "store"

    def make():
        in_memory = kind == "InMemorySaver"
        if not (in_memory and opened):
            opened.append(engine.InMemorySaver() if in_memory else getattr(engine, kind)(place))
        return opened[-1]

    make.source = f"engine.{kind}({str(place)!r})"
    yield make
    for saver in opened:
        saver.close()
