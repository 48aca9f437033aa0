"""A chat in the terminal. Answers go to stdout; prompts, tool calls and tokens go to stderr."""

import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from ....engine import AIMessage, BaseMessage, Command, CompiledStateGraph, ToolMessage
from ....engine.llm import ModelError
from ....engine.messages import all_calls
from ....tools.errors import InputError
from ...layout import cut
from ...react.context import as_json
from .terminal import say, show

_CHOICES = 'Run it? y, n [reason], or edit {"name": "new value"}: '
_COMMANDS = "/resume finishes a turn that was cut off, and /quit leaves."


class TerminalChat:
    """Sends the user's lines to one thread of a graph, and shows what comes back."""

    def __init__(self, graph: CompiledStateGraph, thread: str) -> None:
        self.graph = graph
        self.config = {"configurable": {"thread_id": thread}}
        self.announced: set[str | None] = set()  # ids of the messages already shown
        self.printed: dict[str | None, str] = {}  # the text shown so far of each reply
        self.mid_line = False

    def loop(self) -> None:
        snapshot = self.graph.get_state(self.config)
        if snapshot.interrupts:
            self._finish_turn()
        elif snapshot.next:
            say("The last turn did not finish. Type /resume to go on with it.")
        while (line := _read_line("> ")) not in (None, "/quit", "/exit"):
            try:
                if line:
                    self.send(line)
            except (KeyboardInterrupt, ModelError, InputError) as error:
                if not sys.stdin.isatty():  # a script's next line would build on a missing answer
                    raise
                say(f"{str(error) or 'Interrupted.'}\n{_COMMANDS}")

    def send(self, text: str) -> None:
        if not re.fullmatch("/[a-z]+", text):
            self._stream({"messages": [("user", text)]})
        elif text != "/resume":
            say(_COMMANDS)
            return
        elif self.graph.get_state(self.config).next:
            self._stream(None)
        else:
            say("There is nothing to resume.")
            return
        self._finish_turn()

    def _finish_turn(self) -> None:
        """Ask for each approval, then say what the turn cost."""
        while (snapshot := self.graph.get_state(self.config)).interrupts:
            if (answer := _ask_for_approval(snapshot.interrupts[0].value)) is None:
                say("Waiting for approval. To answer, open this thread again with no message.")
                return
            self._stream(Command(resume=answer))
        state = snapshot.values
        replies = [m for m in state["messages"][-1:] if isinstance(m, AIMessage)]
        guessed = any((reply.usage_metadata or {}).get("estimated") for reply in replies)
        say(f"[{'about ' * guessed}{state['tokens']:,} tokens; {state['stop_reason']}]")

    def _stream(self, sent: Any) -> None:
        before = self.graph.get_state(self.config).values.get("messages", [])
        self.announced, self.printed = {message.id for message in before}, {}
        chunks = self.graph.stream(sent, self.config, stream_mode=["messages", "updates", "values"])
        try:
            for mode, data in chunks:
                if mode == "messages" and data[1]["langgraph_node"] == "agent":
                    if isinstance(data[0], AIMessage):
                        self._print(data[0].id, data[0].text)
                elif mode == "updates":
                    for node in data.keys() & {"analyse", "generate", "test", "repair"}:
                        self._note(f"· {node}")
                elif mode == "values":
                    for message in data["messages"]:
                        self._show_unstreamed(message)
        except KeyboardInterrupt as interruption:
            chunks.throw(interruption)  # only closing the stream would wait for the whole reply
        finally:
            self._end_line()

    def _show_unstreamed(self, message: BaseMessage) -> None:
        """Show what streaming has not: calls, results, and text that a node wrote or added."""
        new = message.id not in self.announced
        self.announced.add(message.id)
        if isinstance(message, AIMessage) and (new or message.id in self.printed):
            shown = self.printed.get(message.id, "")
            if message.text.startswith(shown):
                self._print(message.id, message.text[len(shown) :])
        if new and isinstance(message, ToolMessage):
            self._note(f"← {message.text}")
        for call in all_calls(message) if new else ():
            self._note(f"→ {call['name']} {as_json(call['args'])}")

    def _print(self, message_id: str | None, text: str) -> None:
        self.printed[message_id] = self.printed.get(message_id, "") + text
        if text:
            show(text, end="")
            self.mid_line = not text.endswith("\n")

    def _note(self, text: str) -> None:
        self._end_line()
        say("  " + cut(" ".join(text.split()), 160))

    def _end_line(self) -> None:
        if self.mid_line:
            print(flush=True)
        self.mid_line = False


def _ask_for_approval(question: dict[str, Any]) -> Any:
    """The user's answer to a request for approval, or None if there is no more input."""
    say(f"{question['tool']} needs approval.")
    for name, value in question["args"].items():
        say(f"--- {name}\n{value}")
    while (line := _read_line(_CHOICES)) is not None:
        word, _, rest = line.partition(" ")
        if line.lower() in ("y", "yes", "accept"):
            return "accept"
        if word.lower().rstrip(",.:") in ("n", "no", "reject"):
            return {"action": "reject", "reason": rest}
        with suppress(ValueError):
            if word.lower() == "edit" and isinstance(changes := json.loads(rest), dict):
                return {"action": "edit", "args": changes}
        say("That is none of the choices.")
    return None


def _read_line(prompt: str) -> str | None:
    """The next line, or None at the end of input."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):  # gives input() arrow keys, history and lines of any length
            import_module("readline")
        try:
            return input(prompt).strip()
        except EOFError:
            print()
            return None
    if sys.stdin.isatty():
        print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None
