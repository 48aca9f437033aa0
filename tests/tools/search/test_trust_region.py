import math
from itertools import combinations
from random import Random

import pytest

from steploop.tools.search import Goal, Observation, Space, suggest
from steploop.tools.search.trust_region import TrustRegion
from support.problems import Problem, box, campaign

DOWN = {"y": Goal("minimize")}
SQUARE, SPECK = Space(box(2, 0, 1)), Space(box(2, 0.5, 0.502))


def history(results, space=SQUARE):
    drawn = space.sample(Random(0), len(results))
    return [Observation(params, {"y": y}) for params, y in zip(drawn, results, strict=True)]


def box_after(results, pending=0, space=SPECK):
    seen = history(results, space)
    region = TrustRegion(SQUARE, SQUARE.place(seen, {}), DOWN)
    return region.views(pending)[-2]


def test_the_box_shrinks_with_misses_and_grows_with_gains():
    opening = [0, *[1] * 59]
    widths = [box_after(opening + [1] * misses).axes[0].width for misses in (0, 5, 10, 15)]
    assert widths == [1, 0.4, 0.2, 0.1]
    assert box_after([*opening, *[1] * 15, -1, -2]).axes[0].width == 0.2
    assert box_after(opening, pending=10).axes[0].width == 0.2


def test_imported_rows_shrink_the_box_only_as_far_as_they_fill_it():
    view = box_after([0, *[1] * 399], space=SQUARE)
    assert 0 in view.trials
    assert 0.05 <= view.axes[0].width <= 0.2


def test_fruitless_passes_lead_to_a_fresh_start_and_then_back_to_the_best():
    stalled = [0, *[1] * 139]
    assert box_after(stalled).trials == ()
    assert box_after(stalled + [1] * 40).trials == tuple(range(140, 180))
    assert 0 in box_after(stalled + [1] * 80).trials


def test_a_long_campaign_goes_on_gaining_and_resumes_with_the_same_trials():
    problem = Problem(box(2, 0, 1), lambda p: math.dist(p.values(), (0.31, 0.62)) ** 0.5)
    start = [problem.run(params) for params in problem.space.sample(Random(0), 70)]
    seen = campaign(problem, 100, start=start)
    assert problem.score(seen) < problem.score(start) / 5
    again = Space(problem.parameters)
    for count in (77, 98):
        assert suggest(again, seen[:count], goals=DOWN)[0].params == seen[count].params


@pytest.mark.parametrize(
    ("parameters", "constraints"),
    [
        (box(3, 0, 1), ["x0 + x1 + x2 == 1"]),
        ({"x": {"low": 1, "high": 200, "step": 1, "log": True}}, []),
        ({"s": ["a", "b"], "x": {"low": 0, "high": 1, "when": "s == 'a'"}, **box(1, 0, 1)}, []),
        ({"t": {"low": 0, "high": 1, "per_batch": True}, "k": [[1], None], **box(1, 0, 1)}, []),
    ],
)
@pytest.mark.parametrize("count", [64, 138])
def test_a_box_of_any_kind_gives_new_allowed_trials(parameters, constraints, count):
    space = Space(parameters, constraints)
    seen = history([0, *range(1, count)], space)
    seen += seen[:1] * 12  # misses that narrow the box
    batch = [each.params for each in suggest(space, seen, n=4, goals=DOWN)]
    assert all(map(space.contains, batch))
    assert len({*map(space.key, [*batch, *(each.params for each in seen)])}) == count + 4


def test_most_of_a_large_batch_stays_out_of_the_small_boxes():
    problem = Problem(box(2, 0, 1), lambda p: math.dist(p.values(), (0.3, 0.6)))
    seen = [problem.run(params) for params in problem.space.sample(Random(0), 62)]
    late = [each.params.values() for each in suggest(problem.space, seen, n=40, goals=DOWN)[16:]]
    assert min(math.dist(a, b) for a, b in combinations(late, 2)) >= 0.05
