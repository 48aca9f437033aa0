"""Reports of real campaigns and threads, as headless Chromium shows them."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.engine import START, JsonFileSaver, MessagesState, StateGraph
from steploop.engine.llm import ScriptedModel
from support.campaigns import hill, line_spec, start
from support.reports import CONFIG, busy_graph, chat_thread, forked_thread, rich_campaign

HOSTILE = (
    '"></title></svg></pre><script>alert(1)</script><img src="x.png" onerror=alert(2)>&amp;'
    + "W" * 90
)
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
PROMPTS = """() => {
    for (const link of document.querySelectorAll('.earlier')) link.click();
    return [...document.querySelectorAll('.prompt')].map(prompt =>
        [...prompt.children].map(message => message.querySelector('samp')?.textContent ?? ''));
}"""


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rich")
    return folder, *rich_campaign(folder, HOSTILE)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, heading):
    place = texts(page, "[aria-label=Trials] th").index(heading) + 1
    return texts(page, f"[aria-label=Trials] td:nth-child({place})")


def sent(model):
    return [[message.text for message in prompt] for prompt in model.prompts]


def test_the_verdict_comes_first_and_all_reads_without_javascript(view, rich):
    folder, result, _ = rich
    page = view(folder, java_script_enabled=False)
    verdict = page.locator("main > :first-child").inner_text()
    assert f"Best loss · trial {result.best['trial']}" in verdict
    assert f"{result.best['metrics']['loss']:.6g}" in verdict
    for words in (
        "its true loss",
        "The trial budget is spent.",
        "16 of 16",
        "2 failed",
        f"{result.usage['calls']} calls",
    ):
        assert words in verdict
    assert texts(page, ".verdict li") == result.conclusion.splitlines()
    assert column(page, "proposed by") == [trial["source"] for trial in result.trials]
    assert result.hypotheses[0]["verdict"] in page.inner_text("#hypotheses")
    assert page.locator("button").count() == 0
    step = page.locator("details:has(> div > .call)").first
    for page_of_steps in page.locator(".page > summary").all():
        page_of_steps.click()
    step.locator("summary").click()
    assert "FORMULATE_HYPOTHESIS" in step.locator(".call > .message").inner_text()


def test_each_plot_shows_its_data(view, rich):
    folder, result, _ = rich
    page = view(folder)

    def marks(title, selector):
        return page.locator(f'svg[aria-label="{title}"] > {selector}').count()

    for title in ("Best so far", "loss against rate", "loss against optimizer"):
        assert (marks(title, ".dot > *"), marks(title, ".cross > *")) == (14, 2)
    assert marks("Pareto front", ".dot.blue > *") == len(result.pareto) > 1
    assert marks("Importance: loss", ".bar rect") == marks("Importance: speed", ".bar rect") == 4
    assert marks("The surrogate's map: loss", ".dot > *") == 14
    assert marks("The surrogate's map: loss", '.heat:not([d=""])') > 5
    assert marks("Tokens per call", ".purple > *") == result.usage["calls"]
    labels = texts(page, 'svg[aria-label="loss against rate"] .label')
    assert f"rate ({HOSTILE})" in labels[0] and labels[1] == "loss (lower is better)"


def test_columns_sort_by_value_with_empty_cells_last(view, rich):
    page = view(rich[0])
    losses = sorted((text for text in column(page, "loss") if text), key=float)
    page.get_by_role("button", name="loss").click()
    assert column(page, "loss") == [*losses, "", ""]
    page.keyboard.press("Enter")
    assert column(page, "loss") == [*reversed(losses), "", ""]
    page.get_by_role("button", name="rate").click()
    rates = column(page, f"rate ({HOSTILE})")
    assert rates == sorted(rates, key=float)
    page.get_by_role("button", name="trial").first.click()
    numbers = column(page, "trial")
    assert numbers == sorted(numbers, key=int) != sorted(numbers)
    page.get_by_role("button", name="status").click()
    assert column(page, "status")[:2] == ["failed", "failed"]


def test_a_trial_links_to_the_exact_prompt_and_reply_behind_it(view, rich):
    folder, result, model = rich
    page = view(folder)
    assert page.evaluate(PROMPTS) == sent(model)
    page.locator(".why a").first.click()
    reply = json.loads(page.inner_text(":target .call > .message samp"))
    assert page.is_visible(":target .call") and reply["params"] == result.trials[0]["params"]


@pytest.mark.parametrize(("width", "scheme"), [(320, "light"), (390, "dark"), (1280, "light")])
def test_hostile_text_stays_text_and_nothing_overflows(view, rich, width, scheme):
    page = view(rich[0], width, color_scheme=scheme)
    page.evaluate(OPEN_ALL)
    assert page.title() == page.inner_text("h1") == HOSTILE
    for place in (".why", "#hypotheses", ".message", "th", "svg title"):
        assert HOSTILE in "".join(texts(page, place))
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", background)[0]) < 128) == (scheme == "dark")


def test_hostile_names_in_any_thread_stay_text(view, tmp_path):
    name = HOSTILE.replace(":", "")
    graph = StateGraph(dict).add_node(name, lambda _: {HOSTILE: HOSTILE + "\0\ud800"})
    compiled = graph.add_edge(START, name).compile(JsonFileSaver(tmp_path))
    compiled.invoke({}, {"configurable": {"thread_id": HOSTILE}})
    page = view(tmp_path, 320)
    page.evaluate(OPEN_ALL)
    assert page.inner_text("h1") == f"Thread {HOSTILE}" and name in texts(page, "summary b")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_parallel_steps_retries_subgraphs_interrupts_and_forks(view, tmp_path):
    forked_thread(JsonFileSaver(tmp_path))
    page = view(tmp_path)
    assert texts(page, ".node.grey") == ["unused"]
    assert {"work3×", "flaky1×", "review3×"} <= set(texts(page, ".node.blue"))
    assert {"__start__ → work: 3×", "review → __end__: 2×"} <= set(texts(page, ".edge.blue title"))
    assert "review → unused: 0×" in texts(page, ".edge.grey title")
    assert texts(page, "summary .badge") == ["retried 2×", "paused", "superseded"]
    page.evaluate(OPEN_ALL)
    steps = page.inner_text("#steps")
    assert steps.count("ConnectionError: the line dropped") == 2
    for words in (
        'log wrote ["worked on b"]',
        "nested › polish",
        "asks Ship it?",
        "approved set no",
    ):
        assert words in steps


def test_a_paused_thread_says_what_it_waits_for(view, tmp_path):
    busy_graph(JsonFileSaver(tmp_path)).invoke({}, CONFIG)
    assert texts(view(tmp_path), ".tile")[0] == "StatusPausedreview asks: Ship it?"


@pytest.mark.parametrize("window", [None, 7])
def test_every_prompt_of_a_chat_can_be_shown_whole(view, tmp_path, window):
    model = chat_thread(JsonFileSaver(tmp_path), 4, window)
    assert view(tmp_path).evaluate(PROMPTS) == sent(model)


def test_prompts_are_exact_when_messages_repeat_and_the_frame_changes(view, tmp_path):
    model = ScriptedModel(lambda _: "ok")

    def talk(state):
        model.invoke(f"classify {len(state['messages'])}")
        framed = [("system", f"turn {len(state['messages'])}"), *state["messages"], "answer now"]
        return {"messages": [model.invoke(framed)]}

    graph = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")
    chat = graph.compile(JsonFileSaver(tmp_path))
    for turn in range(30):
        chat.invoke({"messages": ["yes" if turn % 3 else f"why {turn}"]}, CONFIG)
    page = view(tmp_path)
    assert page.locator(".prompt").last.locator("> *").count() < 15
    assert page.evaluate(PROMPTS) == sent(model)


def test_a_running_campaign_and_then_a_killed_one(view, tmp_path):
    script = "import os, sys, time\nopen('runs', 'a').write('.')\n"
    script += "time.sleep(20 * (os.path.getsize('runs') > 4))\nprint(sys.argv[1])"
    spec = '[parameters]\nx = { low = 0, high = 9 }\n[metrics]\ny = "maximize"\n[experiment]\n'
    spec += f"command = {json.dumps([sys.executable, '-S', '-c', script, '{x}'])}"
    (tmp_path / "spec.toml").write_text(spec, encoding="utf-8")
    runs, folder = tmp_path / "runs", tmp_path / "c"
    with start("run", "spec.toml", "--dir", "c", cwd=tmp_path) as process:
        try:
            while not runs.exists() or runs.stat().st_size < 5:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            running = view(folder)
        finally:
            process.kill()
    with (folder / "campaign.jsonl").open("ab") as journal:
        journal.write(b'{"id":99,"type":"checkp')
    killed = view(folder)
    for page, words in ((running, "Trial 5 had been running"), (killed, "To resume")):
        assert column(page, "status") == ["ok"] * 4 + ["pending"]
        assert words in page.inner_text(".tiles") and "So far" in page.inner_text(".verdict")


def test_the_first_stored_campaign_opens(view, tmp_path):
    shutil.copytree(Path(__file__).parents[3] / "fixtures" / "campaign-v1", tmp_path / "c")
    page = view(tmp_path / "c")
    assert column(page, "proposed by")[0] == "imported" and "failed" in column(page, "status")


def test_a_long_thread_keeps_its_steps_folded(view, tmp_path):
    optimize(line_spec(25), hill, dir=tmp_path)
    page = view(tmp_path)
    assert page.locator(".page > details").count() > 100
    assert page.locator(".page > details:visible").count() == 0
    page.locator(".why a").last.click()
    assert page.is_visible(":target > div")
