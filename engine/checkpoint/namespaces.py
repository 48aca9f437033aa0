"""Namespaces: where the checkpoints of a subgraph lie within its parent's thread.

The root graph's namespace is "". A subgraph's names each task on the way down to it, as in
`outer:4|inner:9.0+1`. That reads: the node `outer`, due at checkpoint 4, called a graph, in which
the node `inner`, due at checkpoint 9 by Send number 0, made its second call of a graph.
"""

import re

from ..structure.result import TaskResult


def task_id(task: TaskResult, checkpoint: int) -> str:
    """The name of a task that is due at `checkpoint`, which no other task of the thread has."""
    return f"{task.name}:{checkpoint}.{task.slot}".removesuffix(".")


def inside(namespace: str, task_id: str) -> str:
    """The namespace of the graph that a task calls."""
    return f"{namespace}|{task_id}" if namespace else task_id


def calling_checkpoint(namespace: str) -> int:
    """The checkpoint at which the task was due that called this subgraph: 9 in the example."""
    return int(re.findall(r":(\d+)", namespace)[-1])


def calling_node(namespace: str) -> str:
    """The node that called this subgraph: `inner` in the example."""
    return namespace.rpartition("|")[2].partition(":")[0]


def calling_slot(namespace: str) -> str:
    """The slot of the task that called this subgraph: `0` in the example."""
    return namespace.rpartition(":")[2].partition(".")[2].partition("+")[0]


def path_of(namespace: str) -> str:
    """What all calls from the same place in the graph share: `outer|inner+1` in the example."""
    return re.sub(r":[^|+]*", "", namespace)
