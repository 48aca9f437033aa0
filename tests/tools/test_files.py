import os

import pytest

from steploop.tools.errors import InputError
from steploop.tools.files import file_tools


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "repo"
    (root / "src").mkdir(parents=True)
    (root / "src" / "app.py").write_text("a = 1\f\ndef Total(x):\n    pass\n", encoding="utf-8")
    (root / "说明.txt").write_bytes("第一行\r\n温度很高\r\n".encode("gbk"))
    (root / "image.bin").write_bytes(b"total(\x00\x00\x00\x01\x02\x03")
    (root / ".env").write_text("secret", encoding="utf-8")
    (tmp_path / "repo-other").mkdir()
    (tmp_path / "repo-other" / "key").write_text("secret", encoding="utf-8")
    return root


def read(root, path, **args):
    return file_tools(root)[0].invoke({"path": str(path), **args})


def search(root, **args):
    return file_tools(root)[1].invoke(args)


def test_matches_give_file_and_line(root):
    assert search(root, text="total(") == "src/app.py:2: def Total(x):"
    assert search(root, text="温度") == "说明.txt:2: 温度很高"
    assert search(root, text=".*") == search(root, text="pass", glob="*.txt") == "Nothing matches."
    assert search(root, glob="src/**/*.py") == search(root, glob="app.py") == "src/app.py"


def test_reading_is_numbered_and_paged(root):
    assert read(root, "src/app.py", start=2, count=1).endswith("2-2 of 3\n2: def Total(x):")
    (root / "long.txt").write_text("y" * 9000 + "\nx" * 999, encoding="utf-8")
    page = read(root, "long.txt", count=10**9)
    assert "lines 1-200 of 1000" in page and "[line cut]" in page
    assert search(root, text="x", glob="long*").endswith("Narrow the text or the glob.]")
    with pytest.raises(InputError, match="lines 1 to 3"):
        read(root, "src/app.py", start=4)


def test_paths_cannot_leave_the_folder(root):
    for path in ["../repo-other/key", "src/../../repo-other/key", root.parent / "repo-other/key"]:
        with pytest.raises(InputError, match="outside"):
            read(root, path)


@pytest.mark.skipif(os.name == "nt", reason="needs symlinks and pipes")
def test_links_are_judged_by_where_they_lead(root):
    (root / "file").symlink_to("../repo-other/key")
    (root / "folder").symlink_to("../repo-other")
    (root / "loop").symlink_to("loop")
    (root / "env").symlink_to(".env")
    (root / "inside").symlink_to("src/app.py")
    os.mkfifo(root / "pipe")
    for path in ["file", "folder/key", "folder/../repo-other/key", "loop/../file", "env", "pipe"]:
        with pytest.raises(InputError):
            read(root, path)
    assert search(root, text="secret") == "Nothing matches."
    assert "def Total" in read(root, "inside")


def test_hidden_files_need_permission(root):
    with pytest.raises(InputError, match="hidden"):
        read(root, ".env")
    assert "secret" in file_tools(root, hidden=True)[0].invoke({"path": ".env"})
