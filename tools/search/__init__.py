"""The mathematics of a campaign: search spaces, a Gaussian-process surrogate and its analysis.

Everything here is a pure function of its arguments and needs only the standard library.
"""

from .analysis import analyze
from .estimates import Estimate, Surrogate
from .goals import (
    Goal,
    Observation,
    balanced_trial,
    best_trial,
    meets_limits,
    objectives,
    pareto_front,
)
from .parameters import Categorical, Ordered, Parameter, Params, Range, Value
from .proposals import Candidate, agreement, expected_gain, more_to_gain, suggest
from .space import Space

__all__ = [
    "Candidate",
    "Categorical",
    "Estimate",
    "Goal",
    "Observation",
    "Ordered",
    "Parameter",
    "Params",
    "Range",
    "Space",
    "Surrogate",
    "Value",
    "agreement",
    "analyze",
    "balanced_trial",
    "best_trial",
    "expected_gain",
    "meets_limits",
    "more_to_gain",
    "objectives",
    "pareto_front",
    "suggest",
]
