import math

import pytest

from steploop.tools.experiments.outcome import from_value


def test_a_list_has_one_number_for_each_metric():
    assert from_value([1, 2], ["a", "b"]).metrics == {"a": 1, "b": 2}
    assert from_value(1, ["a", "b"]).cause == "no_metric"
    half = from_value({"a": 1, "b": math.nan}, ["a", "b"])
    assert (half.cause, half.observations) == ("nan", {"a": 1})


@pytest.mark.parametrize("value", [[3, 0.2], {"a": (3, 0.2)}, [[3, 0.2]]])
def test_a_mean_may_come_with_its_error(value):
    outcome = from_value(value, ["a"])
    assert (outcome.metrics, outcome.observations) == ({"a": 3}, {"a_error": 0.2})


@pytest.mark.parametrize("value", [[3, -1], [1, 2, 3], "5k", "3 or 4", "3 then it crashed", True])
def test_what_is_no_number_is_refused(value):
    assert from_value({"a": value}, ["a"]).cause == "no_metric"


@pytest.mark.parametrize(
    "entry",
    [
        {"status": "fail"},
        {"State": "FAILED: no memory"},
        {"status": "out of memory"},
        {"success": False},
        {"failed": True},
        {"error": "CUDA out of memory"},
    ],
)
def test_a_result_that_calls_itself_a_failure_is_one(entry):
    outcome = from_value({"loss": 0, **entry}, ["loss"])
    assert (outcome.cause, outcome.metrics) == ("reported", {})


@pytest.mark.parametrize(
    "entry", [{"status": "ok"}, {"state": "solid"}, {"error": 0.3}, {"error": None}, {"error": ""}]
)
def test_other_entries_are_only_observations(entry):
    assert from_value({"loss": 1, **entry}, ["loss"]).observations == entry
    assert from_value({"loss": 1, **entry}, ["loss"]).ok


def test_a_key_may_give_a_unit_but_two_remarks_are_ambiguous():
    assert from_value({"Time (ms)": 850}, ["time"]).units == {"time": "ms"}
    assert not from_value({"acc (train)": 1, "acc (test)": 0.8}, ["acc"]).ok
