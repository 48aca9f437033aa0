"""Import time and CPU per call, beside the `openai` SDK: python tests/benchmarks/client.py

Both clients call the same scripted endpoint, which runs in another process so that its work is not
counted. Every figure is the median CPU time of several rounds, in which the two take turns.
"""

import asyncio
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.endpoint import Endpoint, Reply, call

ROUNDS = 7
QUESTION = [{"role": "user", "content": "Which temperature should we try next?"}]
HISTORY = [
    {"role": role, "content": "The yield rose with the temperature. " * 14}
    for role in ["user", "assistant"] * 25
] + QUESTION
SCHEMA = {"type": "object", "properties": {"temperature": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": SCHEMA}}]
FIRST_CALL = {
    "steploop": "ChatModel('m', url, 'key').invoke('Hi')",
    "openai": "OpenAI(base_url=url, api_key='key').chat.completions"
    ".create(model='m', messages=[{'role': 'user', 'content': 'Hi'}])",
}
IMPORT = {
    "steploop": "from steploop.engine.llm import ChatModel",
    "openai": "from openai import OpenAI",
}


class Decision(BaseModel):
    reason: str
    temperature: float


def script(body):
    if "response_format" in body:
        return {"reason": "It lies between the best two.", "temperature": 220}
    if "tools" in body:
        return Reply(None, [call("run", {"temperature": 220})])
    return "word " * 200


def serve(pipe):
    with Endpoint(script) as endpoint:
        pipe.send(endpoint.url)
        pipe.recv()


def in_new_process(code, url, bytecode):
    """Both sides run from compiled bytecode, as they do after `pip install`."""
    env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    timed = f"import time; url = {url!r}; t = time.process_time(); {code}"
    command = [sys.executable, "-c", f"{timed}; print(time.process_time() - t)"]
    return lambda: float(subprocess.check_output(command, env=env))


def per_call(function, calls=60):
    def measure():
        started = time.process_time()
        for _ in range(calls):
            assert function()
        return (time.process_time() - started) / calls

    return measure


def compare(name, ours, theirs):
    ours(), theirs()
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, other = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    print(f"| {name} | {mine:.2f} ms | {other:.2f} ms | {other / mine:.1f}× |", flush=True)


def compare_calls(url, loop):
    import openai

    from steploop.engine.llm import ChatModel

    model = ChatModel("m", url, "key")
    with_tools, decider = model.bind_tools(TOOLS), model.with_structured_output(Decision)
    sdk = openai.OpenAI(base_url=url, api_key="key").chat.completions
    async_sdk = openai.AsyncOpenAI(base_url=url, api_key="key").chat.completions
    work = {
        "Chat": (lambda: model.invoke(QUESTION), lambda: sdk.create(model="m", messages=QUESTION)),
        "Chat, async": (
            lambda: loop.run(model.ainvoke(QUESTION)),
            lambda: loop.run(async_sdk.create(model="m", messages=QUESTION)),
        ),
        "Chat with 51 messages": (
            lambda: model.invoke(HISTORY),
            lambda: sdk.create(model="m", messages=HISTORY),
        ),
        "Tool call": (
            lambda: with_tools.invoke(QUESTION).tool_calls,
            lambda: sdk.create(model="m", messages=QUESTION, tools=TOOLS),
        ),
        "Structured output": (
            lambda: decider.invoke(QUESTION),
            lambda: sdk.parse(model="m", messages=QUESTION, response_format=Decision),
        ),
        "Stream of 200 chunks": (
            lambda: list(model.stream(QUESTION)),
            lambda: list(sdk.create(model="m", messages=QUESTION, stream=True)),
        ),
    }
    for name, (ours, theirs) in work.items():
        compare(name, per_call(ours), per_call(theirs))


def main():
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(other_end,), daemon=True).start()
    url = pipe.recv()
    print(f"| Work | steploop | openai {version('openai')} | Ratio |\n|---|---|---|---|")
    first_calls = [f"{IMPORT[name]}; {FIRST_CALL[name]}" for name in IMPORT]
    with tempfile.TemporaryDirectory() as bytecode:
        for name, codes in {
            "Import": IMPORT.values(),
            "Import and first call": first_calls,
        }.items():
            compare(name, *(in_new_process(code, url, bytecode) for code in codes))
    with asyncio.Runner() as loop:
        compare_calls(url, loop)
    pipe.send("stop")


if __name__ == "__main__":
    main()
