"""`steploop status`, `trials` and `predict`. They only read, so a running campaign is safe."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from ....tools.errors import InputError
from ....tools.search import Categorical
from ....tools.tables import format_csv
from ...api import for_predicting, kind_of, load_campaign, result_of, under_saved_spec
from ...campaign.labs.run_files import describe_run, liveness_of
from ...campaign.phrases import estimate, shorten, with_unit
from ...campaign.table import trial_table
from ...campaign.view import BaseCampaign
from ...experiment.prediction import check_settings, predict_from
from ...experiment.view import Campaign
from ...layout import columns
from .campaigns import print_outcome
from .terminal import print_csv, print_json, say, show


def status(args: Namespace) -> None:
    campaign = under_saved_spec(args.dir)
    ended = bool(campaign.state["conclusion"])
    if args.json:
        run = liveness_of(args.dir)
        is_over = ended and not run.alive and not run.resume
        print_json(result_of(campaign).to_dict() | ({} if is_over else {"run": asdict(run)}))
        return
    counts = Counter(trial["status"] for trial in campaign.trials)
    tally = ", ".join(f"{count} {word}" for word, count in counts.items()) or "no trials yet"
    spent = f"{len(campaign.budgeted)} of {campaign.spec.budget.trials}"
    standing = "Ended" if ended and campaign.state["stop_reason"] else "Not ended"
    show(campaign.spec.objective)
    if campaign.spec.code and not campaign.state["model"]:  # it has no planner, budget or end
        show(f"Your own edits, judged by `steploop try`: {tally}.")
        show("\n".join(describe_run(args.dir, ended, manual=True)), end="\n\n")
        kind = kind_of(campaign.spec)
        show("\n".join([*kind.standing(campaign), *kind.details(campaign)]))
        return
    show(f"{standing}: {tally}; budget used: {spent}.")
    show("\n".join(describe_run(args.dir, ended, campaign.spec.manual)), end="\n\n")
    print_outcome(campaign)


def trials(args: Namespace) -> None:
    campaign = load_campaign(args.dir)
    if args.json:
        print_json(campaign.trials)
        return
    names, rows = trial_table(campaign, kind_of(campaign.spec).trial_fields, whole=args.csv)
    headings = {name: campaign.spec.headings.get(name, name) for name in names}
    rows = [{headings[name]: row[name] for name in names if name in row} for row in rows]
    if args.csv:
        print_csv(format_csv(list(headings.values()), rows))
    else:
        _print_table(campaign, list(headings.values()), rows)


def _print_table(campaign: BaseCampaign, names: list[str], rows: list[dict[str, Any]]) -> None:
    table = [[*names, "why"]]
    for trial, row in zip(campaign.trials, rows, strict=True):
        cells = [f"{v:.8g}" if isinstance(v := row.get(n, ""), float) else str(v) for n in names]
        why = trial.get("error") or trial.get("note") or trial["reason"]
        table.append([shorten(cell, 70) for cell in (*cells, why)])
    show("\n".join(columns(table)))


def predict(args: Namespace) -> None:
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
        show(f"{name}: {with_unit(estimate(**each), goal.unit)}{limit}")
    say("± is one standard deviation of the true value. A measurement adds its own noise.")


def _parse(settings: list[str]) -> dict[str, str]:
    params = {}
    for text in settings:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not sign or name in params:
            raise InputError(f"{text!r}: give each parameter once, as NAME=VALUE.")
        params[name] = value
    return params


def _cautions(campaign: Campaign, params: Mapping[str, str]) -> Iterator[str]:
    """Whatever makes the answer mean less than it seems to."""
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
