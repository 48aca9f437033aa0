"""A tiny project for code experiments, and replies that edit it."""

import re
import sys

from steploop.agents import optimize
from steploop.engine.llm import ScriptedModel
from support.sandboxes import PROBLEM

PROGRAM = "SCORE = 10\nMEMORY = 1\n\n\ndef solve():\n    return SCORE\n"
JUDGE = """\
import os, random, sys
import program

with open(sys.argv[1], "a") as calls:  # outside the project, so that tests can count the runs
    print(program.SCORE, file=calls)
noise = random.Random(sys.argv[2]).gauss(0, float(sys.argv[3]))
print("score:", program.solve() + noise, "memory:", program.MEMORY)
"""


class Project:
    """`folder` is the user's project, and `dir` its campaign."""

    def __init__(self, home, noise=0, program=PROGRAM):
        self.folder, self.calls = home / "project", home / "calls.txt"
        self.dir, self.spec = self.folder / "steploop-spec", self.folder / "spec.toml"
        self.folder.mkdir()
        self.calls.touch()
        self.write("program.py", program)
        self.write("judge.py", JUDGE)
        self.command = [sys.executable, "-S", "judge.py", str(self.calls), "{seed}", str(noise)]
        self.configure()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text.encode())

    def configure(self, code="unattended = true", metrics="", experiment="", budget="trials = 30"):
        sandbox = "" if "sandbox =" in code or "allow.write" in code else writing_to(self.calls)
        self.write(
            "spec.toml",
            f"[code]\nfiles = ['program.py']\n{code}\n{sandbox}\n"
            f"[metrics]\nscore = 'maximize'\n{metrics}\n"
            f"[experiment]\ncommand = {self.command}\n{experiment}\n[budget]\n{budget}\n",
        )

    def run(self, replies, **options):
        """One trial for each reply, unless `trials` is given. A reply may be a function."""
        queue = list(replies)

        def answer(messages):
            reply = queue.pop(0)
            return reply(messages[-1].text) if callable(reply) else reply

        self.model = ScriptedModel(answer)
        options.setdefault("trials", len(queue))
        return optimize(self.spec, model=self.model, dir=self.dir, **options)

    @property
    def prompts(self):
        return ["\n".join(message.text for message in each) for each in self.model.prompts]

    @property
    def scores_run(self):
        """The SCORE of each run of the judge, in order."""
        return [float(line) for line in self.calls.read_text().split()]

    def contents(self):
        files = (path for path in self.folder.rglob("*") if self.dir not in path.parents)
        return {path: path.read_bytes() for path in files if path.is_file()}


def writing_to(path):
    """The line of [code] that lets a run write there, on any machine."""
    return "sandbox = false" if PROBLEM else f"allow.write = {[str(path)]}"


def edit(old, new, idea="an idea", path="program.py"):
    return f"IDEA: {idea}\n{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def set_score(value, then="", idea=None):
    """A reply that gives SCORE a new value in whatever version it is shown."""

    def reply(prompt):
        line = re.search(r"^SCORE = .*?(?=\r?$)", prompt, re.MULTILINE)[0]
        return edit(line, f"SCORE = {value}{then}", idea or f"score {value}")

    return reply


def verdicts(result):
    return [trial["verdict"] for trial in result.trials]
