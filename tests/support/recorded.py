"""LangGraph's results for the random graphs, as one short digest for each seed.

They let the comparison run where LangGraph is not installed. After a change to a generator,
record them again: `PYTHONPATH=tests python -m support.recorded`.
"""

import json
import warnings
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

from support import nested_graphs, random_graphs, time_travel

FILE = Path(__file__).parents[1] / "fixtures" / "langgraph-results.json"

# For each family: the function that plays a seed on a runtime, and how many seeds are recorded.
FAMILIES = {
    "flat": (lambda api, seed: random_graphs.play(api, seed, api.InMemorySaver()), 400),
    "chats": (nested_graphs.play, 100),
    "debug modes": (nested_graphs.play_debug_modes, 60),
    "time travel": (time_travel.play, 60),
}


def langgraph():
    """LangGraph's names in one place, as `steploop.engine` has them."""
    from langchain_core.messages import AIMessage
    from langgraph import config, errors, graph, types
    from langgraph.checkpoint.memory import InMemorySaver

    names = vars(graph) | vars(types) | vars(errors) | vars(config)
    return SimpleNamespace(**names | {"AIMessage": AIMessage, "InMemorySaver": InMemorySaver})


def digest(observed):
    return sha256(json.dumps(observed, sort_keys=True).encode()).hexdigest()[:8]


def digests(family):
    return json.loads(FILE.read_bytes())[family].split()


def record():
    peer, recording = langgraph(), {"langgraph": version("langgraph")}
    for family, (play, seeds) in FAMILIES.items():
        recording[family] = " ".join(digest(play(peer, seed)) for seed in range(seeds))
    FILE.write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record()
