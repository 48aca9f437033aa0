"""`steploop predict`. It only reads, so a running campaign is safe."""

import argparse
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ....tools.errors import InputError
from .campaigns import add_folder_argument
from .common import Commands, add_command, add_json_flag, print_json, printable, say

if TYPE_CHECKING:
    from ...experiment.view import Campaign


def register(commands: Commands) -> None:
    summary = "Estimate what some settings would give, without running them."
    example = "steploop predict steploop-demo temperature=230 pressure=4"
    parser = add_command(commands, "predict", predict, summary, example)
    add_folder_argument(parser)
    parser.add_argument("settings", nargs="+", metavar="NAME=VALUE", help="each active parameter")
    add_json_flag(parser)


def predict(args: argparse.Namespace) -> None:
    from ...api import for_predicting
    from ...campaign.phrases import estimate, with_unit
    from ...experiment.prediction import predict_from

    campaign, params = for_predicting(args.dir), _parse(args.settings)
    predicted = predict_from(campaign, params)
    for caution in _cautions(campaign, params):
        say(caution)
    if args.json:
        print_json(predicted)
        return
    for name, each in predicted.items():
        goal = campaign.spec.metrics[name]
        limit = f" (it must be {goal.limits_in_words()})" if goal.has_limit else ""
        print(printable(f"{name}: {with_unit(estimate(**each), goal.unit)}{limit}"))
    say("± is one standard deviation of the true value. A measurement adds its own noise.")


def _parse(settings: list[str]) -> dict[str, str]:
    params = {}
    for text in settings:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not sign or name in params:
            raise InputError(f"{text!r}: give each parameter once, as NAME=VALUE.")
        params[name] = value
    return params


def _cautions(campaign: "Campaign", params: Mapping[str, str]) -> Iterator[str]:
    """Whatever makes the answer mean less than it seems to."""
    from ....tools.search import Categorical
    from ...experiment.prediction import check_settings

    space = campaign.spec.space
    settings = check_settings(space, params)
    for name, parameter in space.parameters.items():
        if name not in settings:
            if name in params:
                yield f"{name} plays no part here. It applies when {parameter.when}."
        elif name not in params:
            yield f"{name} is taken to be {settings[name]}, its value in the earlier trials."
        elif isinstance(parameter, Categorical) and not any(
            trial["params"].get(name, ...) == settings[name] for trial in campaign.ok
        ):
            yield f"No trial with {name}={settings[name]} has given a result, so this is a guess."
    if not space.meets_constraints(settings):
        yield "These settings break a constraint."
