"""Prompt tokens over 40 scripted edits of one program, beside OpenEvolve and GEPA.

    pip install -e '.[bench]' && python tests/benchmarks/code_tokens.py

Each tool talks to the same kind of loopback endpoint, with its own defaults, and gets the same
edits in its own format. Tokens are those of the messages in o200k. A script says nothing about
how well any of them would improve a real program.
"""

import contextlib
import io
import logging
import re
import sys
import tempfile
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.agents import optimize
from steploop.engine.llm import ChatModel, count_tokens, counts_are_estimates
from support.endpoint import Endpoint

EDITS = 40
OBJECTIVE = "Make solve() return a larger number"
STAGE = '''

def stage_{0}(values):
    """Smooth the values, and weigh each by its place."""
    smoothed = [(a + b) / 2 for a, b in zip(values, values[1:] + values[:1])]
    return [value * (1 + index / {0}) for index, value in enumerate(smoothed)]
'''
PROGRAM = "LEVEL = 0\n" + "".join(map(STAGE.format, range(1, 18)))
PROGRAM += (
    "\n\ndef solve():\n    return LEVEL * 7 % 11 + LEVEL / 4\n"  # some edits gain, most do not
)
IDEA = "Reorder stage {} so that the smoothing comes after the weighting"


def score(program):
    names = {}
    exec(program, names)
    return names["solve"]()


def edit_of(line, number):
    return f"<<<<<<< SEARCH\n{line}\n=======\nLEVEL = {number}\n>>>>>>> REPLACE"


def shown_line(body):
    """The line to edit. A prompt may hold several versions, and the current one comes last."""
    return re.findall(r"^LEVEL = \d+$", body["messages"][-1]["content"], re.MULTILINE)[-1]


def steploop(folder, endpoint, numbers):
    def script(body):
        number = next(numbers)
        note = f"NOTE: the stages before {number} are settled; the weights may matter more"
        return (
            f"IDEA: {IDEA.format(number)}\n{note}\nprogram.py\n{edit_of(shown_line(body), number)}"
        )

    endpoint.script = script
    (folder / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-c", "import program; print(program.solve())"]
    (folder / "spec.toml").write_text(
        f"objective = '{OBJECTIVE}'\n[code]\nfiles = ['program.py']\nunattended = true\n"
        f"[metrics]\nscore = 'maximize'\n[experiment]\ncommand = {command}\n"
    )
    optimize(folder / "spec.toml", model=ChatModel("scripted", endpoint.url), trials=EDITS)


def openevolve(folder, endpoint, numbers):
    from openevolve import run_evolution
    from openevolve.config import Config, LLMModelConfig

    def script(body):
        number = next(numbers)
        return f"{IDEA.format(number)}\n{edit_of(shown_line(body), number)}"

    endpoint.script = script
    (folder / "program.py").write_text(PROGRAM)
    (folder / "evaluator.py").write_text(
        "import runpy\n"
        "def evaluate(path):\n    return {'combined_score': runpy.run_path(path)['solve']()}\n"
    )
    config = Config()
    config.llm.models = [LLMModelConfig(name="scripted", api_base=endpoint.url, api_key="none")]
    config.llm.update_model_params({"timeout": 60, "retries": 0, "retry_delay": 0})
    files = str(folder / "program.py"), str(folder / "evaluator.py")
    run_evolution(*files, config, iterations=EDITS, output_dir=str(folder / "output"))


def gepa(folder, endpoint, numbers):
    from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything

    endpoint.script = lambda body: f"```\n{PROGRAM.replace('= 0', f'= {next(numbers)}', 1)}```"
    model = ChatModel("scripted", endpoint.url)
    config = GEPAConfig(
        engine=EngineConfig(max_candidate_proposals=EDITS),
        reflection=ReflectionConfig(reflection_lm=lambda prompt: model.invoke(prompt).text),
    )

    def evaluator(candidate):
        return score(candidate), {"score": score(candidate)}

    optimize_anything(PROGRAM, evaluator=evaluator, objective=OBJECTIVE, config=config)


def prompt_sizes(tool):
    with tempfile.TemporaryDirectory() as folder, Endpoint() as endpoint:
        with contextlib.redirect_stdout(io.StringIO()):
            tool(Path(folder), endpoint, count(1))
        calls = [body["messages"] for body in endpoint.requests]
    return [sum(count_tokens(each["content"] or "") for each in messages) for messages in calls]


def main():
    assert not counts_are_estimates(), "Run `steploop vocabulary` first, to count exactly."
    logging.disable(logging.WARNING)
    size = count_tokens(PROGRAM)
    print(f"The program has {len(PROGRAM):,} characters, and {size:,} tokens.\n")
    print("| | Calls | Call 1 | Call 20 | Last call | Largest | × the program | All calls |")
    print("|---|---|---|---|---|---|---|---|")
    for tool in (steploop, openevolve, gepa):
        sizes = prompt_sizes(tool)
        counts = [f"{n:,}" for n in (len(sizes), sizes[0], sizes[19], sizes[-1], max(sizes))]
        cells = [tool.__name__, *counts, f"{max(sizes) / size:.1f}", f"{sum(sizes):,}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
