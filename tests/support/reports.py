"""Threads and campaigns to report on, and a browser to look at the reports with."""

import operator
import shutil
from contextlib import contextmanager
from itertools import count
from typing import Annotated, TypedDict

from steploop.agents import optimize
from steploop.engine import (
    END,
    START,
    AIMessage,
    Command,
    MessagesState,
    RetryPolicy,
    Send,
    StateGraph,
    SystemMessage,
    interrupt,
)
from steploop.engine.llm import ScriptedModel
from steploop.tools import ToolNode, tool, tools_condition
from support.campaigns import act, scripted

CONFIG = {"configurable": {"thread_id": "t"}}
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


class Job(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    approved: str


def busy_graph(saver):
    """Three Sends, a retried node, a subgraph and a question, in that order."""
    attempts = count()

    def flaky(state):
        if next(attempts) < 2:
            raise ConnectionError("the line dropped")
        return {"log": ["fetched"]}

    inner = StateGraph(Job).add_node("polish", lambda state: {"log": ["polished"]})
    graph = StateGraph(Job)
    graph.add_node("work", lambda item: {"log": [f"worked on {item}"]})
    graph.add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.add_node("nested", inner.add_edge(START, "polish").compile())
    graph.add_node("review", lambda state: {"approved": interrupt("Ship it?")})
    graph.add_node("unused", lambda state: {})
    graph.add_conditional_edges(START, lambda _: [Send("work", x) for x in "abc"], ["work"])
    graph.add_edge("work", "flaky").add_edge("flaky", "nested").add_edge("nested", "review")
    graph.add_conditional_edges("review", lambda _: END, ["unused", END])
    return graph.compile(saver)


def forked_thread(saver):
    """The busy graph answered with yes, then taken back and answered with no."""
    graph = busy_graph(saver)
    graph.invoke({"log": ["begun"]}, CONFIG)
    waiting = graph.get_state(CONFIG).config
    graph.invoke(Command(resume="yes"), CONFIG)
    graph.invoke(Command(resume="no"), waiting)
    return graph


def chat_thread(saver, turns, window=None):
    """Each turn calls a tool twice and then answers. Returns the model, which kept its prompts."""

    @tool
    def double(x: int) -> int:
        """Twice x."""
        return 2 * x

    def reply(messages):
        if messages[-1].type == "tool":
            return f"The answer is {messages[-1].text}."
        n = int(messages[-1].text.split()[-1])
        calls = [{"name": "double", "args": {"x": x}, "id": f"c{x}"} for x in (2 * n, 2 * n + 1)]
        return AIMessage(tool_calls=calls)

    model = ScriptedModel(reply)
    bound = model.bind_tools([double])

    def agent(state):
        recent = state["messages"][-(window or 0) :]
        return {"messages": [bound.invoke([SystemMessage("\nBe  brief."), *recent])]}

    graph = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode([double]))
    graph.add_edge(START, "agent").add_edge("tools", "agent")
    chat = graph.add_conditional_edges("agent", tools_condition).compile(saver)
    for turn in range(turns):
        chat.invoke({"messages": [("user", f"Question {turn}")]}, CONFIG)
    return model


def rich_campaign(folder, text="Look near the middle"):
    """Two metrics, every kind of parameter, failures and a hypothesis, with `text` all over."""
    spec = {
        "objective": text,
        "parameters": {
            "rate": {"low": 1e-5, "high": 0.1, "log": True, "unit": text},
            "layers": {"low": 1, "high": 8, "step": 1},
            "batch": [16, 64, 256],
            "optimizer": ["adam", "sgd", text],
        },
        "metrics": {"loss": "minimize", "speed": "maximize"},
        "budget": {"trials": 16},
    }
    runs = count(1)

    def train(params):
        if next(runs) in (3, 9):
            raise RuntimeError(text)
        loss = abs(params["rate"] ** 0.25 - 0.2) * 20 + 9 / params["layers"]
        loss += 3 * (params["optimizer"] == "sgd")
        return {"loss": loss, "speed": params["batch"] / params["layers"], "remark": text}

    own = {"rate": 0.001, "layers": 4, "batch": 64, "optimizer": text}
    model = scripted(
        act("FORMULATE_HYPOTHESIS", hypothesis=text, params=own),
        {"action": "DESIGN_RUN", "reason": text, "params": own},
    )
    return optimize(spec, train, model, dir=folder), model
