"""The code agent: write Python with tests, run them once approved, and learn preferences.

START → analyse → remember → generate → test → report → END
                                         ⇅
                                       repair
"""

import logging
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from ...engine import (
    END,
    START,
    AIMessage,
    BaseMessage,
    CompiledStateGraph,
    MessagesState,
    RunnableConfig,
    StateGraph,
    SystemMessage,
)
from ...engine.llm import ContextOverflowError, count_tokens
from ...engine.llm.tokens import clip_tokens
from ...tools.errors import InputError
from ...tools.memory import Memory
from ...tools.memory.tools import user_of
from ...tools.python_tests import run_tests
from ...tools.sandbox import Sandbox
from ..react.context import (
    DEFAULT_BUDGET,
    LEAST_ROOM,
    HistoryView,
    budget_after,
    budget_for,
    rounds_of,
    size_of,
)
from ..react.tool_step import review

MAX_PREFERENCES = 20  # in one prompt
MAX_NEW_PREFERENCES = 5  # from one message
MAX_PREFERENCE_CHARS = 200
_LEAST_BUDGET = 2000
_SCHEMA_TOKENS = 300

logger = logging.getLogger("steploop.agents")

ANALYSE = (
    "Analyse the user's latest message as a Python task. Also list any lasting preferences about "
    "how code should be written that this message states, each as one short sentence, such as "
    '"Use pathlib". What concerns only this task is not a preference.'
)
WRITE = (
    "Write Python for the user's latest request: a module, and tests that import it as `solution`. "
    "Tests are functions named test_something that use assert. Use only the standard library."
)


class Analysis(BaseModel):
    needs_code: bool = Field(description="False for a question or a remark")
    plan: str = Field(description="The approach and its edge cases, or else your reply")
    preferences: list[str] = []
    outdated: list[str] = Field([], description="Known preferences that the user takes back")


class Solution(BaseModel):
    code: str
    tests: str


class CoderState(MessagesState, total=False):
    analysis: Analysis
    preferences: list[str]
    code: str
    tests: str
    output: str
    repairs: int
    tokens: int
    stop_reason: Literal["answered", "passed", "rejected", "max_repairs"] | None


def create_code_agent(
    model: Any,
    memory: Memory | None = None,
    *,
    user: str | None = None,
    max_repairs: int = 3,
    timeout: float = 30,
    sandbox: bool = True,
    context_tokens: int = DEFAULT_BUDGET,
    checkpointer: Any = None,
) -> CompiledStateGraph:
    """An agent that writes a Python module with tests, and repairs it until they pass.

    Every run of code waits for approval, so resuming needs a `checkpointer`.
    Preferences belong to the `user_id` that a run names, or else to `user`. With a `memory`, one of
    the two is needed.
    """
    if max_repairs < 0 or not timeout > 0:
        raise InputError("max_repairs must be 0 or more, and timeout more than 0.")
    if context_tokens < _LEAST_BUDGET:
        raise InputError(f"The code agent needs context_tokens of {_LEAST_BUDGET:,} or more.")
    if sandbox and (problem := Sandbox().problem()):
        logger.warning("The sandbox does not work here (%s). Read the code with care.", problem)
    budget = budget_for(model, context_tokens)
    coder = Coder(model, memory, user, max_repairs, timeout, sandbox, budget)
    graph = StateGraph(CoderState, recursion_limit=2 * max_repairs + 10)
    for node in (coder.analyse, coder.remember, coder.generate, coder.test, coder.repair, report):
        graph.add_node(node)
    graph.add_edge(START, "analyse")
    graph.add_edge("analyse", "remember")
    graph.add_conditional_edges("remember", next_step, {"done": "report", "go on": "generate"})
    graph.add_edge("generate", "test")
    graph.add_conditional_edges("test", next_step, {"done": "report", "go on": "repair"})
    graph.add_edge("repair", "test")
    graph.add_edge("report", END)
    return graph.compile(checkpointer, name="code")


def next_step(state: CoderState) -> str:
    return "done" if state["stop_reason"] else "go on"


@dataclass(frozen=True)
class Coder:
    """The nodes of the code agent, with the settings that they share."""

    model: Any
    memory: Memory | None
    user: str | None
    max_repairs: int
    timeout: float
    sandbox: bool
    context_tokens: int

    def analyse(self, state: CoderState, config: RunnableConfig) -> dict[str, Any]:
        known = self._recall(state, config)
        analysis, tokens = self._ask(Analysis, _system(ANALYSE, known), state)
        return {
            "analysis": analysis,
            "tokens": tokens,
            "stop_reason": None if analysis.needs_code else "answered",
            "code": "",
            "tests": "",
            "output": "",
            "repairs": 0,
        }

    def remember(self, state: CoderState, config: RunnableConfig) -> dict[str, Any]:
        """Store the analysis's preferences. Code and its output can never become one."""
        analysis = state["analysis"]
        if self.memory is None:
            return {"preferences": _new_preferences(analysis)}
        user = user_of(config, self.user)
        outdated = {text.casefold().strip(" -.") for text in analysis.outdated}
        known = self.memory.entries(user=user, type="preference")
        gone = [entry.id for entry in known if entry.text.casefold().strip(" -.") in outdated]
        self.memory.forget(*gone, user=user)
        thread = str(config["configurable"].get("thread_id", ""))
        self.memory.add_many(
            _new_preferences(analysis), user=user, type="preference", source=thread
        )
        return {"preferences": self._recall(state, config)}

    def generate(self, state: CoderState) -> dict[str, Any]:
        return self._write(state, "")

    def test(self, state: CoderState) -> dict[str, Any]:
        program, refusal = review("run_tests", {"code": state["code"], "tests": state["tests"]})
        if refusal:
            return {"output": refusal, "stop_reason": "rejected"}
        code, tests = str(program["code"]), str(program["tests"])
        passed, output = run_tests(code, tests, self.timeout, self.sandbox)
        failure = "max_repairs" if state["repairs"] >= self.max_repairs else None
        stop_reason = "passed" if passed else failure
        return {"code": code, "tests": tests, "output": output, "stop_reason": stop_reason}

    def repair(self, state: CoderState) -> dict[str, Any]:
        failure = f"Your last attempt failed. Fix it.\n{state['output']}\n\n{_listing(state)}"
        return {**self._write(state, failure), "repairs": state["repairs"] + 1}

    def _write(self, state: CoderState, failure: str) -> dict[str, Any]:
        plan = clip_tokens(state["analysis"].plan, self.context_tokens // 8)
        system = f"{_system(WRITE, state['preferences'])}\n\nPlan: {plan}\n\n{failure}"
        program, tokens = self._ask(Solution, system, state)
        code, tests = _unfenced(program.code), _unfenced(program.tests)
        return {"code": code, "tests": tests, "tokens": state["tokens"] + tokens}

    def _ask(self, schema: Any, system: str, state: CoderState) -> tuple[Any, int]:
        structured = self.model.with_structured_output(schema, include_raw=True)
        request = _request(system, state, self.context_tokens)
        try:
            result = structured.invoke(request)
        except ContextOverflowError as error:
            budget = budget_after(error, _SCHEMA_TOKENS, size_of(request))
            result = structured.invoke(_request(system, state, budget))
        if result["parsing_error"]:
            raise result["parsing_error"]
        return result["parsed"], (result["raw"].usage_metadata or {}).get("total_tokens", 0)

    def _recall(self, state: CoderState, config: RunnableConfig) -> list[str]:
        """All of the user's preferences, or the relevant and the newest if there are too many."""
        if self.memory is None:
            return []
        user, task = user_of(config, self.user), state["messages"][-1].text
        newest = self.memory.entries(user=user, type="preference", limit=MAX_PREFERENCES + 1)
        texts = [entry.text for entry in newest]
        room = self.context_tokens // 8
        if len(texts) > MAX_PREFERENCES or count_tokens("\n".join(texts)) > room:
            hits = self.memory.search(task, user=user, type="preference", k=MAX_PREFERENCES // 2)
            texts = [hit.text for hit in hits] + texts
        listed = "\n".join(" ".join(text.split()) for text in dict.fromkeys(texts))
        fitting = clip_tokens(listed + "\n", room).split("\n")[:-1]  # whole lines only
        return list(filter(None, fitting))[:MAX_PREFERENCES]


def report(state: CoderState) -> dict[str, Any]:
    """The last message. Code writes it, so that it cannot claim a success that did not happen."""
    repairs, output = f"Repairs: {state['repairs']}.", state["output"]
    verdicts = {
        "passed": f"The tests passed. {repairs}",
        "max_repairs": f"The tests still fail. {repairs}\n\n{output}",
        "rejected": f"This code was not run. {output}",
    }
    parts = [state["analysis"].plan]
    if verdict := verdicts.get(state["stop_reason"] or ""):
        parts += [_listing(state), verdict]
    if noted := _new_preferences(state["analysis"]):
        parts.append(f"Noted: {'; '.join(noted)}")
    return {"messages": [AIMessage("\n\n".join(parts))]}


def _new_preferences(analysis: Analysis) -> list[str]:
    """The preferences to keep: short single lines. Anything longer is a piece of the task."""
    texts = [text.strip() for text in analysis.preferences]
    lines = [text for text in texts if 0 < len(text) <= MAX_PREFERENCE_CHARS and "\n" not in text]
    return lines[:MAX_NEW_PREFERENCES]


def _request(system: str, state: CoderState, budget: int) -> list[BaseMessage]:
    """The messages to send. `system` is cut from its end, and gives way to a long task."""
    beside_task = budget - _SCHEMA_TOKENS - size_of(state["messages"][-1:], budget) - LEAST_ROOM
    share = max(min(budget * 3 // 5, beside_task), budget // 3)
    opening = SystemMessage(clip_tokens(system, share))
    room = max(budget - _SCHEMA_TOKENS - size_of([opening]), LEAST_ROOM)
    history, _ = HistoryView(rounds_of(state["messages"])).fit(room)
    return [opening, *history]


def _system(instructions: str, preferences: list[str]) -> str:
    listed = "".join(f"\n- {text}" for text in preferences)
    return f"{instructions}\n\nKnown preferences, to follow:{listed}" if listed else instructions


def _listing(state: CoderState) -> str:
    files = {"solution.py": state["code"], "test_solution.py": state["tests"]}
    return "\n\n".join(f"{name}\n```python\n{text.rstrip()}\n```" for name, text in files.items())


def _unfenced(code: str) -> str:
    lines = code.strip().split("\n")
    return "\n".join(lines[1:-1]) if lines[0].startswith("```") and lines[-1] == "```" else code
