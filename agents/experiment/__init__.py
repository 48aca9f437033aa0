"""The experiment agent. Start with graph.py, then nodes.py; state.py is all that it remembers."""

from .api import ask, optimize, tell
from .campaign import Campaign
from .folder import load_campaign
from .graph import build_graph
from .labs.matching import Told
from .letters import steer
from .planning.planner import Situation
from .prediction import predict
from .result import Result, result_of

__all__ = [
    "Campaign",
    "Result",
    "Situation",
    "Told",
    "ask",
    "build_graph",
    "load_campaign",
    "optimize",
    "predict",
    "result_of",
    "steer",
    "tell",
]
