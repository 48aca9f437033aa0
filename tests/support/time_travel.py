"""Random time travel through subgraphs three deep, some of which remember earlier calls.

Each graph passes on a `trail` of all that led to it, so a step from another history shows at once.
`play` is written against either steploop or LangGraph. It goes no further than LangGraph is right:
LangGraph loses edits in past subgraphs, and remembers the future once a replay has paused. For the
rest, `Model` says what should happen. It runs the same graphs by copying everything at every step.
"""

import operator
import random
from typing import Annotated, NamedTuple, TypedDict

from support.graphs import THREAD

DEPTH = 3


class Chain(NamedTuple):
    """A graph whose nodes run in a row. A node is "say", "ask", or the Chains that it may call."""

    name: str
    nodes: tuple
    remembers: bool
    is_node: bool  # added with add_node, and not called by a function


def random_chain(rng, name="r", most_choices=1):
    nodes = [rng.choice(["say", "ask"]) for _ in range(rng.randint(1, 2))]
    for letters in ["ab", "cd"][: rng.choice([1, 1, 2])] if len(name) <= DEPTH else ():
        names = [name + letter for letter in letters[: rng.randint(1, most_choices)]]
        chains = tuple(random_chain(rng, each, most_choices) for each in names)
        nodes.insert(rng.randint(0, len(nodes)), chains)
    return Chain(name, tuple(nodes), rng.random() < 0.5, rng.random() < 0.5)


def chosen(chains, trail):
    return chains[len(trail) % len(chains)]


def extended(trail, chain, index, memory):
    return f"{trail} {chain.name}{index}({','.join(memory)})"


def build(api, chain, saver=None, **asking):
    memory = f"memory of {chain.name}"
    schema = TypedDict("Trip", {"trail": str, memory: Annotated[list, operator.add]})

    def step(index, asks):
        def run(state):
            trail = extended(state["trail"], chain, index, state[memory])
            answer = api.interrupt(trail, **asking) if asks else ""
            return {"trail": trail + answer, memory: trail.split()[:1]}

        return run

    def caller(chains):
        first = build(api, chains[0], **asking)
        if len(chains) == 1 and chains[0].is_node:
            return first
        second = build(api, chains[1], **asking) if chains[1:] else None

        def call(state):
            graph = first if chosen(chains, state["trail"]) is chains[0] else second
            return {"trail": graph.invoke({"trail": state["trail"]})["trail"]}

        return call

    builder, previous = api.StateGraph(schema), api.START
    for index, node in enumerate(chain.nodes):
        name = f"n{index}"  # the same in every graph, so that names cannot tell graphs apart
        builder.add_node(name, step(index, node == "ask") if type(node) is str else caller(node))
        builder.add_edge(previous, name)
        previous = name
    return builder.compile(checkpointer=saver or chain.remembers or None)


def standing(app):
    """The snapshot of the root, and of each subgraph down to the one that asks."""
    snapshots = [app.get_state(THREAD, subgraphs=True)]
    while snapshots[-1].tasks and snapshots[-1].tasks[0].state:
        snapshots.append(snapshots[-1].tasks[0].state)
    return snapshots


def play(api, seed):
    """Answer through a few turns, then take the root back once. Return all that was observed."""
    rng = random.Random(seed)
    app = build(api, random_chain(rng), api.InMemorySaver())
    seen, past = [], []

    def run(input, config=THREAD):
        result = app.invoke(input, config)
        asked = result.pop("__interrupt__", ())
        seen.append([result, [question.value for question in asked]])
        return asked

    asked = []
    for move in range(rng.randint(2, 10)):
        answers = {question.id: f"!{move}" for question in asked}
        asked = run(api.Command(resume=answers) if asked else {"trail": f"t{move}"})
        snapshots = standing(app)
        seen.append([[each.values, each.next] for each in snapshots])
        past.append(snapshots[0])
    if past := [each for each in past if each.next and each.config != past[-1].config]:
        config = rng.choice(past).config
        run(None, app.update_state(config, {"trail": "edited"}) if seed % 2 else config)
    return seen


class Model:
    """A moment is a stack of (chain, index of its next node), the trail, and every memory."""

    def __init__(self, root):
        self.root = root
        self.memories = {}
        self.present = None
        self.moments = {}  # the start of each step that was ever due

    def start(self, trail):
        return self.go(([(self.root, 0)], trail, self.memories))

    def moment_of(self, snapshot):
        [name] = [key.split()[-1] for key in snapshot.values if key != "trail"]
        return self.moments[name, int(snapshot.next[0][1:]), snapshot.values["trail"]]

    def go(self, moment, answer=None):
        """Run on from a moment. Return the question that it stops at, or else the last trail."""
        stack, trail, self.memories = list(moment[0]), moment[1], dict(moment[2])
        while stack:
            chain, index = stack[-1]
            if index == len(chain.nodes):
                stack.pop()
            else:
                self.present = list(stack), trail, dict(self.memories)
                self.moments[chain.name, index, trail] = self.present
                if type(node := chain.nodes[index]) is tuple:
                    inner = chosen(node, trail)
                    if not inner.remembers:
                        self.memories[inner.name] = []
                    stack.append((inner, 0))
                    continue
                memory = self.memories.get(chain.name, [])
                trail = extended(trail, chain, index, memory)
                if node == "ask":
                    if answer is None:
                        return trail
                    trail, answer = trail + answer, None
                self.memories[chain.name] = memory + trail.split()[:1]
            if stack:
                stack[-1] = stack[-1][0], stack[-1][1] + 1
            if len(stack) == 1:
                answer = None  # an answer serves only the step of the root that it resumes
        self.present = None
        return trail
