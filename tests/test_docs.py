"""Every example in the manual runs, and every link leads somewhere.

In a page, a block with `title=NAME` is a file, the `$` lines of a `console` block are commands,
and the `python` blocks are one program. An `sh` block needs a real endpoint or an install.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = sorted((ROOT / "docs" / "examples").glob("*.py"))
FENCE = re.compile(r"^```(\w*)(?: title=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return FENCE.findall(page.read_text(encoding="utf-8"))


def is_runnable(page):
    return any(kind in ("python", "console") for kind, _, _ in blocks(page))


def run(command, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=folder,
        env=os.environ | {"PATH": path, "HOME": str(folder), "USERPROFILE": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{command}\n{done.stderr.decode(errors='replace')}"


@pytest.mark.parametrize("page", list(filter(is_runnable, PAGES)), ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    if page.name == "mcp.md":
        pytest.importorskip("mcp_server_time")
    program = [text for kind, title, text in blocks(page) if kind == "python" and not title]
    for kind, title, text in blocks(page):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(text, encoding="utf-8")
        elif kind == "console":
            for command in re.findall(r"^\$ (.*)", text, re.MULTILINE):
                run(command, tmp_path)
        elif program and text == program[-1]:
            (tmp_path / "page.py").write_text("\n".join(program), encoding="utf-8")
            run([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs(example, tmp_path):
    run([sys.executable, example], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
