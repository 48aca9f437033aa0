"""The stream modes `values`, `updates` and `messages`: which chunks each event of a run makes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..control import INTERRUPT, START, Overwrite, Write
from ..messages import BaseMessage, identified, messages_in
from ..structure.result import TaskResult
from ..structure.state import shallow_copy
from .audience import Audience
from .pausing import with_finished, with_interrupts
from .run import Position, Run, Watcher


class StateStream(Watcher):
    """Streams the state, each task's writes, and the messages among them."""

    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    async def run_begins(self, run: Run, position: Position) -> None:
        if position.resumed:
            # An earlier run streamed these. The task that called this subgraph will return them.
            finished = [v for task in position.resumed.results.values() for _, v in task.writes]
            if run.parent and "messages" in self._audience.modes:
                earlier = (*messages_in(position.values), *messages_in(finished))
                self._audience.streamed_ids.update(message.id for message in earlier)
            await self._audience.emit("values", run.output(position))

    async def task_ends(self, run: Run, position: Position, task: TaskResult) -> None:
        if task.status != "done" or task.name == START:
            return
        if "messages" in self._audience.modes:
            for message in _new_messages(run, position, task, self._audience.streamed_ids):
                metadata = run.config_of(position, task)["metadata"]
                await self._audience.emit("messages", (message, metadata))
        if "updates" in self._audience.modes:
            name = f"__error_handler__{task.name}" if task.error else task.name
            chunk = {name: _update_chunk(run, position, task)}
            if task.recalled:
                chunk["__metadata__"] = {"cached": True}
            await self._audience.emit("updates", chunk)

    async def step_ends(
        self, run: Run, position: Position, tasks: Sequence[TaskResult], after: Position
    ) -> None:
        if "values" in self._audience.modes and run.changes_output(tasks):
            await self._audience.emit("values", run.output(after))

    async def run_pauses(self, run: Run, position: Position, tasks: Sequence[TaskResult]) -> None:
        asking = [task for task in tasks if task.interrupts]
        for task in asking:
            output = run.output(replace(position, has_output=True))
            await self._audience.emit("updates", {INTERRUPT: task.interrupts})
            await self._audience.emit("values", with_interrupts(output, task.interrupts))
        if run.parent:  # the rest is for the outermost graph to say
            return
        if not asking:
            await self._audience.emit("updates", {INTERRUPT: ()})
        if "values" in self._audience.modes and (shown := with_finished(run, position, tasks)):
            await self._audience.emit("values", run.output(shown))


def _update_chunk(run: Run, position: Position, task: TaskResult) -> Any:
    """A task's writes as the `updates` stream shows them."""
    if isinstance(run.output_keys, str):
        values = [value for key, value in as_returned(run, task) if key == run.output_keys]
        return values if len(values) > 1 else next(iter(values), None)
    writes = [write for write in as_returned(run, task) if write[0] in run.output_keys]
    update = dict(writes)
    if len(update) == len(writes):
        return update or None
    if task.name not in run.blueprint.subgraphs:  # several Commands wrote one key
        return [{key: value} for key, value in writes]
    # A subgraph's update is always a dict. Where no one write can stand for several, as with the
    # user's own reducer, it shows the value that they lead to, as LangGraph does.
    keys, folded = [key for key, _ in writes], run.blueprint.state.fold(position.values, writes)
    return {key: folded[key] if keys.count(key) > 1 else value for key, value in update.items()}


def as_returned(run: Run, task: TaskResult) -> list[Write]:
    """A task's writes in the form that its node gave them, but with the ids of new messages."""
    chats = run.blueprint.state.chats
    return [
        (key, _with_ids_of(written, given) if key in chats else shallow_copy(given))
        for (key, given), (_, written) in zip(
            task.returned or task.writes, task.writes, strict=True
        )
    ]


def _with_ids_of(messages: Any, given: Any) -> Any:
    """What a node gave for a chat, once it has become `messages`. A dict stays a dict."""
    if isinstance(given, Overwrite):
        return Overwrite(_with_ids_of(messages.value, given.value))
    if not isinstance(given, list):
        return _with_ids_of(messages, [given])[0]
    return [
        {**item, "id": message.id} if isinstance(item, Mapping) else message
        for item, message in zip(given, messages, strict=True)
    ]


def _new_messages(
    run: Run, position: Position, task: TaskResult, streamed_ids: set[str | None]
) -> Iterator[BaseMessage]:
    """The message objects that a node returned, but was not given and did not stream."""
    returned: list[BaseMessage] = []
    for (key, given), (_, written) in zip(task.returned, task.writes, strict=False):
        if isinstance(run.output_keys, str) and key != run.output_keys:
            continue  # such as what an entrypoint saves for its next call
        if key in run.blueprint.state.chats and not isinstance(given, Overwrite):
            items = zip(given if isinstance(given, list) else [given], written, strict=True)
            given = [message for item, message in items if isinstance(item, BaseMessage)]
        returned += messages_in([given])
    if not returned:
        return
    received = [*messages_in(position.values), *messages_in(task.arg)]
    known = {message.id or id(message) for message in received}  # outside a chat, some have no id
    for message in returned:
        if (message.id or id(message)) not in known and identified(message).id not in streamed_ids:
            streamed_ids.add(message.id)
            yield message
