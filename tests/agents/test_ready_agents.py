"""Each agent end to end: a scripted HTTP endpoint, and its real tools."""

import pytest

from steploop.agents import create_code_agent, create_repo_agent, create_research_agent
from steploop.engine import Command, InMemorySaver
from steploop.engine.llm import ChatModel, count_tokens
from steploop.tools import InputError, Memory, WebLimits
from support.endpoint import Endpoint, Error, Raw, Reply, call

THREAD = {"configurable": {"thread_id": "t"}}
TESTS = "from solution import add\ndef test_add():\n    assert add(1, 2) == 3"
RIGHT = {"code": "```python\ndef add(a, b): return a + b\n```", "tests": TESTS}
WRONG = {"code": "def add(a, b): return a - b", "tests": TESTS}


def ask(agent, text="Go", config=THREAD):
    return agent.invoke({"messages": [("user", text)]}, config)


def calling(name, **args):
    return Reply("", [call(name, args)])


def analysis(**fields):
    return {"needs_code": True, "plan": "Add them.", **fields}


def coder(endpoint, memory=None, user="default", **options):
    model = ChatModel("m", base_url=endpoint.url)
    return create_code_agent(model, memory, user=user, checkpointer=InMemorySaver(), **options)


@pytest.mark.parametrize("cites", [True, False])
def test_research_lists_what_it_really_saw(cites):
    def get(path):
        if path.startswith("/search"):
            return Raw({"results": [{"url": f"{site.origin}/{name}"} for name in ("a_(1)", "b")]})
        return Raw(
            f"<p>It boils at 78 °C<p>Source: {site.origin}/c".encode(), content_type="text/html"
        )

    with Endpoint(get=get) as site:
        a, b, c = (f"{site.origin}/{name}" for name in ("a_(1)", "b", "c"))
        report = f"78 °C ([one]({a}), {b}是; see {c})." if cites else "78 °C."
        script = [calling("search_web", query="ethanol"), calling("scrape_web", url=a), report]
        with Endpoint(script) as endpoint:
            model, limits = ChatModel("m", base_url=endpoint.url), WebLimits(allow_private=True)
            answer = ask(create_research_agent(model, site.origin, limits=limits))["messages"][-1]
    assert "It boils at 78 °C" in endpoint.requests[2]["messages"][-1]["content"]
    others = [f"- {b} (search excerpt only)", f"- {c} (NOT CHECKED: no tool returned this address)"]
    assert answer.text.split("\n") == [report, "", "Sources:", f"- {a} (read)", *others * cites]


@pytest.mark.parametrize(
    ("reply", "addition"),
    [
        ("See app.py:2.", ""),
        ("它在app.py:2中。", ""),
        (
            "See app.py:2, app.py:9 and gone.py:1.",
            "\n\nNot found in the folder: app.py:9; gone.py:1",
        ),
        ("It is there.", "\n\nLooked at: app.py:2; app.py, lines 1-2"),
    ],
)
def test_repo_answers_with_file_and_line(tmp_path, reply, addition):
    (tmp_path / "app.py").write_text("import os\ndef main(): ...\n", encoding="utf-8")
    script = [calling("search_files", text="main"), calling("read_file", path="app.py"), reply]
    with Endpoint(script) as endpoint:
        state = ask(create_repo_agent(ChatModel("m", base_url=endpoint.url), tmp_path))
    assert state["messages"][2].text == "app.py:2: def main(): ..."
    assert state["messages"][-1].text == reply + addition


def test_code_is_repaired_and_every_run_is_approved():
    with Endpoint([analysis(), WRONG, RIGHT]) as endpoint:
        agent = coder(endpoint)
        assert ask(agent)["__interrupt__"][0].value == {"tool": "run_tests", "args": WRONG}
        assert (
            "a + b"
            in agent.invoke(Command(resume="accept"), THREAD)["__interrupt__"][0].value["args"][
                "code"
            ]
        )
        state = agent.invoke(Command(resume="accept"), THREAD)
    assert "AssertionError" in str(endpoint.requests[2]["messages"])
    assert (state["stop_reason"], state["repairs"]) == ("passed", 1)
    assert "a + b" in state["messages"][-1].text and "tests passed" in state["messages"][-1].text


def test_repairs_are_bounded():
    with Endpoint([analysis(), WRONG]) as endpoint:
        agent = coder(endpoint, max_repairs=2)
        state = ask(agent)
        while "__interrupt__" in state:
            state = agent.invoke(Command(resume="accept"), THREAD)
    assert state["stop_reason"] == "max_repairs" and len(endpoint.requests) == 4
    assert "still fail" in state["messages"][-1].text


@pytest.mark.parametrize(
    ("answer", "why"),
    [("reject", "rejected"), ({"action": "edit", "args": {"code": "add = int.__add__"}}, "passed")],
)
def test_code_that_was_not_accepted_never_runs(tmp_path, answer, why):
    program = {"code": f"open({str(tmp_path / 'ran')!r}, 'w')", "tests": TESTS}
    with Endpoint([analysis(), program]) as endpoint:
        agent = coder(endpoint)
        ask(agent)
        assert agent.invoke(Command(resume=answer), THREAD)["stop_reason"] == why
    assert not (tmp_path / "ran").exists()


def test_preferences_are_distilled_replaced_and_kept_apart(tmp_path):
    memory = Memory(tmp_path / "memory")
    script = [
        analysis(needs_code=False, preferences=["Use os.path", "def f():\n    pass", "x" * 300]),
        analysis(preferences=["Use pathlib"], outdated=["use os.path."]),
        RIGHT,
        analysis(needs_code=False, outdated=["Use pathlib"]),
    ]
    with Endpoint(script) as endpoint:
        assert ask(coder(endpoint, memory, user="a"))["stop_reason"] == "answered"
        ask(coder(endpoint, memory, user="a"))
        ask(
            coder(endpoint, memory, user="a"),
            config={"configurable": {"thread_id": "t", "user_id": "b"}},
        )
    known = [
        body["messages"][0]["content"].partition("to follow:")[2] for body in endpoint.requests
    ]
    assert [text.split("\n\n")[0] for text in known] == [
        "",
        "\n- Use os.path",
        "\n- Use pathlib",
        "",
    ]
    assert [entry.text for entry in memory.entries(user="a")] == ["Use pathlib"]


def test_with_many_preferences_the_relevant_are_recalled_within_the_budget(tmp_path):
    memory = Memory(tmp_path / "memory")
    rules = ["Write CSV with semicolons", *(f"Rule {n} " + "字" * 190 for n in range(50))]
    memory.add_many(rules, user="default", type="preference")
    with Endpoint([analysis(plan="Think. " * 3000), WRONG]) as endpoint:
        agent = coder(endpoint, memory, context_tokens=2000)
        ask(agent, "Export a CSV file. " * 120)
        agent.invoke(Command(resume="accept"), THREAD)
    for body in endpoint.requests:
        assert "semicolons" in body["messages"][0]["content"]
        assert count_tokens(body["messages"]) <= 2000


@pytest.mark.parametrize(("context_size", "refused"), [(None, 2), (5000, 0)])
def test_the_code_agent_fits_a_smaller_model(context_size, refused):
    def script(body):
        if count_tokens(body["messages"]) > 5000:
            return Error(400, "Too long", "context_length_exceeded")
        return analysis() if "Analyse" in body["messages"][0]["content"] else WRONG

    with Endpoint(script) as endpoint:
        model = ChatModel("m", base_url=endpoint.url, context_size=context_size)
        agent, earlier = create_code_agent(model), ["Add two numbers. " * 100] * 30
        state = agent.invoke({"messages": [*earlier, "Add three."]})
        with pytest.raises(InputError, match="too long"):
            ask(agent, "Add two numbers. " * 3000)
    assert state["code"] == WRONG["code"] and len(endpoint.requests) == 2 + refused


def test_the_code_agent_keeps_no_preferences_for_a_run_with_no_user(tmp_path):
    with Endpoint([]) as endpoint, pytest.raises(InputError, match="user"):
        model = ChatModel("m", base_url=endpoint.url)
        ask(create_code_agent(model, Memory(tmp_path / "memory")), "Always use pathlib.")
    assert endpoint.requests == []


def test_repo_accepts_a_path_with_spaces_or_without_its_folder(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("my notes.md", "src/app.py"):
        (tmp_path / name).write_text("one\n", encoding="utf-8")
    with Endpoint("See my notes.md:1, app.py:1, app.py:2 and pp.py:1.") as endpoint:
        state = ask(create_repo_agent(ChatModel("m", base_url=endpoint.url), tmp_path))
    assert state["messages"][-1].text.endswith("Not found in the folder: app.py:2; pp.py:1")
