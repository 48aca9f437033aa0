"""Recognise the failures that come from how a spec passes its values, and say what to write."""

import re

from ....tools.search import Parameter, Range, Value
from ..state import Trial
from ..view import BaseCampaign


def with_advice(trial: Trial, campaign: BaseCampaign) -> Trial:
    """A failed trial, with a fix if its error points at a parameter that has never yet worked."""
    if trial.get("cause") not in ("exit", "exception"):
        return trial
    untested = [
        (campaign.spec.space.parameters[name], value)
        for name, value in trial["params"].items()
        if not any(name in each["params"] for each in campaign.ok)
    ]
    error = trial["error"]
    quoted = [(parameter, value) for parameter, value in untested if _quotes(error, value)]
    # Python's own complaint does not say which value it means.
    suspects = quoted or (untested if re.search(r"float.*\bint(eger)?s?\b|integers", error) else [])
    if names := [each.name for each, _ in suspects if _may_be_whole(each)]:
        fix = f"If {' or '.join(names)} must be a whole number, add step = 1 to its range"
    elif switches := [each for each, value in quoted if isinstance(value, bool) and not each.flag]:
        name = switches[0].name
        fix = f'If {name} is a switch, give it flag = "--{name}", and pass only "{{{name}}}"'
    else:
        return trial
    return {**trial, "error": f"{error.rstrip('.')}. {fix}"}


def _quotes(error: str, value: Value) -> bool:
    text = str(value).lower() if isinstance(value, bool) else str(value)  # as a command gets it
    return bool(re.search(rf"(?<![\w.]){re.escape(text)}(?!\w|\.\d)", error))


def _may_be_whole(parameter: Parameter) -> bool:
    """A continuous range with whole bounds, and whole numbers between them."""
    if not isinstance(parameter, Range) or parameter.step:
        return False
    return parameter.low % 1 == parameter.high % 1 == 0 and parameter.high - parameter.low > 1
