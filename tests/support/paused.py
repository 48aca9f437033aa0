"""Programs that pause in each way. The release 74086e7 wrote their threads to fixtures/paused-v1.

Each is a function from a saver and a list, in which it notes its side effects, to a graph.
The answers that the release was given are "old 0" and "old 1".
"""

import asyncio
from functools import partial
from types import SimpleNamespace

from steploop.engine import START, AIMessage, RetryPolicy, entrypoint, interrupt, task
from steploop.tools import ToolNode
from support.graphs import graph


class Client:
    """An argument that is no data."""


def effect(ran, name="effect"):
    return task(name=name)(lambda *args: ran.append(name) or f"{name} {len(ran)}")


def review(ran):
    def draft(state):
        ran.append("draft")

    def ask(state):
        return {"value": f"{state['value']}: {interrupt(state['value'])}"}

    return graph("^>draft draft>ask", draft=draft, ask=ask).compile()


def tasks(saver, ran):
    charge = effect(ran, "charge")
    double = task(partial(lambda factor, n: ran.append("double") or factor * n, 2))

    @task
    def ship(order):
        return [charge(order).result(), interrupt(f"ship {order}?")]

    @entrypoint(checkpointer=saver)
    def flow(_):
        arguments = [("a",), ("a",), (), (Client(),), (Client(),), (SimpleNamespace(n=1),)]
        done = [charge(*each).result() for each in arguments]
        return [*done, double(4).result(), *ship("b").result(), charge("last").result()]

    return flow


def gathered_tasks(saver, ran):
    @task
    async def look_up(client, name):
        ran.append(name)
        return name.upper()

    @task
    async def ticket():
        ran.append("ticket")
        return ran.count("ticket")

    async def serve(name):
        return f"{await look_up(Client(), name)}{await ticket()}"

    @entrypoint(checkpointer=saver)
    async def flow(_):
        served = await asyncio.gather(*map(serve, "cba" if "resumed" in ran else "abc"))
        return [*sorted(served), interrupt("send?")]

    return flow


def questions(saver, ran):
    return entrypoint(saver)(lambda _: [interrupt(each) for each in ("a", {"b": (1, 2)}, "a")])


def gathered_questions(saver, ran):
    async def ask(name):
        return f"{name}: {interrupt(name)}"

    @entrypoint(checkpointer=saver)
    async def flow(_):
        return sorted(await asyncio.gather(*map(ask, "cba" if "resumed" in ran else "abc")))

    return flow


def subgraphs(saver, ran):
    inner, note = review(ran), effect(ran)

    @entrypoint(checkpointer=saver)
    def flow(_):
        return [note().result(), *(inner.invoke({"value": name})["value"] for name in "abc")]

    return flow


def gathered_subgraphs(saver, ran):
    inner = review(ran)

    async def check(name):
        return (await inner.ainvoke({"value": name}))["value"]

    @entrypoint(checkpointer=saver)
    async def flow(_):
        names = "cba" if "resumed" in ran else "abc"
        results = await asyncio.gather(*map(check, names), return_exceptions=True)
        for pause in (each for each in results if isinstance(each, BaseException)):
            raise pause
        return sorted(results)

    return flow


def tool_calls(saver, ran):
    def pay(amount: int) -> str:
        """Pay, and ask first if it is much."""
        answer = interrupt(f"pay {amount}?") if amount > 5 else "small"
        ran.append(amount)
        return answer

    calls = [{"name": "pay", "args": {"amount": n}, "id": str(n)} for n in (1, 9)]

    @entrypoint(checkpointer=saver)
    def flow(_):
        results = ToolNode([pay]).invoke({"messages": [AIMessage("", tool_calls=calls)]})
        return [message.content for message in results["messages"]]

    return flow


def handler(saver, ran):
    def work(state):
        effect(ran, "charge")().result()
        raise ConnectionError

    def undo(state):
        return {"log": [effect(ran, "refund")().result(), interrupt("tell them?")]}

    retry = RetryPolicy(0, jitter=False)
    builder = graph("").add_node(work, retry_policy=retry, error_handler=undo)
    return builder.add_edge(START, "work").compile(saver)
