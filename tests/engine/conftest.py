import os
import uuid

import pytest

from support.runtimes import api  # noqa: F401


@pytest.fixture
def database():
    """A connection string for an empty schema."""
    url = os.environ.get("STEPLOOP_TEST_POSTGRES") or pytest.skip("no STEPLOOP_TEST_POSTGRES")
    psycopg = pytest.importorskip("psycopg")
    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute(f"CREATE SCHEMA {schema}")
        options = f"-c search_path={schema}"
        yield psycopg.conninfo.make_conninfo(url, options=options, application_name=schema)
        conn.execute(f"DROP SCHEMA {schema} CASCADE")
