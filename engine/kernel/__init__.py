"""The kernel: a graph runtime that needs nothing outside this folder and the standard library.

    class State(TypedDict):
        text: str
        verdict: str

    def approve(state):
        return {"verdict": interrupt(f"Send {state['text']}?")}

    builder = StateGraph(State).add_node(approve).add_edge(START, "approve")
    app = builder.compile(JsonFileSaver("threads"))
    thread = {"configurable": {"thread_id": "1"}}
    app.invoke({"text": "tea"}, thread)  # runs until `approve` asks
    app.invoke(Command(resume="yes"), thread)  # in this process, or in another next week

Async nodes, a node's second parameter, streams and history are left to steploop's *full engine*.

Theory of operation
-------------------
A *node* is a function that reads the *state*, a dict, and returns the keys that it changes. Each
is a *write*. A write replaces its key's value, or goes through the key's *reducer*. *Edges* say
what runs after a node. On a conditional edge a *router* chooses, and a `Send` from it runs a node
on an argument of its own, any number of times.

A step. A run is a series of *super-steps*. The *agenda* lists what is due, and each entry becomes
a *task*. All the tasks of a step see the same state, and run side by side. When all are done,
their writes are *folded* into a new state, in a fixed order, and their edges give the next agenda.
The run ends when nothing is due, or fails when it reaches the recursion limit.

A checkpoint. With a *saver*, calls that name the same *thread* go on from one another. A thread
is stored as a *journal*: lines of JSON, which are only ever added to. After each step a
*checkpoint* records what changed and the agenda. A task with siblings also gets a record when it
ends. A lone one needs none, as its step's checkpoint follows at once. A run locks its thread.

A pause. A call stack cannot be saved, so no node is ever suspended. `interrupt` raises an exception
that unwinds the node, and the task is recorded as paused, with its question. Its siblings run on.
Nothing is folded and no checkpoint is made: the step stays *open*, and the call returns.

A resume. `Command(resume=answer)` restores the last checkpoint and the records after it, records
the answer, and plans the open step again. Tasks that were done keep their results. The paused node
runs again from its top, and when it asks the same question, `interrupt` returns the answer. So
whatever a node does before it asks is done twice.

A crash is a pause with no question. The lock dies with the process, and a half-written last line
is ignored. `invoke(None, thread)` plans the open step again, and runs the tasks that were not done.

The order in which to read it
-----------------------------
1. control.py    the words that all files share: Send, Command, the errors, the config
2. loop.py       the step loop, which is the heart of it. The next four are what it calls
3. task.py       one run of one node, and `interrupt`
4. state.py      keys, reducers and the fold
5. routing.py    a graph as data, and what is due next
6. run.py        what one call carries, and how it resumes a thread
7. graph.py      StateGraph, `invoke` and `get_state`, whose result is in snapshot.py
8. driver.py     threads, and why the loop is `async`
9. recorder.py   from a run to records and back. It stands on the last three
10. journal.py   records as lines, their index, and the writer
11. codec.py     values as JSON, and the difference between two
12. json_file.py the files and their locks

Seams
-----
A feature is a file beside the kernel. The full engine adds all of its own through these:

- To see what happens, append a `Watcher` (run.py) to `app.watchers`. Streams are watchers.
- To act around each attempt at a node, append a `Wrapper` (routing.py) to `app.wrappers`. Retries
  and timeouts are wrappers.
- To store threads elsewhere, subclass `Saver` (journal.py). To store another type of value, call
  `app.codec.add` (codec.py).
- To wait in another way, subclass `Driver` (driver.py). `ainvoke` uses one for asyncio.
- Subclass `Run` and `Task` for the rest. Their methods that are meant for it say so. To use a
  subclass of these three, build the `Run` as `invoke` does (graph.py), and call `super_steps`.
"""

from .control import END, START, Command, GraphRecursionError, Send
from .graph import StateGraph
from .json_file import JsonFileSaver
from .run import Watcher
from .task import interrupt

__all__ = [
    "END",
    "START",
    "Command",
    "GraphRecursionError",
    "JsonFileSaver",
    "Send",
    "StateGraph",
    "Watcher",
    "interrupt",
]
