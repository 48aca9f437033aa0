"""Hand a version to the user: as a patch, or by writing it into the project."""

from difflib import unified_diff
from io import StringIO
from pathlib import Path

from ...tools.errors import InputError
from ..campaign.folder import write_whole
from .state import CodeTrial, Files, digest
from .view import CodeCampaign


def patch_between(old: Files, new: Files, context: int = 3) -> str:
    """A unified diff, which `git apply` and `patch -p1` take in the project's folder."""
    lines = []
    for path in old | new:
        name = f"{path}\t" if " " in path else path  # a tab tells git where such a name ends
        was = f"a/{name}" if path in old else "/dev/null"
        now = f"b/{name}" if path in new else "/dev/null"
        if path not in old:  # without this, an empty file such as __init__.py would be lost
            lines.append(f"diff --git a/{path} b/{path}\nnew file mode 100644\n")
        # For git, as for StringIO, only a line feed ends a line.
        before, after = list(StringIO(old.get(path, ""))), list(StringIO(new.get(path, "")))
        for line in unified_diff(before, after, was, now, n=context):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)


def own_patch(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """What a trial changed in its parent's files."""
    parent = campaign.version(trial["parent"] or trial["trial"])
    return patch_between(campaign.files_of(parent), campaign.files_of(trial))


def chosen_version(campaign: CodeCampaign, number: int | None) -> CodeTrial:
    """The trial of that number, or else the version now kept."""
    if number is None:
        return campaign.kept[-1] if campaign.kept else campaign.baseline
    if not 1 <= number <= len(campaign.versions):
        raise InputError(
            f"There is no trial {number}. Give one from 1 to {len(campaign.versions)}."
        )
    return campaign.version(number)


def project_folder(campaign: CodeCampaign, campaign_folder: Path) -> Path:
    """Where the project is now. A campaign's folder may have been moved or copied with it."""
    beside = campaign_folder.resolve().parent
    has_moved = (
        campaign.state["inside_project"] and (beside / Path(campaign.spec.source).name).exists()
    )
    return beside if has_moved else campaign.code.folder


def apply_version(campaign: CodeCampaign, trial: CodeTrial, project: Path) -> list[Path]:
    """Write a version into the project, and return the files that changed.

    Only a file that is as some trial had it is replaced, so no work of the user's can be lost.
    """
    wanted, versions = campaign.files_of(trial), list(map(campaign.digests_of, campaign.versions))
    due = {}
    for path in dict.fromkeys(path for version in versions for path in version):
        file = project / path
        text = file.read_bytes().decode("utf-8", "replace") if file.is_file() else None
        if text == wanted.get(path):
            continue
        if (None if text is None else digest(text)) not in {each.get(path) for each in versions}:
            raise InputError(
                f"{file} {'is missing' if text is None else 'has changed since the campaign began'}"
                ", so nothing was written. "
                "Undo that change, or merge the patch from `steploop diff` yourself."
            )
        due[file] = wanted.get(path)
    for file, text in due.items():
        if text is None:  # another version added it, and the campaign keeps its text
            file.unlink()
        else:
            write_whole(file, text.encode("utf-8"))
    return list(due)
