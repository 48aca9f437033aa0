"""The report's size, and the time to write and to open it. Needs playwright and chromium.

python tests/benchmarks/report.py [--trials 1000] [--turns 400] [--dir D]

The models are scripts. With --dir, the journals are kept there and used again.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.agents import optimize
from steploop.agents.app.report.page import write_report
from steploop.engine import JsonFileSaver
from support.campaigns import DEMO_SPEC, journal_bytes, scripted, synthesize
from support.reports import chat_thread, chromium

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def measure(browser, label, folder):
    started = time.process_time()
    path = write_report(folder)
    writing = time.process_time() - started
    wall, cpu = zip(*(opening(browser, path) for _ in range(5)), strict=True)
    print(
        f"{label}: journal {journal_bytes(folder) / 1e6:.1f} MB, report "
        f"{path.stat().st_size / 1e6:.1f} MB, written in {writing:.2f} s CPU, opened in "
        f"{median(wall):.2f} s ({median(cpu):.2f} s CPU on the page's thread)",
        flush=True,
    )


def opening(browser, path):
    """Seconds until the whole file has loaded and is painted: by the clock, and of CPU."""
    with browser.new_page() as page:
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        started = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.evaluate(PAINTED)
        wall = time.perf_counter() - started
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        return wall, metrics["TaskDuration"]


def main(args, root):
    campaign = root / f"campaign-{args.trials}"
    if not campaign.exists():
        optimize(DEMO_SPEC, synthesize, scripted(), dir=campaign, trials=args.trials)
    chats = {turns: root / f"chat-{turns}" for turns in (args.turns // 4, args.turns)}
    for turns, folder in chats.items():
        if not folder.exists():
            chat_thread(JsonFileSaver(folder), turns)
    with chromium() as browser:
        measure(browser, f"campaign of {args.trials} trials", campaign)
        for turns, folder in chats.items():
            measure(browser, f"chat of {turns} turns", folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=400)
    parser.add_argument("--dir", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments, arguments.dir or Path(scratch))
