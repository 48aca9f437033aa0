import shutil

import pytest

from steploop.agents.app.report.page import write_report
from support.reports import chromium


@pytest.fixture(scope="module")
def browser():
    """For one module only: while playwright runs, its event loop keeps out asyncio.run."""
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with chromium() as running:
        yield running


@pytest.fixture
def view(browser):
    """Write a report and open it. Any other request, dialog or error fails the test."""
    pages, troubles = [], []

    def open_report(source, width=1280, **options):
        url = write_report(source).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("request", lambda request: request.url == url or troubles.append(request.url))
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda what: troubles.append(str(what)))
        page.goto(url)
        pages.append(page)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert troubles == []
