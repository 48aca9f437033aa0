"""An edit applies as it was meant, whatever its wrapping, or else not at all."""

import textwrap
from random import Random

import pytest

from steploop.agents.code.edits import apply_edits
from steploop.agents.code.reply import read_reply
from steploop.tools import InputError
from support.code_projects import edit

SOURCE = """\
def total(items):
    result = 0
    for item in items:
        if item:
            result += item

    return result
"""
OLD = "    for item in items:\n        if item:\n            result += item"
NEW = OLD.replace("result", "if item > 0:\n                result")
EDITED = SOURCE.replace(OLD, NEW)


def applied(reply, source=SOURCE, **others):
    files = {"program.py": source} | {f"{name}.py": text for name, text in others.items()}
    edited = apply_edits(files, read_reply(reply, list(files)).edits)
    return edited if others else edited["program.py"]


@pytest.mark.parametrize("seed", range(250))
def test_any_wrapping_gives_the_same_edit(seed):
    rng = Random(seed)
    indentations = [
        lambda text: text,
        textwrap.dedent,
        lambda text: textwrap.indent(text, "  "),
        lambda text: text.replace("    ", "  "),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("\n", " \n") if text is OLD else text,
    ]
    indent = rng.choice(indentations)
    block = f"<<<<<<< SEARCH\n{indent(OLD)}\n=======\n{indent(NEW)}\n>>>>>>> REPLACE"
    name = rng.choice(["{}", "**{}**", "`{}`:", "File: {}", "### ./{}", ""]).format("program.py")
    forms = [
        f"{name}\n{block}",
        f"{name}\n```python\n{block}\n```",
        f"```\n{name}\n{block}\n```",
        f"{name}\n```python\n{EDITED}```",
        f"{name}\n\n~~~~\n{EDITED}~~~~",
        f"```python:program.py\n{EDITED}```",
    ]
    form = rng.choice(forms)
    if "~~~~" not in form and rng.random() < 0.2:
        form = textwrap.indent(form, "   ")
    label = rng.choice(
        ["IDEA: ", "**IDEA:** ", "Sure!\n\nIdea: ", "Sure!\n## Idea\n", "1. IDEA: ", "IDEA - "]
    )
    idea = f"{label}skip losses"
    reply = f"{idea}\n{form}\n{rng.choice(['', 'That should do it.'])}"
    if rng.random() < 0.2:
        reply = f"````\n{reply}\n````"
    reply = reply.replace("\n", rng.choice(["\n", "\r\n"]))
    newline, mark = rng.choice(["\n", "\r\n"]), rng.choice(["", "\ufeff"])
    assert read_reply(reply, ["program.py"]).idea == "skip losses"
    assert applied(reply, mark + SOURCE.replace("\n", newline)) == mark + EDITED.replace(
        "\n", newline
    )


@pytest.mark.parametrize("seed", range(200))
def test_a_mangled_reply_is_applied_or_refused_and_never_crashes(seed):
    rng = Random(seed)
    lines = f"{edit(OLD, NEW)}program.py\n```\n{EDITED}```\nTUNE a b 1 2\nNOTE: x".split("\n")
    lines += ["FIND x", "READ", "```", "```diff", "# ...", "======="]
    reply = "\n".join(rng.choices(lines, k=rng.randrange(12)))
    try:
        assert isinstance(applied(reply), str)
    except InputError as error:
        assert str(error)


def test_a_file_with_tabs_keeps_them():
    with_tabs = SOURCE.replace("    ", "\t")
    assert applied(edit(OLD, NEW), with_tabs) == EDITED.replace("    ", "\t")


@pytest.mark.parametrize(
    ("source", "old", "new", "expected"),
    [
        ("a = 1\nb = 2", "b = 2", "b = 3", "a = 1\nb = 3"),
        ("a = 1\r\nb = 2\nc = 3\n", "b = 2", "b = 4", "a = 1\r\nb = 4\nc = 3\n"),
        ("x = f(1)  # why\n", "f(1)", "g(2)", "x = g(2)  # why\n"),
        ("n = 10\nn = 1\n", "n = 1", "n = 2", "n = 10\nn = 2\n"),
        ("a\n\n\nb\n", "a\nb", "c", "c\n"),
        ("Title\n=======\ntext\n", "Title\n=======\ntext", "gone", "gone\n"),
        ("Title\n", "Title", "Title\n=======\ntext", "Title\n=======\ntext\n"),
        ("  if a:\n    b\n", "if a:\n    b", "if a:\n    b\n  c", "  if a:\n    b\n  c\n"),
        ("x = f(1,\n  2) + 3\n", "f(1,\n  2)", "g()", "x = g() + 3\n"),
        ("a\x0cb\nc\n", "c", "d", "a\x0cb\nd\n"),
    ],
)
def test_only_the_quoted_text_changes(source, old, new, expected):
    assert applied(edit(old, new), source) == expected


def test_a_whole_file_may_hold_a_fenced_block():
    text = SOURCE + 'HELP = """\n```sh\nrun\n```\n"""\n'
    assert applied(f"IDEA: x\nprogram.py\n```python\n{text}```\n") == text


@pytest.mark.parametrize("opening", ['"""\nIdea: a grid.\n"""\n', "TUNE = True\n"])
def test_a_whole_file_may_hold_the_words_of_a_reply(opening):
    assert applied(f"IDEA: x\nprogram.py\n```\n{opening}{EDITED}```") == opening + EDITED


def test_a_command_that_runs_a_file_does_not_replace_it():
    reply = f"program.py\n```\n{EDITED}```\nRun other.py:\n```sh\npython other.py\n```"
    assert applied(reply, other="x = 1\n") == {"program.py": EDITED, "other.py": "x = 1\n"}


@pytest.mark.parametrize("naming", ["run.sh", "Here is run.sh:", "IDEA: x"])
def test_a_shell_script_can_be_replaced(naming):
    edits = read_reply(f"{naming}\n```sh\nmake -j\n```", ["run.sh"]).edits
    assert apply_edits({"run.sh": "make\n"}, edits) == {"run.sh": "make -j\n"}


def test_a_file_may_be_named_without_its_folders_if_that_is_clear():
    files = {"src/a.py": "x = 1\n", "src/b.py": "x = 1\n", "lib/b.py": "x = 1\n"}
    edits = read_reply("Here is the new `a.py`:\n```\nx = 2\n```", list(files)).edits
    assert apply_edits(files, edits) == files | {"src/a.py": "x = 2\n"}
    with pytest.raises(InputError, match=r"could be src/b\.py or lib/b\.py"):
        apply_edits(files, read_reply(edit("x = 1", "x = 2", path="b.py"), list(files)).edits)


def test_a_snippet_beside_an_edit_is_not_taken_for_the_file():
    assert applied(f"IDEA: x\nLike so:\n```\nprint(1)\n```\n{edit(OLD, NEW)}") == EDITED
    assert applied(f"{edit(OLD, NEW)}It now reads:\n```\nprint(1)\n```\n") == EDITED


def test_each_block_goes_to_its_own_file():
    reply = (
        edit("x = 1", "x = 2", path="other.py") + edit(OLD, NEW) + edit("y", "z", path="other.py")
    )
    assert applied(reply, other="x = 1\ny\n") == {"program.py": EDITED, "other.py": "x = 2\nz\n"}
    assert applied(edit("x = 1", "x = 2", path=""), other="x = 1\n")["other.py"] == "x = 2\n"


@pytest.mark.parametrize(
    "form",
    [
        "Here is the new `other.py`:\n```python\nx = 2\n```",
        "FILE other.py\n```\nx = 2\n```",
        "```\nother.py\nx = 2\n```",
        "Then, in other.py, do this:\n<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE",
    ],
)
def test_a_second_file_may_be_named_in_a_sentence_or_in_its_block(form):
    reply = f"IDEA: x\nprogram.py\n```\n{EDITED}```\n{form}"
    assert applied(reply, other="x = 1\n") == {"program.py": EDITED, "other.py": "x = 2\n"}


def test_a_whole_file_without_a_name_may_come_with_a_tune():
    assert applied(f"IDEA: x\n```\n{EDITED}```\nTUNE program.py X 0 1") == EDITED


def test_labels_may_be_headings_and_a_tune_may_be_in_markdown():
    reply = read_reply("## Idea\ngrid\n## Note\nno trees\n1. TUNE `a.py` `X` 0 1", ["a.py"])
    assert (reply.idea, reply.note, reply.tunes) == ("grid", "no trees", ["a.py X 0 1"])


def test_requests_to_read_may_be_in_markdown_and_come_with_an_illustration():
    text = "As in:\n```\nx = 1\n```\n- **READ** `a.py` 1-9\n1. FIND `a * b`\nRead on."
    reply = read_reply(text, ["a.py"])
    assert (reply.lookups, reply.edits) == (["READ a.py 1-9", "FIND a * b"], [])


@pytest.mark.parametrize(
    "form",
    [
        "FILE b.py\n```\nx = 1\n```",
        "New file: `b.py`\n```\nx = 1\n```",
        edit("", "x = 1", path="b.py"),
    ],
)
def test_a_file_is_added_only_where_that_is_allowed(form):
    edits = read_reply(form, ["a.py"]).edits
    assert apply_edits({"a.py": ""}, edits, lambda path: True) == {"a.py": "", "b.py": "x = 1\n"}
    with pytest.raises(InputError, match="cannot be edited or added"):
        apply_edits({"a.py": ""}, edits)
    with pytest.raises(InputError, match=r"beside B\.py"):
        apply_edits({"B.py": ""}, edits, lambda path: True)


def test_a_note_may_be_a_list():
    reply = read_reply("NOTE:\n- grids work\n- trees do not\n- TUNE a.py X 0 1", ["a.py"])
    assert (reply.note, reply.tunes) == ("- grids work - trees do not", ["a.py X 0 1"])


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("In program.py, begin with:\n```python\nresult = 1\n```", "not to be all"),
        ("IDEA: x\n```python\nresult = 1\n```", "not to be all"),
        ("program.py\n```\ndef total(items):\n    # ... as before\n```", "not to be all"),
        ("program.py\n```\nimport os\n# (rest of the file)\n```", "not to be all"),
        (f"program.py\n```diff\n@@ -1,2 +1,2 @@\n{SOURCE}-a\n+b\n```", "a diff cannot"),
        ("program.py\n```diff\n-    result = 0\n+    result = 1\n```", "a diff cannot"),
        ("program.py\n```\n<<<<<<< OLD\na\n=======\nb\n>>>>>>> NEW\n```", "not to be all"),
        (
            "program.py\nSEARCH\n```\nresult = 0\n```\nREPLACE\n```\nresult = 1\n```",
            "which fence ends",
        ),
        ("program.py\n```\n    result = 1\n```", "not to be all"),
        ("program.py\n```\nimport os\n...\n```", "not to be all"),
        ("program.py\n```\n```", "not to be all"),
        (
            edit("result += items", "pass"),
            r"(?s)not in program.py.*\n            result \+= item\n",
        ),
        (edit("result", "out"), "3 times"),
        (edit(OLD, NEW, path="judge.py"), "judge.py cannot be edited"),
        (edit(OLD, NEW, path="../program.py"), "cannot be edited"),
        (edit(OLD, NEW, path="/etc/program.py"), "cannot be edited"),
        (edit("", "x"), "is empty"),
        (edit(OLD, NEW) + edit("nothing like it", "x"), "not in program.py"),
        (edit(OLD.replace("    ", ""), NEW), "not in program.py"),
        (edit(OLD, NEW).replace(">>>>>>> REPLACE", ""), "no >>>>>>> REPLACE"),
        (edit(OLD, NEW).replace("=======\n", ""), "no ======="),
        ("program.py\n```python\ndef total(", "never closed"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(reply, words):
    with pytest.raises(InputError, match=words):
        applied(reply)


@pytest.mark.parametrize("sentence", ["Create `fast.py`:", "**fast.py** (a new file)"])
def test_a_new_file_that_a_sentence_names_is_added_beside_a_replacement(sentence):
    files, may_add = {"program.py": SOURCE}, "fast.py".__eq__
    reply = f"{edit(OLD, NEW)}\n{sentence}\n```python\nX = 1\n```"
    edited = apply_edits(files, read_reply(reply, list(files), may_add).edits, may_add)
    assert edited == {"program.py": EDITED, "fast.py": "X = 1\n"}
