"""Every command, with its arguments and the function that carries it out."""

import argparse
import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from .... import __version__

Parser = argparse.ArgumentParser
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

DEMO_SPEC = Path(__file__).parents[2] / "experiment" / "demo" / "spec.toml"
COMPARED_TRIALS, COMPARED_WINDOW = 40, 10  # the defaults of `compare`
GRAPHS = ("experiment", "code-experiment", "react", "research", "repo", "code")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def user_path(text: str) -> Path:
    """A shell leaves the ~ of --dir=~/x as it is."""
    return Path(os.path.expanduser(text))


def default_folder(spec: Path) -> Path:
    """It lies beside the spec, so that it is the same from any working directory."""
    return spec.with_name(f"steploop-{spec.stem}")


def campaign_path(text: str) -> Path:
    """What a reading command is given. A spec stands for its default folder."""
    path = user_path(text)
    return default_folder(path) if path.suffix.lower() == ".toml" and path.is_file() else path


def thread_source(text: str) -> Path | str:
    """A path, or else a connection string. That stays text, and is never printed."""
    is_address = re.search(r"://|\b(host|dbname|password|service)\s*=", text)
    return text if is_address and not os.path.exists(text) else campaign_path(text)


# Kinds of argument, as keywords for `add_argument`.
Keywords = dict[str, Any]
COUNT: Keywords = {"type": positive_int, "metavar": "N"}
FILE: Keywords = {"type": user_path, "metavar": "FILE"}
SWITCH: Keywords = {"action": "store_true"}
REPEATED: Keywords = {"action": "append", "default": []}
PATIENCE: Keywords = {"type": positive_int, "default": 120, "metavar": "SECONDS"}

# The arguments that several commands take.
SHARED: dict[str, Keywords] = {
    "spec": {"metavar": "SPEC", "help": "the experiment's TOML file"},
    "dir": {
        "type": campaign_path,
        "metavar": "D",
        "help": "the campaign's folder, or its spec if the folder is the default one",
    },
    "source": {
        "type": thread_source,
        "metavar": "D",
        "help": "a campaign's folder or spec, a JsonFileSaver's folder or journal, "
        "a SqliteSaver's file, or a postgresql:// address",
    },
    "--thread": {"metavar": "ID", "help": "which thread, where there are several"},
    "--dir": {
        "type": user_path,
        "metavar": "D",
        "help": "the campaign's folder; default: steploop-NAME",
    },
    "--seed": {"type": int, "metavar": "N", "help": "a new campaign's seed; default: 0"},
    "--trials": {**COUNT, "help": "the budget; a larger one extends"},
    "--confirm": {"type": int, "metavar": "N", "help": "end with N replicates of the best trial"},
    "--parallel": {**COUNT, "help": "keep N trials running"},
    "--approve": {**SWITCH, "help": "accept, edit or reject each trial first"},
    "--json": {**SWITCH, "help": "print JSON"},
    "--encoding": {
        "metavar": "NAME",
        "help": "of the files that are not Unicode, such as shift_jis; default: inferred",
    },
}
PLANNING = "--dir --seed --trials --confirm --json"  # of a command that plans trials


def build_parser() -> Parser:
    parser = Parser(
        prog="steploop",
        description="Find the best settings, or code, for an expensive experiment.",
        epilog="example:\n  steploop demo\n  steploop run --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"steploop {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for declare in (_running, _code_versions, _reading, _starting, _chat, _memory, _measuring):
        declare(commands)
    return parser


def _command(commands: Commands, handler: str, summary: str, shared: str, *examples: str) -> Parser:
    """Declare a command with these `SHARED` arguments. An example is what follows its name.

    `handler` is "module:function", in this folder, and the command has the function's name. The
    function takes the arguments, and returns the exit status or None for success.
    """
    name = handler.partition(":")[2].rstrip("_")
    style = argparse.RawDescriptionHelpFormatter
    parser = commands.add_parser(name, help=summary, description=summary, formatter_class=style)
    parser.epilog = "example:" + "".join(f"\n  {parser.prog} {each}" for each in examples)
    parser.set_defaults(handler=handler)
    for argument in shared.split():
        parser.add_argument(argument, **SHARED[argument])
    return parser


def _running(commands: Commands) -> None:
    summary, shared = "Optimise a simulated synthesis.", f"{PLANNING} --parallel --approve"
    demo = _command(commands, "run:demo", summary, shared, "--trials 30")
    demo.set_defaults(spec=DEMO_SPEC, dask=None)

    summary, example = "Run a campaign, or resume it.", "spec.toml --parallel 4"
    run = _command(commands, "run:run", summary, f"spec {shared} --encoding", example)
    run.add_argument("--dask", metavar="ADDRESS", help="run trials on this Dask scheduler")

    summary = "Write the next trials as CSV or .xlsx, for a person to run."
    example = "spec.toml -n 8 > batch.csv"
    ask = _command(commands, "bench:ask", summary, f"spec {PLANNING} --encoding", example)
    ask.add_argument("-n", **COUNT, default=1, help="how many; default: 1")
    ask.add_argument("--pending", **SWITCH, help="plan nothing, and write the waiting trials again")
    where = "write a new .xlsx or .csv file; default: CSV on stdout"
    ask.add_argument("-o", "--output", **FILE, help=where)
    for parser in (demo, run, ask):
        _add_model_flags(parser)

    summary = "Record results, corrections or earlier data from CSV or .xlsx."
    shared = "spec --dir --seed --json --encoding"
    tell = _command(commands, "bench:tell", summary, shared, "spec.toml batch.csv")
    tell.add_argument("file", metavar="FILE", help="the results")

    summary = "Say something to a campaign, or give it settings to try."
    example = 'steploop-demo "the furnace door is broken" --try "pressure=4"'
    steer = _command(commands, "bench:steer", summary, "dir", example)
    steer.add_argument("text", metavar="TEXT", nargs="*", default=[], help="for its model to read")
    settings = "settings to run next; those left out are the best trial's"
    steer.add_argument("--try", **REPEATED, dest="settings", metavar='"a=1; b=2"', help=settings)


def _code_versions(commands: Commands) -> None:
    summary = "Judge your files against a code experiment's best version."
    example = 'spec.toml --idea "cache the parsed rules"'
    try_ = _command(commands, "versions:try_", summary, "spec --dir --seed --json", example)
    try_.add_argument("--idea", default="", metavar="TEXT", help="what you changed")

    summary = "Print a code experiment's best version as a patch."
    diff = _command(commands, "versions:diff", summary, "dir", "steploop-spec > best.patch")
    summary = "Write a code experiment's best version into your files."
    apply = _command(commands, "versions:apply", summary, "dir", "steploop-spec")
    which = "this trial's version instead; 1 is the baseline"
    for parser in (diff, apply):
        parser.add_argument("--trial", **COUNT, help=which)

    summary = "Discard a code experiment's version, and those built on it."
    discard = _command(commands, "versions:discard", summary, "dir", "steploop-spec --trial 7")
    discard.add_argument("--trial", **COUNT, required=True, help="the kept version")


def _reading(commands: Commands) -> None:
    summary = "Show how a campaign stands."
    _command(commands, "status:status", summary, "dir --json", "steploop-demo")

    summary = "List a campaign's trials, with who proposed each and why."
    trials = _command(commands, "status:trials", summary, "dir", "steploop-demo --csv > trials.csv")
    formats = trials.add_mutually_exclusive_group()
    formats.add_argument("--json", **SHARED["--json"])
    formats.add_argument("--csv", **SWITCH, help="print CSV")

    summary = "Estimate what some settings would give, without running them."
    example = "steploop-demo temperature=230 pressure=4"
    predict = _command(commands, "status:predict", summary, "dir --json", example)
    predict.add_argument("settings", nargs="+", metavar="NAME=VALUE", help="each active parameter")

    summary, shared = "Write a campaign or any thread as one HTML page.", "source --thread --json"
    report = _command(commands, "history:report", summary, shared, "steploop-demo")
    where = "default: report.html in a campaign's folder, or else report-THREAD.html"
    report.add_argument("-o", "--output", **FILE, help=where)

    summary = "List a thread's steps, or show its state after one."
    history = _command(commands, "history:history", summary, shared, "steploop-demo --step 12")
    moments = history.add_mutually_exclusive_group()
    moments.add_argument("--step", type=int, metavar="N", help="show the state after step N")
    anywhere = "show the state at a checkpoint, even in a subgraph or on an old branch"
    moments.add_argument("--checkpoint", type=int, metavar="ID", help=anywhere)

    summary = "Print a graph as a Mermaid flowchart."
    graph = _command(commands, "graph:graph", summary, "--json", "experiment", "my_agent.py:graph")
    what = f"{', '.join(GRAPHS)}, or your own as MODULE:NAME or FILE.py:NAME, which is imported"
    graph.add_argument("graph", nargs="?", default="experiment", metavar="GRAPH", help=what)


def _starting(commands: Commands) -> None:
    summary = "Write a spec and a stub experiment, or draft one from a table."
    examples = "my-study", "--from results.csv --maximize yield"
    add = _command(commands, "init:init", summary, "--encoding", *examples).add_argument
    add("folder", nargs="?", type=user_path, default=".", help="default: the current folder")
    add("--from", **FILE, dest="table", help="draft the spec from this table")
    add("--code", **SWITCH, help="write a small code experiment")
    for goal in ("maximize", "minimize"):
        column = f"a column of the table to {goal}; may be repeated"
        add(f"--{goal}", **REPEATED, metavar="COLUMN", help=column)
    columns = "the columns of the table that were set; default: those whose values all repeat"
    add("--parameters", **REPEATED, metavar="A,B", help=columns)

    summary = "Serve campaigns to an MCP client, over stdio."
    mcp = _command(commands, "mcp:mcp", summary, "", "--dir campaigns")
    where = "the one folder that it works in; default: this one"
    mcp.add_argument("--dir", type=user_path, default=".", metavar="FOLDER", help=where)


def _chat(commands: Commands) -> None:
    example = '--agent repo --thread tour "Where is the main loop?"'
    chat = _command(commands, "chat:chat", "Talk to an agent.", "--encoding", example)
    add = chat.add_argument
    add("message", nargs="?", help="send this and exit; default: read messages, one a line")
    agents = ("plain", "research", "repo", "code")
    add("--agent", choices=agents, default="plain", help="default: plain, with no tools of its own")
    add("--thread", metavar="ID", help="continue or start this thread; default: a new one")
    add("--dir", metavar="D", help="where threads are kept; default: ~/.steploop/AGENT")
    turns = "turns with tools for each message, in all but the code agent; default: 25"
    add("--max-turns", **COUNT, default=25, help=turns)
    size = "the most that one request may hold; default: 8000"
    add("--context-tokens", **COUNT, default=8000, help=size)
    add("--folder", type=user_path, default=".", help="repo: the folder to read; default: this one")
    add("--search-url", metavar="URL", help="research: SearXNG; default: STEPLOOP_SEARCH_URL")
    private = "research: a private HOST or HOST:PORT that may be read; can be repeated"
    add("--allow-private", **REPEATED, metavar="HOST", help=private)
    seconds = "seconds for an MCP call, or for a test run of the code agent; default: 30"
    add("--timeout", type=positive_int, default=30, metavar="S", help=seconds)
    # These two fill one list in the order given: a server as its text, and a variable as a list.
    server = "use the tools of an MCP server: its command, in quotes, or its URL; can be repeated"
    add("--mcp", **REPEATED, metavar="SERVER", help=server)
    variable = "a variable, such as a key, to pass on to the --mcp before it; can be repeated"
    add("--mcp-env", **REPEATED, dest="mcp", nargs=1, metavar="NAME", help=variable)
    approval = "ask before each call of this tool; can be repeated"
    add("--approve", **REPEATED, metavar="TOOL", help=approval)
    _add_memory_flags(chat)
    _add_model_flags(chat)


def _memory(commands: Commands) -> None:
    summary = "Search or edit the long-term memory."
    memory = _command(commands, "memory:memory", summary, "", "search pathlib")
    actions = memory.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(function: str, summary: str, shared: str, example: str) -> Parser:
        parser = _command(actions, f"memory:{function}", summary, shared, example)
        _add_memory_flags(parser).add_argument("--base-url", metavar="URL", help="for embeddings")
        return parser

    listing = action("list_", "List entries, newest first.", "--json", "--type preference")
    search = action("search", "Find the passages that match.", "--json", '"best temperature"')
    search.add_argument("query", help="plain text, with no operators")
    for parser, limit in ((listing, None), (search, 5)):
        parser.add_argument("-n", **COUNT, default=limit, help="how many at most")
        parser.add_argument("--type", help="such as note, preference or conclusion")
        parser.add_argument("--source", help="such as a thread's id or a campaign's folder")
        parser.add_argument("--since", metavar="DATE", help="such as 2026-01-31")
        parser.add_argument("--until", metavar="DATE", help="not included")

    add = action("add", "Store a text.", "", '"Use pathlib" --type preference')
    add.add_argument("text", help="what to remember")
    add.add_argument("--type", default="note", help="default: note")
    add.add_argument("--source", default="", help="where it comes from")

    forget = action("forget", "Erase entries.", "", "3 7")
    forget.add_argument("ids", nargs="*", type=positive_int, metavar="ID", help="as listed")
    forget.add_argument("--all", **SWITCH, help="every entry of the user")
    action("reembed", "Replace all vectors.", "", "--embedding-model NAME")


def _measuring(commands: Commands) -> None:
    summary = "Count the briefing's tokens against a resent history's."
    compare = _command(commands, "compare:compare", summary, "--json --encoding", "--trials 100")
    add = compare.add_argument
    add("spec", metavar="SPEC", nargs="?", help="the experiment's TOML file; default: the demo")
    add("--trials", **COUNT, help=f"default: the spec's budget, or {COMPARED_TRIALS} for the demo")
    add("--seed", type=int, metavar="N", help="default: 0")
    turns = f"the turns that the sliding window keeps; may be repeated; default: {COMPARED_WINDOW}"
    add("--window", **COUNT, **REPEATED, help=turns)
    real = "run the spec's command or function, not a stand-in; with a model, for every side"
    add("--run-experiment", **SWITCH, help=real)
    keep = "with a model: keep the campaigns here, and resume"
    add("--dir", type=user_path, metavar="D", help=keep)
    add("--plot", **FILE, help="also write an SVG plot")
    _add_model_flags(compare)

    summary = "Check a model endpoint, and say what to fix."
    example = "--base-url http://127.0.0.1:8080/v1 --model qwen3"
    doctor = _command(commands, "doctor:doctor", summary, "--json", example)
    doctor.add_argument("--embedding-model", metavar="NAME", help="default: the chat model")
    doctor.add_argument("--timeout", **PATIENCE, help="for each check")
    _add_model_flags(doctor, max_tokens=False)

    summary = "Fetch or import the vocabulary for exact token counts."
    example = "o200k_base.tiktoken"
    add = _command(commands, "vocabulary:vocabulary", summary, "--json", example).add_argument
    add("sources", nargs="*", metavar="FILE_OR_URL", help="default: download from OpenAI")
    add("--check", **SWITCH, help="only show what is on disk")
    add("--timeout", **PATIENCE, help="for each download")


def _add_model_flags(parser: Parser, max_tokens: bool = True) -> None:
    add = parser.add_argument_group("model", "The key is read from STEPLOOP_API_KEY.").add_argument
    add("--model", metavar="NAME", help="or PROVIDER:NAME; default: STEPLOOP_MODEL")
    add("--base-url", metavar="URL", help="default: OPENAI_BASE_URL, or OpenAI")
    if max_tokens:
        add("--max-tokens", **COUNT, help="in each reply; default: the server's limit")
    fits = "tokens that the model can take; a larger request is refused unsent"
    add("--context-size", **COUNT, help=fits)


def _add_memory_flags(parser: Parser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("memory")
    default = "default: STEPLOOP_MEMORY, or ~/.steploop/memory.sqlite"
    group.add_argument("--memory", metavar="FILE", help=default)
    group.add_argument("--user", default="default", help="whose memories to use")
    group.add_argument("--embedding-model", metavar="NAME", help="search by meaning too")
    return group
