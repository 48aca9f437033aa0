"""Which gains a code experiment keeps, and what its sandbox adds to a run.

    python tests/benchmarks/code_gains.py [VERSIONS]

The first table gives the real rule simulated scores with normal noise. The second counts dear runs
beside those of release 74086e7, on the same scores. Last, real processes are timed, in turns with
and without the sandbox.
"""

import os
import sys
import time
from pathlib import Path
from random import Random
from statistics import fmean, median
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.tools.experiments.process import run_process
from steploop.tools.sandbox import CREDENTIALS, Sandbox, secret_paths
from support.simulated_runs import CHEAP, DEAR, KINDS, dear_runs, judged

GAINS = (0, 0.5, 1, 2, 4)  # in standard deviations


def kept(gain, seconds, count):
    rng = Random(f"{gain} {seconds}")
    versions = lambda: rng.gauss(0, 1), lambda: rng.gauss(gain, 1)
    trials = [judged(*versions, seconds=seconds) for _ in range(count)]
    share = fmean(trial["verdict"] == "kept" for trial in trials)
    return f"{share:.2%} ({fmean(trial['jobs_done'] for trial in trials):.0f} runs)"


def milliseconds(sandbox):
    started, options = time.perf_counter(), {"folder": Path.cwd(), "timeout": 60}
    if sandbox:
        with sandbox.for_one_run() as one:
            run_process(["true"], environment=one.environment(), sandbox=one, **options)
    else:
        run_process(["true"], environment=os.environ, sandbox=None, **options)
    return 1000 * (time.perf_counter() - started)


def main(count=1000):
    print(f"Kept, of {count:,} versions each, and {5 * count:,} that change nothing\n")
    print("| One run takes |", " | ".join(f"Gain of {gain} sd" for gain in GAINS), "|")
    print("|---" * (len(GAINS) + 1) + "|")
    for seconds in (CHEAP, 5, DEAR):
        cells = (kept(gain, seconds, count if gain else 5 * count) for gain in GAINS)
        print(f"| {seconds} s |", " | ".join(cells), "|", flush=True)
    print("\n| Dear runs of | Now | In the release | Most added to one |\n|---|---|---|---|")
    print(f"| the baseline | {judged(lambda: 1)['jobs_done']} | 5 | 1, the proof of loading |")
    for kind in KINDS:
        counts = [dear_runs(kind, seed) for seed in range(count)]
        now, before = map(fmean, zip(*counts, strict=True))
        print(f"| {kind} | {now:.2f} | {before:.2f} | {max(a - b for a, b in counts)} |")
    with TemporaryDirectory() as home:  # with every kind of credential, which is the slowest case
        os.environ["HOME"] = home
        for name in CREDENTIALS:
            Path(home, name).mkdir(parents=True, exist_ok=True)
        time_the_sandbox(Sandbox(secret=secret_paths(Path(home))))


def time_the_sandbox(sandbox):
    if problem := sandbox.problem():
        sys.exit(f"\nThe sandbox does not work here: {problem}.")
    pairs = [(milliseconds(None), milliseconds(sandbox)) for _ in range(50)]
    plain, confined = map(median, zip(*pairs, strict=True))
    print(
        f"\nA run of `true`: {plain:.0f} ms, and {confined:.0f} ms in the sandbox (medians of 50)"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
