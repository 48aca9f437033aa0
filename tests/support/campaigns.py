"""Specs, scripted models and a command-line helper for the campaign's tests and benchmark."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from random import Random

from steploop.agents.app.cli.arguments import DEMO_SPEC
from steploop.agents.experiment.demo.material_x import synthesize
from steploop.engine.llm import ScriptedModel, count_tokens
from steploop.tools.experiments import load_spec

__all__ = ["DEMO_SPEC", "synthesize"]

STEPLOOP = [sys.executable, "-m", "steploop"]
FIRST = {"action": "DESIGN_RUN", "reason": "the best candidate", "candidate": 1}


def line_spec(trials=6, goal="maximize", **budget):
    return {
        "objective": "Find the best x",
        "parameters": {"x": {"low": 0, "high": 100}},
        "metrics": {"y": goal},
        "budget": {"trials": trials, **budget},
    }


def hill(params):
    return 100 - (params["x"] - 60) ** 2 / 40


def true_yield(params):
    distance = ((params["temperature"] - 220) / 50) ** 2 + ((params["pressure"] - 5) / 5) ** 2
    return 85 * (1 - min(distance, 1))


def act(action, **arguments):
    return {"action": action, "reason": f"scripted {action}", **arguments}


def propose(**params):
    return act("DESIGN_RUN", params=params)


def scripted(*replies, then=FIRST):
    """A model that gives these replies, and after them always the same one."""
    queue = list(replies)
    return ScriptedModel(lambda messages: queue.pop(0) if queue else then)


def bad_models(seed):
    """Ways to be useless on Material X, by name."""
    rng, turn = Random(seed), count()
    scripts = {
        "always one corner": lambda _: propose(temperature=100, pressure=0.5),
        "always some corner": lambda _: propose(
            temperature=rng.choice([100, 350]), pressure=rng.choice([0.5, 15])
        ),
        "creeps from a corner": lambda _: propose(temperature=100 + next(turn), pressure=0.5),
        "always FINISH": lambda _: act("FINISH"),
        "always ANALYZE": lambda _: act("ANALYZE"),
        "answers in prose": lambda _: "I would try a somewhat higher temperature next.",
        "always the last candidate": lambda _: act("DESIGN_RUN", candidate=3),
    }
    return {name: ScriptedModel(script) for name, script in scripts.items()}


def diligent_script():
    """An endpoint's script that fills every part of the briefing, and mostly picks candidates."""
    turn = count()

    def answer(body):
        step = next(turn) % 50
        if step == 0:
            return act("SEARCH", query="temperature and pressure for the synthesis of material X")
        if step == 11:
            return act("ANALYZE")
        if step == 12:
            where = {"temperature": 220, "pressure": 5}
            return act("FORMULATE_HYPOTHESIS", hypothesis="The peak is near 220 °C", params=where)
        return FIRST

    return answer


def arylation_spec(trials):
    """The published table of direct arylation, or None without the folder that holds it."""
    table = Path(os.environ.get("STEPLOOP_TEST_DATA", "")) / "direct_arylation.csv"
    spec = {
        "objective": "Find the conditions with the highest yield of the direct arylation",
        "metrics": {"yield": "maximize"},
        "experiment": {"table": str(table)},
        "budget": {"trials": trials},
    }
    return load_spec(spec) if table.is_file() else None


def picks_by_belief(spec, noise, seed, sign=1):
    """A table's rows, best first, as someone ranks them who knows each result plus noise."""
    rng = Random(f"belief {seed}")
    measured = spec.experiment.measured
    belief = {key: sign * row["yield"] + rng.gauss(0, noise) for key, row in measured.items()}
    return [spec.space.params_of(key) for key in sorted(belief, key=belief.get, reverse=True)]


def proposing(picks):
    """A model that proposes these settings in turn, with a reason of ordinary length."""
    remaining = iter(picks)
    reason = "This ligand has done well so far, so I vary the base and the solvent around it."
    return ScriptedModel(lambda _: {**propose(**next(remaining)), "reason": reason})


def counting(model):
    """Have a scripted model keep `sizes`: each call's messages, schema and reply, in tokens."""
    script, model.sizes = model._script, []

    def counted(messages):
        reply, schema = script(messages), model.requests[-1]["response_format"]
        texts = [json.dumps(each, separators=(",", ":")) for each in (schema, reply)]
        model.sizes.append(count_tokens(messages) + sum(map(count_tokens, texts)))
        return reply

    model._script = counted
    return model


def environment():
    """No model is configured, whatever the shell that runs the tests has set."""
    names = ("STEPLOOP_MODEL", "STEPLOOP_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_KEY")
    return {name: value for name, value in os.environ.items() if name not in names}


def start(*arguments, cwd):
    """The command line in a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*STEPLOOP, *arguments], cwd=cwd, env=environment(), **pipes)


def journal_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.jsonl"))


def outline(trials):
    """What must be equal between two runs: all but the timings."""
    return json.dumps([{k: v for k, v in t.items() if k != "seconds"} for t in trials])
