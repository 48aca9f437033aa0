"""Which earlier question, or earlier call of a subgraph, a node repeats when it runs again.

The node's own code makes them in a fixed order, so their order tells. But each coroutine that it
runs under `asyncio.gather` is a *chain* of its own, and chains take turns in any order. So what a
chain asks, or gives to a subgraph, is known by its digest. In the node's own code `digest` is "".

A question may differ from run to run, say by the time in it. It is then known by its chain's
*origin*: a digest of the coroutine and its arguments.
"""

import os
from collections.abc import Mapping, Sequence

from ..errors import warn

# The ids and namespaces that this attempt has used, each with the digest that it was used for.
Claimed = Mapping[str, str]


def question_id(asked: Sequence[str], claimed: Claimed, digest: str, origin: str) -> str:
    """The id that an earlier run gave this question, or a new one.

    A chain's id is `RANDOM-DIGEST-ORIGIN`. In an older journal it is only the first part.
    """
    free = [each for each in asked if each not in claimed]
    same_question = [each for each in free if f"-{digest}-" in each]
    same_chain = [each for each in free if origin and each.endswith(f"-{origin}")]
    by_order = [each for each in free if "-" not in each]
    same_in_both = [each for each in same_question if each in same_chain]
    if found := same_in_both or same_question or same_chain or by_order:
        return found[0]
    if digest and free:
        warn(
            "A coroutine asks another question than before, so it gets no earlier answer. "
            "If the question changes on every run, make it in a @task."
        )
    return os.urandom(16).hex() + (f"-{digest}-{origin}" if digest else "")


def subgraph_namespace(
    inputs: Mapping[str, str], claimed: Claimed, by_order: str, digest: str
) -> str:
    """The namespace of a chain's call: that of the call with the same input, or else `by_order`.

    `inputs` has the digest of each saved call, by its namespace.
    """
    same = [namespace for namespace in inputs if inputs[namespace] == digest]
    if free := [namespace for namespace in same if namespace not in claimed]:
        return by_order if by_order in free else free[0]
    if any(claimed[namespace] != digest for namespace in same):
        raise RuntimeError(
            "Concurrent calls of subgraphs come in another order than before, and one has gone on "
            "from another's state. Make each chain of calls a @task."
        )
    while by_order in claimed:  # a call that came out of turn has it
        by_order += "+1"
    return by_order
