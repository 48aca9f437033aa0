"""`steploop diff` and `steploop apply`: take a version out of a code experiment."""

import argparse
import sys

from .campaigns import campaign_path
from .common import Commands, add_command, positive_int, printable, say


def register(commands: Commands) -> None:
    summary = "Print a code experiment's best version as a patch."
    example = "steploop diff steploop-spec > best.patch"
    diff_parser = add_command(commands, "diff", diff, summary, example)
    summary = "Write a code experiment's best version into your files."
    apply_parser = add_command(commands, "apply", apply, summary, "steploop apply steploop-spec")
    for parser in (diff_parser, apply_parser):
        where = "the campaign's folder, or its spec if the folder is the default one"
        parser.add_argument("dir", type=campaign_path, metavar="D", help=where)
        which = "this trial's version instead; 1 is the baseline"
        parser.add_argument("--trial", type=positive_int, metavar="N", help=which)


def diff(args: argparse.Namespace) -> None:
    from ...api import with_versions
    from ...code.patch import chosen_version, patch_between

    campaign = with_versions(args.dir)
    baseline, trial = campaign.baseline, chosen_version(campaign, args.trial)
    patch = patch_between(campaign.files_of(baseline), campaign.files_of(trial))
    if not patch:
        say("That is the baseline, so there is no difference.")
    elif sys.stdout.isatty():
        print(printable(patch), end="")
    else:  # byte for byte, or it would not apply
        sys.stdout.buffer.write(patch.encode("utf-8"))


def apply(args: argparse.Namespace) -> None:
    from ...api import with_versions
    from ...code.patch import apply_version, chosen_version, project_folder

    campaign = with_versions(args.dir)
    trial = chosen_version(campaign, args.trial)
    written = apply_version(campaign, trial, project_folder(campaign, args.dir))
    for path in written:
        print(printable(str(path)))
    if trial["verdict"] not in ("baseline", "kept"):
        say(f"Note that trial {trial['trial']} was not kept.")
    say(f"Your files are {'now' if written else 'already'} those of trial {trial['trial']}.")
