"""What the tests of the sandbox share."""

import pytest

from steploop.tools.sandbox import Sandbox

PROBLEM = Sandbox().problem()
needs_sandbox = pytest.mark.skipif(bool(PROBLEM), reason=f"no sandbox here: {PROBLEM}")


def made_up_home(tmp_path, monkeypatch):
    """A home folder with a key, a token that is linked in from elsewhere, and ordinary files."""
    home = tmp_path / "home"
    for name in (".ssh/id", "dotfiles/netrc", ".cache/huggingface/token"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("made-up-credential")
    (home / ".netrc").symlink_to(home / "dotfiles/netrc")
    for name in ("notes.txt", ".cache/huggingface/model.bin"):
        (home / name).write_text("data")
    monkeypatch.setenv("HOME", str(home))
    return home
