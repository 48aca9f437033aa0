"""Classes that share a name, keys that share one with ours, and the times of checkpoints."""

import dataclasses
import json
from itertools import pairwise
from typing import Annotated, Any, TypedDict

import pytest

from steploop.engine import Command, InMemorySaver, JournalError, Scratch, Send, interrupt
from steploop.engine.extras.subtasks import run_subtasks
from steploop.engine.extras.values import FullCodec
from steploop.engine.kernel import journal
from support.graphs import THREAD, counter, graph, saved


def named(name, module, fields=("size",)):
    kind = dataclasses.make_dataclass(name, fields)
    kind.__module__ = module
    return kind


def stored(value, classes):
    return json.loads(json.dumps(FullCodec(classes.copy).encode(value)))


def test_an_object_keeps_its_class_when_a_namesake_joins_or_the_class_moves():
    training, serving, moved = (named("Config", each) for each in ("train", "serve", "new"))
    data = stored(training(1), [training])
    assert type(FullCodec([serving, training].copy).decode(data)) is training
    assert type(FullCodec([moved].copy).decode(data)) is moved
    with pytest.raises(JournalError, match=r"'Config' from 'train'.*\['serve', 'new'\]"):
        FullCodec([serving, moved].copy).decode(data)


def test_namesakes_from_one_module_and_namesakes_of_our_own_classes_stay_apart():
    classes = [named("Config", "app"), named("Config", "app"), named("Send", "mail")]
    values = [*(kind(1) for kind in classes), Send("node", 1)]
    assert FullCodec(classes.copy).decode(stored(values, classes)) == values


def test_namesakes_that_the_first_release_stored_still_open():
    first, second = named("Config", "train"), named("Config", "serve")
    data = [{"$": "object", "class": c, "fields": {"size": 1}} for c in ("Config", "serve.Config")]
    assert FullCodec([first, second].copy).decode(data) == [first(1), second(1)]
    assert FullCodec([named("Config", "other", ["port"]), first].copy).decode(data[0]) == first(1)


@pytest.mark.parametrize("annotation", [Annotated[Any, Scratch], list])
def test_a_key_called_result_has_nothing_to_do_with_the_results_of_subtasks(annotation):
    def node(state):
        return {
            "value": run_subtasks(
                [("a", 1, lambda _: ["quick"]), ("b", 2, lambda _: interrupt("?"))]
            )
        }

    app = saved(graph("^>a", TypedDict("Odd", {"result": annotation, "value": list}), a=node))
    app.invoke({"result": ["quick"]}, THREAD)
    assert app.invoke(Command(resume="yes"), THREAD)["value"] == [["quick"], "yes"]


def test_checkpoints_are_ever_later_though_the_clock_stands_still_or_goes_back(monkeypatch):
    app = saved(counter(5), InMemorySaver())
    for seconds in (2_000_000_000, 1_000_000_000):
        monkeypatch.setattr(journal, "time_ns", lambda seconds=seconds: seconds * 10**9)
        app.invoke({"n": 0}, THREAD)
        app.invoke(None, list(app.get_state_history(THREAD))[2].config)
    times = [each.created_at for each in app.get_state_history(THREAD)]
    assert len(times) == 20 and all(newer > older for newer, older in pairwise(times))
