"""`steploop steer`."""

import argparse

from .campaigns import campaign_path
from .common import Commands, add_command, say
from .run import read_assignments


def register(commands: Commands) -> None:
    summary = "Say something to a campaign, or give it settings to try."
    example = 'steploop steer steploop-demo "the furnace door is broken" --try "pressure=4"'
    parser = add_command(commands, "steer", steer, summary, example)
    parser.add_argument("dir", metavar="DIR", type=campaign_path, help="its folder, or its spec")
    parser.add_argument("text", metavar="TEXT", nargs="*", default=[], help="for its model to read")
    parser.add_argument(
        "--try",
        dest="settings",
        metavar='"a=1; b=2"',
        help="settings to run next; those left out are the best trial's",
    )


def steer(args: argparse.Namespace) -> None:
    from ...api import load_campaign, steer, whole_settings
    from ...campaign.phrases import assignments

    campaign = load_campaign(args.dir)
    params = whole_settings(campaign, read_assignments(args.settings)) if args.settings else None
    steer(args.dir, " ".join(args.text), params)
    if params:  # they have been rounded to their steps, and filled in from the best trial
        say(f"To be tried: {assignments(params)}.")
    state = campaign.state
    say("The campaign takes this at its next decision or, if it is not running, its next run.")
    if args.text and not state["model"]:
        say("Only a model reads a sentence, and this campaign has had none.")
        say("To run settings, give them with --try. To ban some, edit the spec.")
    if state["stop_reason"] == "trials":
        say("Its trial budget is spent, so that run needs a larger --trials.")
