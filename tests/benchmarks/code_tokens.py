"""Prompt tokens of code experiments: on large projects, and beside OpenEvolve and GEPA.

    python tests/benchmarks/code_tokens.py sizes [LINES | FOLDER ...]    # made-up or real projects
    pip install -e '.[bench]' && python tests/benchmarks/code_tokens.py peers

In `sizes`, the script fills every part of a call: it reads more than fits, crashes, misses narrowly
and writes long notes, while the evaluator and the profile print without end and the user steers.

In `peers`, each tool talks to the same kind of loopback endpoint, with its own defaults, and gets
the same edits in its own format. Tokens are those of the messages in o200k. A script says nothing
about how well any of them would improve a real program.
"""

import contextlib
import io
import logging
import re
import shutil
import sys
import tempfile
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.agents import optimize, steer
from steploop.engine.llm import ChatModel, count_tokens, counts_are_estimates
from support.endpoint import Endpoint

EDITS = 40
IDEAS = 22  # on each large project: enough to fill the ledger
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


NOISY = """\
import runpy
for step in range(2000):
    print(f"batch {step} took {step * 0.37:.2f} ms")
print("score:", runpy.run_path("level.py")["LEVEL"])
"""
STEERING = "Keep the public interface as it is, and never cache a result across calls. " * 26


def made_up_project(folder, lines):
    """Packages of ten modules, each of 300 lines."""
    for module in range(lines // 300):
        path = folder / f"package_{module // 10}" / f"module_{module}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(STAGE.format(50 * module + n + 1) for n in range(50)))


def fullest_replies(paths):
    """For each idea, more reading than fits, then an edit that does not fit, and an edit."""
    note = "NOTE: " + "the weights matter more than the smoothing does, " * 12
    for number in count(1):
        reads = [f"READ {paths[(5 * number + n) % len(paths)]} 1-300" for n in range(5)]
        yield "\n".join([f"IDEA: {IDEA.format(number)}", note, "FIND return", *reads])
        missing = "\n".join(["smoothed = [(a + b) / 3 for a, b in zip(values, values)]"] * 8)
        yield f"{paths[0]}\n{edit_of(missing, 0)}"
        level = "1 / 0" if number % 6 == 0 else 1000 - number / 10  # a crash, or a near miss
        remarks = "".join(f"STEP_{n} = {number}  # of idea {number}, and why\n" for n in range(60))
        yield f"IDEA: {IDEA.format(number)}\nlevel.py\n```\nLEVEL = {level}\n{remarks}```"


def measure_size(name, folder):
    """A row of the table, for the sources in `folder`/src."""
    sources = sorted(path for path in folder.glob("src/**/*") if path.suffix in (".py", ".c", ".h"))
    texts = [path.read_text(encoding="utf-8") for path in sources]
    paths = [path.relative_to(folder).as_posix() for path in sources if path.stat().st_size]
    patterns = ["level.py", *sorted({f"src/**/*{path.suffix}" for path in sources})]
    (folder / "level.py").write_text("LEVEL = 1000\n")
    (folder / "judge.py").write_text(NOISY)
    command = [sys.executable, "-S", "judge.py"]
    (folder / "spec.toml").write_text(
        f"objective = '{OBJECTIVE}'\n[code]\nfiles = {patterns}\nunattended = true\n"
        f"profile = {command}\n[metrics]\nscore = 'maximize'\n[experiment]\ncommand = {command}\n"
    )
    replies, campaign = fullest_replies(paths), folder / "campaign"
    with Endpoint() as endpoint:
        endpoint.script = lambda body: next(replies)
        model = ChatModel("scripted", endpoint.url)
        optimize(folder / "spec.toml", model=model, dir=campaign, trials=1)
        steer(campaign, STEERING)
        optimize(folder / "spec.toml", model=model, dir=campaign, trials=IDEAS)
        calls = [[each["content"] for each in body["messages"]] for body in endpoint.requests]
    parts = ["The user says", "The profile", "Its output", "A near miss", "not run", "o room for"]
    assert any(all(part in "".join(call) for part in parts) for call in calls), "no call was full"
    sizes = [sum(map(count_tokens, call)) for call in calls]
    lines, whole = sum(text.count("\n") for text in texts), sum(map(count_tokens, texts))
    counts = [f"{n:,}" for n in (lines, whole, len(sizes), sizes[0], max(sizes))]
    journal = (campaign / "campaign.jsonl").stat().st_size
    print(f"| {name} | {' | '.join(counts)} | {journal / 1e6:.1f} MB |")


def sizes(*folders):
    print("| Project | Lines | Its tokens | Calls | Call 1 | Largest call | Journal |")
    print("|---|---|---|---|---|---|---|")
    for source in folders or ("6000", "60000"):
        with tempfile.TemporaryDirectory() as home:
            if not source.isdigit():
                shutil.copytree(source, Path(home, "src"))
            else:
                made_up_project(Path(home, "src"), int(source))
            measure_size("made up" if source.isdigit() else Path(source).name, Path(home))


def peers():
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
    assert not counts_are_estimates(), "Run `steploop vocabulary` first, to count exactly."
    logging.disable(logging.WARNING)
    if sys.argv[1:2] != ["peers"]:
        sizes(*sys.argv[2:])
    if sys.argv[1:2] != ["sizes"]:
        peers()
