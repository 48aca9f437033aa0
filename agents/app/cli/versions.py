"""The commands for a code experiment's versions: `try`, `diff`, `apply` and `discard`."""

import argparse
import sys

from ....tools.errors import InputError
from .campaigns import add_folder_argument, add_folder_flags, folder_for
from .common import Commands, add_command, add_json_flag, positive_int, print_json, printable, say


def register(commands: Commands) -> None:
    summary = "Judge your files against a code experiment's best version."
    example = 'steploop try spec.toml --idea "cache the parsed rules"'
    try_parser = add_command(commands, "try", try_, summary, example)
    try_parser.add_argument("spec", metavar="SPEC", help="the experiment's TOML file")
    try_parser.add_argument("--idea", default="", metavar="TEXT", help="what you changed")
    add_folder_flags(try_parser)
    add_json_flag(try_parser)
    summary = "Print a code experiment's best version as a patch."
    example = "steploop diff steploop-spec > best.patch"
    diff_parser = add_command(commands, "diff", diff, summary, example)
    summary = "Write a code experiment's best version into your files."
    apply_parser = add_command(commands, "apply", apply, summary, "steploop apply steploop-spec")
    summary = "Discard a code experiment's version, and those built on it."
    example = "steploop discard steploop-spec --trial 7"
    discard_parser = add_command(commands, "discard", discard, summary, example)
    for parser in (diff_parser, apply_parser, discard_parser):
        add_folder_argument(parser)
        must = parser is discard_parser
        which = "the kept version" if must else "this trial's version instead; 1 is the baseline"
        parser.add_argument("--trial", type=positive_int, metavar="N", help=which, required=must)


def try_(args: argparse.Namespace) -> None:
    from ....tools.experiments import load_spec
    from ...campaign.labs.signals import orderly_shutdown
    from ...campaign.run import CampaignRun
    from ...code.conclusion import verdict_on_try
    from ...code.run import CODE, try_files

    folder, spec = folder_for(args), load_spec(args.spec)
    if not spec.code:
        raise InputError(f"{args.spec} has no [code]. Use `steploop run`, or `ask` and `tell`.")
    with orderly_shutdown(), CampaignRun(CODE, spec, folder, args.seed, progress=say) as run:
        campaign, trial = try_files(run, args.idea)
        verdict = verdict_on_try(campaign, trial, run.stored, folder)
    if args.json:
        say(verdict)
        print_json(trial)
    else:
        print(printable(verdict))


def discard(args: argparse.Namespace) -> None:
    from ...api import with_versions
    from ...campaign.folder import held
    from ...code.run import discard_version

    with_versions(args.dir)  # so that a wrong folder is refused before a lock is made in it
    with held(args.dir):
        undone = discard_version(with_versions(args.dir), args.dir, args.trial)
    best = with_versions(args.dir).kept[-1]["trial"]
    print(f"No longer kept: {', '.join(map(str, undone))}. The best is now trial {best}.")
    say("Your files are as they were. `steploop apply` writes the best version into them.")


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
