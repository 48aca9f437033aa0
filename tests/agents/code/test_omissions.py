"""An edit removes only what it shows, in any language, and an honest edit still goes through."""

import re
from random import Random

import pytest

from steploop.agents.code.edits import apply_edits
from steploop.agents.code.reply import read_reply
from steploop.tools import InputError
from support.code_projects import edit

# A file's name, how it writes a comment, and a function with a check before its result.
LANGUAGES = [
    ("a.py", "# {}", "def {0}(n):\n    if n < {1}:\n        fail('{0}')\n    return n + {2}\n"),
    (
        "a.c",
        "/* {} */",
        "int {0}(int n) {{\n  if (n < {1})\n    no_{0}();\n  return n + {2};\n}}\n",
    ),
    ("a.js", "// {}", "function {0}(n) {{\n  if (n < {1})\n    no_{0}();\n  return n + {2};\n}}\n"),
    ("a.lua", "-- {}", "function {0}(n)\n  assert(n > {1})\n  log_{0}()\n  return n + {2}\nend\n"),
    (
        "a.rs",
        "//{}",
        "fn {0}(n: u8) -> u8 {{\n  assert!(n > {1});\n  log_{0}();\n  n * n + {2}\n}}\n",
    ),
    ("a.rb", "#{}", "def {0}(n)\n  raise if n < {1}\n  log_{0}()\n  return n + {2}\nend\n"),
    ("a.m", "% {}", "function y = {0}(n)\n  assert(n > {1})\n  log_{0}()\n  y = n + {2}\nend\n"),
    (
        "a.f90",
        "! {}",
        "function {0}(n)\n  if (n < {1}) stop\n  call log_{0}()\n  y = n + {2}\nend\n",
    ),
]
NAMES = ["export", "tally", "weigh_rows", "gain", "lookup"]
REMARKS = ["... existing code ...", "(as it was)", "der Rest bleibt", "其余不变", "see above", "…"]
REMARKS += ["validation logic", "проверка", "if n is small, fail", "Use a table, for speed."]


def applied(reply, path, text):
    return apply_edits({path: text}, read_reply(reply, [path]).edits)[path]


def whole(path, text, fence="```"):
    return f"IDEA: x\n{path}\n{fence}\n{text}{fence}\n"


@pytest.mark.parametrize("seed", range(200))
def test_a_reply_that_leaves_code_out_is_refused_and_the_full_one_is_applied(seed):
    rng = Random(seed)
    path, comment, function = rng.choice(LANGUAGES)
    names = rng.sample(NAMES, rng.randint(2, 5))
    old = [function.format(name, 100 + at, 1) for at, name in enumerate(names)]
    changed, other = rng.sample(range(len(names)), 2)
    new = [each.replace("+ 1", "+ 7") if at == changed else each for at, each in enumerate(old)]
    source, wanted = "\n".join(old), "\n".join(new)
    remark = comment.format(rng.choice(REMARKS)) + "\n"

    def hollow(text):
        first, _, _, *rest = text.splitlines(keepends=True)
        return "".join([first, "    ", remark, *rest])

    def with_other(text):
        return "\n".join(text if at == other else each for at, each in enumerate(new))

    lazy = [
        whole(path, new[changed]),
        f"IDEA: x\nIn {path}, change this:\n```\n{new[changed]}```",
        whole(path, with_other("")),
        whole(path, with_other(remark)),
        whole(path, with_other(hollow(new[other]))),
        edit(old[changed].rstrip(), hollow(new[changed]).rstrip(), path=path),
        edit(source.rstrip(), with_other(remark).rstrip(), path=path),
        edit(old[changed].rstrip(), new[changed] + "=======", path=path),
    ]
    for reply in lazy:
        with pytest.raises(InputError):
            applied(reply, path, source)
    assert applied(whole(path, wanted), path, source) == wanted
    assert applied(whole(path, remark + wanted), path, source) == remark + wanted
    assert applied(edit(source.rstrip(), wanted.rstrip(), path=path), path, source) == wanted
    removed = applied(edit(old[other].rstrip(), "", path=path), path, source)
    assert names[other] not in removed and names[changed] in removed


@pytest.mark.parametrize("seed", range(400))
def test_no_comment_deletes_code_and_a_refusals_advice_gets_through(seed):
    """Some lines of a function go, a comment comes, and new code may come on either side of it."""
    rng = Random(seed)
    path, comment, function = rng.choice(LANGUAGES)
    others = function.format("other", 100, 1) + "\n"
    head, *body = function.format("tally", 200, 1).splitlines()
    pad, body, end = re.match(" +", body[0])[0], body[:3], body[3:]
    stays = rng.choice([[], body[2:], [body[2].replace("+ 1", "+ 7")]])
    fresh = [f"{pad}{word}({at})" for at, word in enumerate(rng.sample(NAMES, rng.randint(0, 5)))]
    code = [*fresh, *stays] or [f"{pad}finish()"]
    at, remark = rng.randint(0, len(code)), comment.format(rng.choice(REMARKS))
    blanks = [""] * rng.randint(0, 1)

    def text(*lines):
        return "\n".join([head, *lines, *end])

    def replies(new):
        return edit(text(*body), new, path=path), whole(path, f"{others}{new}\n")

    source, bare = f"{others}{text(*body)}\n", text(*code)
    lazy = [text(*code[:at], pad + remark, *blanks, *code[at:])]
    if comment[0] not in "%!":  # which are operators elsewhere, and count only at a line's start
        lazy.append(bare.replace(head, f"{head} {remark}"))
    lazy = [each for new in lazy for each in replies(new)]
    is_above_new_code = (at < len(fresh) or not (fresh or stays)) and not blanks
    if is_above_new_code and not re.search(r"existing|\(as|…", remark):  # it may describe that code
        del lazy[:2]
    for reply in lazy:
        with pytest.raises(InputError, match="no new comment") as refusal:
            applied(reply, path, source)
        advised = bare.replace("(0)", f"(0) {comment.format('why')}")
        is_sent_to_search = "quote it in SEARCH" in str(refusal.value) or "SEARCH" in reply
        again = replies(advised)[0 if is_sent_to_search else 1]
        assert applied(again, path, source) == f"{others}{advised}\n"
    for reply in replies(new := text(pad + remark, *body[:2], *fresh, body[2])):  # nothing goes
        assert applied(reply, path, source) == f"{others}{new}\n"


@pytest.mark.parametrize("seed", range(100))
def test_a_file_with_fences_inside_arrives_whole_or_not_at_all(seed):
    rng = Random(seed)
    pieces = [
        "```\nlabel\n```\n",
        "```json\n{}\n```\n",
        "~~~\nx\n~~~\n",
        "Be brief.\n",
        "```\n```\n",
    ]
    pieces += ["READ the ticket twice.\n", "See prompt.md for more.\n"]
    text = "Classify.\n" + "".join(rng.choices(pieces, k=rng.randint(1, 4)))
    assert applied(whole("prompt.md", text, "`````"), "prompt.md", "Classify.\n") == text
    try:
        assert applied(whole("prompt.md", text), "prompt.md", "Classify.\n") == text
    except InputError as error:
        assert "fence" in str(error)


LOOP = "import time\n\n\ndef total(items):\n    time.sleep(1)\n    result = 0\n"
LOOP += "    for item in items:\n        result += item\n    return result\n"
JAVA = "class A {\n  int f() {\n    return 1;\n  }\n  int g() {\n    return 2;\n  }\n}\n"


@pytest.mark.parametrize(
    "new",
    [
        "def total(items):\n    return sum(items)  # the built-in runs in C\n",
        'def total(items):\n    """By the built-in."""\n    return (sum(items)\n      // 1)\n',
        'def total(items):\n    return sum(items, len("# ."[3:]))\n',
        LOOP.replace("import time\n\n\n", "").replace("    time.sleep(1)\n", ""),
        LOOP.replace("time.sleep", "# time.sleep"),
        LOOP.replace("result += item", "result += item[..., 0]"),
        LOOP.replace("    result = 0", "    # Start from a float...\n    result = 0.0"),
    ],
)
def test_an_honest_rewrite_may_be_shorter_and_have_comments(new):
    assert applied(whole("a.py", new), "a.py", LOOP) == new
    assert applied(edit(LOOP.rstrip(), new.rstrip(), path="a.py"), "a.py", LOOP) == new


@pytest.mark.parametrize(("path", "comment", "function"), LANGUAGES)
def test_a_comment_may_describe_new_code_that_takes_the_place_of_old(path, comment, function):
    source = function.format("tally", 200, 1)
    head, check, failure, *rest = source.splitlines()
    pad, old = re.match(" +", check)[0], f"{check}\n{failure}"
    new = f"{pad}{comment.format('One call does both.')}\n{pad}assert(is_large(n, 200))"
    wanted = "\n".join([head, new, *rest, ""])
    assert applied(edit(old, new, path=path), path, source) == wanted
    for text in (wanted, f"{comment.format('Checks n.')}\n{wanted}"):  # the second is far from it
        assert applied(whole(path, text), path, source) == text
    for lazy in (
        new.replace("One call does both.", "..."),
        new.replace("assert(is_large(n, 200))", "g()"),
    ):
        with pytest.raises(InputError, match="may stand for"):
            applied(edit(old, lazy, path=path), path, source)


@pytest.mark.parametrize("remark", ["same validation", "keep the check as is", "проверка"])
@pytest.mark.parametrize("check", ["if not items:\n        raise ValueError", "assert items"])
def test_no_comment_above_new_code_takes_the_place_of_a_check(check, remark):
    source = f"def total(items):\n    {check}\n    return add_up(sorted(items))\n"
    bare = "def total(items):\n    return math.fsum(item.value for item in items)\n"
    lazy = bare.replace("    return", f"    # {remark}\n    return")
    for reply in (edit(source.rstrip(), lazy.rstrip(), path="a.py"), whole("a.py", lazy)):
        with pytest.raises(InputError, match="may stand for"):
            applied(reply, "a.py", source)
    assert applied(edit(source.rstrip(), bare.rstrip(), path="a.py"), "a.py", source) == bare


def test_lines_that_only_look_like_the_old_ones_do_not_excuse_a_gap():
    old, new = "add(Dense(64))\nadd(Dense(32))", "add(Dense(16))\nadd(Dense(8))"
    with pytest.raises(InputError, match="may stand for"):
        applied(edit(old, f"# existing layers\n{new}", path="a.py"), "a.py", f"{old}\n")
    new = f"# Narrower is quicker.\n{new}"
    assert applied(edit(old, new, path="a.py"), "a.py", f"{old}\n") == f"{new}\n"


def test_a_block_of_its_own_may_put_a_comment_above_rewritten_code():
    new, comment = "def total(items):\n    return sum(items)", "    # The built-in runs in C.\n"
    wanted = new.replace("    return", f"{comment}    return")
    reply = edit(LOOP.rstrip(), new, path="a.py") + edit(new, wanted, path="a.py")
    assert applied(reply, "a.py", LOOP) == f"{wanted}\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "words"),
    [
        ("a.py", LOOP, LOOP.replace("import time\n", ""), "lacks time"),
        ("a.py", LOOP + "total([])\n", LOOP, "lacks `total"),
        ("a.py", LOOP, "def total(items): ...\n", "the body of total"),
        ("a.py", LOOP, "def total(items):\n    # (as it was)\n    yield 1\n", "may stand for"),
        ("a.py", LOOP, "def total(items):\n    go()  # ... and so on\n", "may stand for"),
        ("a.py", LOOP, "def total(items):\n    pass\n", "lacks"),
        ("a.py", "class A:\n  x = 1\n  def f(s): s\n", "class A:\n  x = 2\n", r"lacks A\.f"),
        ("a.c", "int f() {\n  return 1;\n}\n", "int f() { /* same */ }\n", "all of"),
        (
            "A.java",
            JAVA,
            JAVA.replace("  int f() {\n    return 1;\n  }\n", "  int n = 123456789;\n"),
            "lacks f",
        ),
        ("a.json", '{\n  "a": 1,\n  "b": 2,\n  "c": 3\n}\n', '{\n  "a": 5\n}\n', "all of"),
        ("a.md", "Be kind.\nCite it.\nBe brief.\n", "Be kind.\n[the rest]\n", "all of"),
    ],
)
def test_the_refusal_names_what_would_be_lost(path, old, new, words):
    with pytest.raises(InputError, match=words):
        applied(whole(path, new), path, old)


@pytest.mark.parametrize(
    "body",
    [
        "    cache = {}\n    # weiter wie gehabt\n",
        "    # 其余不变\n\n    return [*map(float, items)]\n",
        "    if items:\n        cache = {}\n        # und so weiter\n    yield cache\n",
        "    # validation logic\n    return sum(items)\n",
        "    pass  # wie zuvor\n",
        '    """As it was."""\n',
        "    # The existing loop\n    yield from cache\n",
        "    cache = {}\n    # rest of the function\n    return result\n",
    ],
)
def test_a_plain_comment_beside_new_code_does_not_stand_for_old_code(body):
    new = f"def total(items):\n{body}"
    for reply in (whole("a.py", new), edit(LOOP.rstrip(), new.rstrip(), path="a.py")):
        with pytest.raises(InputError, match=r"may stand for|the body of total"):
            applied(reply, "a.py", LOOP)


@pytest.mark.parametrize(
    ("path", "dropped", "new"),
    [
        ("a.py", "import time\n", 'def f(x):\n    """In linear time.\n    """\n    x  # no time\n'),
        ("a.py", "import random\n", "import numpy\nx = numpy.random.rand()\n"),
        ("a.c", "#include <math.h>\n", "#include <stdio.h>\nint f() {\n  return 1;\n}\n"),
        ("a.rs", "use std::fmt;\n", "use std::io;\nfn f() {}\n"),
    ],
)
def test_a_whole_file_may_drop_an_import_that_it_does_not_use(path, dropped, new):
    assert applied(whole(path, new), path, dropped + new) == new


def test_a_function_without_any_of_its_files_imports_is_an_excerpt():
    function = "int f() {\n  return abs(1);\n}\n"
    with pytest.raises(InputError, match="lacks `#include"):
        applied(whole("a.c", function), "a.c", "#include <stdlib.h>\n" + function)


TRAIN = "def train():\n    data = load()\n    drop_test_rows(data)\n    return fit(Net(64), data)"
TABLE = "T = {\n    'a': 1,\n    'b': 2,\n    'c': 3,\n}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TRAIN, "def train():\n    # existing setup\n    return boosted_trees(data, depth=4)"),
        (TRAIN, "def train():\n    seed_everything(0)  # rest of the function unchanged"),
        (TABLE, "T = {\n    # existing entries\n    'zeta': 26000,\n}"),
        (TABLE, "T = {\n    'a': 5,  # other entries as before\n}"),
        (TRAIN, "# train 不变\ndef evaluate(model):\n    return score(model, held_out_rows())"),
    ],
)
def test_a_comment_where_a_description_may_stand_still_deletes_nothing(old, new):
    for reply in (edit(old, new, path="a.py"), whole("a.py", f"{new}\n")):
        with pytest.raises(InputError, match=r"may stand for|lacks"):
            applied(reply, "a.py", f"{old}\n")


@pytest.mark.parametrize("path", ["a.c", "a.cxx"])
@pytest.mark.parametrize(
    "new",
    [
        "  while (n--)\n    *(p++) *= k;",
        "  while (n--)\n    p[n] = k\n      * p[n];",
        "  /* Backwards, so that\n     no index is needed. */\n  while (n--) p[n] *= k;",
        "  /*\n   * Backwards.\n   */\n  while (n--) p[n] *= k;",
    ],
)
def test_a_star_begins_a_comment_only_within_one(path, new):
    old = "  for (int i = 0; i < n; i++)\n    scale_one(p + i, k);"
    assert applied(edit(old, new, path=path), path, f"{old}\n") == f"{new}\n"


LAYERS = "net.add(Dense(64))\nnet.add(Dense(32))"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (TRAIN, TRAIN.replace("Net(64), data", "Net(64), ...")),
        (TRAIN, TRAIN.replace("drop_test_rows(data)", "drop_test_rows(...)")),
        (TRAIN, 'def train():\n    """... as it was ..."""\n    return boosted_trees(data)'),
        ("STOP = ['a', 'of', 'the']", "STOP = frozenset({'a', ...})"),
        (LAYERS, "# ... the layers ...\nnet.add(Dense(16))\nnet.add(Dense(8))"),
    ],
)
def test_dots_delete_nothing_however_alike_the_new_lines_are(old, new):
    for reply in (edit(old, new, path="a.py"), whole("a.py", f"{new}\n")):
        with pytest.raises(InputError, match=r"may stand for|lacks"):
            applied(reply, "a.py", f"{old}\n")


SORT = "if (!v) return;\nfor (int i = 0; i < n; i++)\n  bubble_through(v, n - i);"


@pytest.mark.parametrize(
    "new",
    [
        "if (!v) return;\n// Insertion sort.\nfor (int i = 1; i < n; i++)\n  insert(v, i);",
        "if (!v) return;  // nothing to sort\nfor (int i = 1; i < n; i++)\n  insert(v, i);",
        "if (!v) return;\nint *last = v;  // the previous row\nmerge_runs(last, n);",
        'if (!v) return;\nputs("sorting: ...");\nsort_all(v[0][..., 1], args...);',
    ],
)
def test_a_comment_goes_through_where_no_old_code_could_have_stood(new):
    assert applied(edit(SORT, new, path="a.c"), "a.c", f"{SORT}\n") == f"{new}\n"


C_FUNCTION = "int f(int n)\n{\n#pragma unroll\n  return n;\n}\n"
RUST_FUNCTION = "fn f(n: u8) -> u8 {\n  return n;\n}\n"
PYTHON_FUNCTION = "def f(\n    n,\n) -> int:\n    return n;\n"


@pytest.mark.parametrize(
    ("path", "part", "rest"),
    [
        ("a.c", "typedef struct {\n  int key;\n} Pair;\n", C_FUNCTION),
        ("a.c", "const int TABLE[] = {\n  1, 2,\n};\n", C_FUNCTION),
        ("a.c", "int twice(int a) { return 2 * a; }\n", C_FUNCTION),
        ("a.c", "#define LIMIT 100\n", C_FUNCTION),
        ("a.rs", "fn first<T>(v: &[T]) -> &T {\n  &v[0]\n}\n", RUST_FUNCTION),
        ("a.rs", "pub const LIMIT: u8 = 10;\n", RUST_FUNCTION),
        ("a.py", "if __name__ == '__main__':\n    main()\n", PYTHON_FUNCTION),
        ("a.py", "random.seed(0)\n", PYTHON_FUNCTION),
        ("a/__init__.py", "from .b import helper\n", PYTHON_FUNCTION),
        ("a.yaml", "layers:\n  - 64\n", "step: return n;\n"),
        ("a.toml", "layers = 3\n", "step = 'return n;'\n"),
    ],
)
def test_new_code_in_a_whole_file_does_not_make_up_for_another_part(path, part, rest):
    longer = rest.replace("return n;", f"return {' + '.join(['much_more(n)'] * 5)};")
    assert applied(whole(path, part + longer), path, part + rest) == part + longer
    with pytest.raises(InputError, match="it lacks"):
        applied(whole(path, longer), path, part + rest)
