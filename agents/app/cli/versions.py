"""The commands for a code experiment's versions: `try`, `diff`, `apply` and `discard`."""

import sys
from argparse import Namespace

from ....tools.errors import InputError
from ....tools.experiments import load_spec
from ...api import with_versions
from ...campaign.folder import held
from ...campaign.labs.signals import orderly_shutdown
from ...campaign.run import CampaignRun
from ...code.conclusion import verdict_on_try
from ...code.patch import apply_version, chosen_version, patch_between, project_folder
from ...code.run import CODE, discard_version, try_files
from .campaigns import folder_for
from .terminal import print_json, say, show


def try_(args: Namespace) -> None:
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
        show(verdict)


def discard(args: Namespace) -> None:
    with_versions(args.dir)  # so that a wrong folder is refused before a lock is made in it
    with held(args.dir):
        undone = discard_version(with_versions(args.dir), args.dir, args.trial)
    best = with_versions(args.dir).kept[-1]["trial"]
    print(f"No longer kept: {', '.join(map(str, undone))}. The best is now trial {best}.")
    say("Your files are as they were. `steploop apply` writes the best version into them.")


def diff(args: Namespace) -> None:
    campaign = with_versions(args.dir)
    baseline, trial = campaign.baseline, chosen_version(campaign, args.trial)
    patch = patch_between(campaign.files_of(baseline), campaign.files_of(trial))
    if not patch:
        say("That is the baseline, so there is no difference.")
    elif sys.stdout.isatty():
        show(patch, end="")
    else:  # byte for byte, or it would not apply
        sys.stdout.buffer.write(patch.encode("utf-8"))


def apply(args: Namespace) -> None:
    campaign = with_versions(args.dir)
    trial = chosen_version(campaign, args.trial)
    written = apply_version(campaign, trial, project_folder(campaign, args.dir))
    for path in written:
        show(str(path) if path.exists() else f"{path} (deleted)")
    if trial["verdict"] not in ("baseline", "kept"):
        say(f"Note that trial {trial['trial']} was not kept.")
    say(f"Your files are {'now' if written else 'already'} those of trial {trial['trial']}.")
