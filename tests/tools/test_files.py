import os
import random
import shutil
import subprocess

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


def test_a_search_names_the_files_that_are_too_large_for_it(root):
    (root / "huge.log").write_bytes(b"needle\n" * 1_500_000)
    assert search(root, text="needle") == "[Too large, and not searched: huge.log]"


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


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_a_gitignore_lists_is_not_listed_searched_or_read(tmp_path, encoding):
    secrets = ["prod.env", "src/dev.env", "out/a/key", "src/local.txt"]
    write(tmp_path, dict.fromkeys(secrets, "secret") | {"local.txt": "", "src/sample.env": ""})
    read_file, search_files = file_tools(tmp_path)  # made before the rules are
    assert search_files("secret").count("secret") == 4
    write(tmp_path, {".gitignore": "*.env \r\n# note\r\nout/\r\n".encode(encoding)})
    write(tmp_path, {"src/.gitignore": "/local.txt\n!sample.env", "out/.gitignore": "!key"})
    assert search_files().split() == ["local.txt", "src/sample.env"]
    assert search_files("secret") == "Nothing matches."
    for path in [*secrets, "src/../prod.env", str(tmp_path / "prod.env")]:
        with pytest.raises(InputError, match="gitignore"):
            read_file(path)
    assert "secret" in file_tools(tmp_path, hidden=True)[0]("prod.env")


@pytest.mark.skipif(os.name == "nt", reason="needs symlinks")
def test_an_ignored_file_is_not_read_through_a_link(tmp_path):
    write(tmp_path, {".gitignore": "*.env", "prod.env": "secret", "keys": "secret"})
    (tmp_path / "alias").symlink_to("prod.env")
    (tmp_path / "dev.env").symlink_to("keys")
    assert search(tmp_path) == "keys"


def test_a_folder_in_a_repository_obeys_the_rules_above_it_unless_they_list_it(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.env\nout", "out/a": "", "src/a": ""})
    write(tmp_path, {"src/prod.env": "secret"})
    assert search(tmp_path / "src") == search(tmp_path / "out") == "a"


@pytest.mark.skipif(not shutil.which("git") or os.name == "nt", reason="compares with git")
def test_random_rules_ignore_what_git_ignores(tmp_path):
    rng = random.Random(0)
    folders, names = ["", "a/", "b/", "a/a/", "a/b/", "a/b/c/"], ["x.env", "k1", "#n", "s p", "[k]"]
    write(tmp_path, {folder + name: "" for folder in folders for name in names})
    globs = ["a", "b", "c", "*", "**", "*.env", "k?", "[a-b]", "[^a]", "[!b]*", "k[[:digit:]]"]
    globs += ["\\#n", "#n", "s\\ p", "\\[k]", "x**", "k1 ", "k1\\ "]

    def git(*words):
        bare = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *words], cwd=tmp_path, env=bare, text=True)

    def line():
        path = "/".join(rng.choices(globs, k=rng.choice([1, 1, 1, 2, 3])))
        return rng.choice(["", "", "!", "/", "!/"]) + path + rng.choice(["", "", "/"])

    git("init", "-q")
    for _ in range(60):
        rules = {f"{at}.gitignore": "\n".join(line() for _ in range(4)) for at in ("", "a/")}
        write(tmp_path, rules)
        kept = git("ls-files", "--others", "--exclude-per-directory=.gitignore").splitlines()
        expected = {path for path in kept if ".gitignore" not in path} or {"Nothing matches."}
        assert set(search(tmp_path).split("\n")) == expected, rules


@pytest.mark.parametrize("glob", ["*.{py,md}", "src", "./src/*.py"])
def test_a_glob_that_fits_no_file_does_not_say_that_the_text_is_absent(tmp_path, glob):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "a.py").write_text("needle")
    assert "none was searched" in search(tmp_path, text="needle", glob=glob)
    assert search(tmp_path, text="thread", glob="src/*") == "Nothing matches."
