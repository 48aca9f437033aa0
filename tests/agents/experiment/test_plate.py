"""A plate's shared settings, costs that are known beforehand, and metrics that come and go."""

import csv
import sys
import time
from random import Random

import pytest

from steploop.agents import ask, optimize, predict, steer, tell
from steploop.agents.app.cli.main import main
from steploop.agents.app.report.page import write_report
from steploop.agents.experiment import load_campaign, result_of
from steploop.tools import InputError
from steploop.tools.experiments import load_spec, parse_results
from support.campaigns import act, propose, scripted

COST = "0.5 * Pd + 12 * (ligand == 'XPhos')"
PLATE = {
    "parameters": {
        "ligand": ["XPhos", "SPhos", "PPh3"],
        "Pd": {"low": 1, "high": 8, "step": 1},
        "heat": {"levels": [40, 60, 80], "per_batch": True},
    },
    "metrics": {"yield": "maximize"},
    "budget": {"trials": 40},
}


def with_metrics(**metrics):
    return PLATE | {"metrics": PLATE["metrics"] | metrics}


def react(params):
    base = {"XPhos": 60, "SPhos": 40, "PPh3": 0}[params["ligand"]]
    return base and base + 2 * params["Pd"] + params["heat"] / 10


def cost(params):
    return params["Pd"] / 2 + 12 * (params["ligand"] == "XPhos")


def answer(spec, batch, folder):
    rows = [{"trial": each["trial"], "yield": react(each["params"])} for each in batch]
    return tell(spec, rows, folder)


def heats(batch):
    return {trial["params"]["heat"] for trial in batch}


def metrics_in(folder):
    return [trial["metrics"] for trial in load_campaign(folder).trials]


def test_every_plate_has_one_value_of_a_per_batch_factor(tmp_path):
    for _ in range(3):
        batch = ask(PLATE, tmp_path, n=8)
        assert len(batch) == 8 and len(heats(batch)) == 1
        answer(PLATE, batch, tmp_path)


def test_settings_of_a_person_wait_for_a_plate_that_they_fit(tmp_path):
    spec = PLATE | {"start": [{"ligand": "SPhos", "Pd": 1, "heat": heat} for heat in (40, 80)]}
    first = ask(spec, tmp_path, n=4)
    steer(tmp_path, params={"ligand": "PPh3", "Pd": 3, "heat": 60})
    batches = [first, ask(spec, tmp_path, n=4), ask(spec, tmp_path, n=4)]
    assert list(map(heats, batches)) == [{40}, {80}, {60}]
    assert [len(batch) for batch in batches] == [4, 4, 4]


def test_accidents_of_two_plates_are_run_again_on_two_plates(tmp_path):
    spec = PLATE | {"start": [{"ligand": "SPhos", "Pd": 1, "heat": heat} for heat in (40, 80)]}
    ask(spec, tmp_path), ask(spec, tmp_path)
    tell(spec, [{"trial": n, "yield": "retry"} for n in (1, 2)], tmp_path)
    assert [heats(ask(spec, tmp_path, n=3)) for _ in range(2)] == [{40}, {80}]


def test_a_plate_that_runs_out_of_settings_does_not_end_the_campaign(tmp_path):
    batch = ask(PLATE, tmp_path, n=30)
    assert len(batch) == 24 and len(heats(batch)) == 1
    later = ask(PLATE, tmp_path, n=4)
    assert len(later) == 4 and heats(later) != heats(batch)


def test_a_model_cannot_put_two_values_on_one_plate(tmp_path):
    runs = [{"params": {"ligand": "SPhos", "Pd": 2, "heat": heat}} for heat in (60, 80)]
    model = scripted(act("DESIGN_RUN", runs=runs))
    batch = ask(PLATE, tmp_path, n=3, model=model)
    assert len(batch) == 3 and heats(batch) == {60}
    assert "must have heat=60" in model.requests[-1]["messages"][-1]["content"]


def test_trials_that_run_side_by_side_share_the_value():
    running, together = [], []

    def oven(params):
        running.append(params["heat"])
        time.sleep(params["Pd"] / 200)
        together.append(set(running))
        running.remove(params["heat"])
        return react(params)

    trials = optimize(PLATE, oven, parallel=3, trials=12).trials
    assert len(trials) == 12 and all(len(each) == 1 for each in together)
    assert all(len(heats(trials[i : i + 3])) == 1 for i in range(0, 12, 3))


def test_a_formula_is_never_measured_and_its_limit_is_never_broken(tmp_path):
    spec = with_metrics(cost={"max": 13, "formula": COST})
    model = scripted(propose(ligand="XPhos", Pd=8, heat=80))
    result = optimize(spec, react, model, tmp_path, trials=8)
    assert all(t["metrics"]["cost"] == cost(t["params"]) <= 13 for t in result.trials)
    assert COST in model.requests[0]["messages"][0]["content"]
    predicted = predict(tmp_path, {"ligand": "XPhos", "Pd": 8, "heat": 40})
    assert predicted["cost"] == {"mean": 16, "sd": 0}


def test_the_cheapest_settings_with_enough_yield_are_found_through_a_command(tmp_path):
    metrics = {"cost": {"goal": "minimize", "formula": "2 * x"}, "yield": {"min": 50}}
    spec = {
        "parameters": {"x": {"low": 0, "high": 9, "step": 1}},
        "metrics": metrics,
        "experiment": {"command": [sys.executable, "-S", "-c", "print('yield:', 10 * {x})"]},
    }
    result = optimize(spec, dir=tmp_path, trials=10)
    assert result.best["metrics"] == {"cost": 10, "yield": 50}
    assert "Its cost is exact" in result.conclusion


def test_a_formula_follows_the_settings_that_were_run_and_a_new_price(tmp_path):
    spec = with_metrics(cost={"goal": "minimize", "formula": COST})
    ask(spec, tmp_path)
    row = {"trial": 1, "ligand": "SPhos", "Pd": 4, "yield": 50, "cost": 99}
    tell(spec, row, tmp_path)
    assert metrics_in(tmp_path) == [{"yield": 50, "cost": 2}]
    assert tell(spec, row, tmp_path).known == 1
    ask(with_metrics(cost={"goal": "minimize", "formula": "3 * Pd"}), tmp_path)
    assert metrics_in(tmp_path)[0] == {"yield": 50, "cost": 12}
    with pytest.raises(InputError, match="cost: it had a formula"):
        ask(with_metrics(cost="minimize"), tmp_path)


@pytest.mark.parametrize(
    ("metrics", "problem"),
    [
        ({"y": "maximize", "c": {"max": 9, "formula": "2 * Pt"}}, "metrics.c: .*Pt"),
        (
            {"y": "maximize", "c": {"max": 0, "formula": COST}},
            "no allowed settings give it at most",
        ),
        ({"c": {"goal": "minimize", "formula": COST}}, "nothing is measured"),
    ],
)
def test_a_formula_that_cannot_work_is_refused(metrics, problem):
    with pytest.raises(InputError, match=problem):
        load_spec(PLATE | {"metrics": metrics})


def test_a_metric_can_be_told_later_and_taken_back(tmp_path):
    spec = with_metrics(ee="maximize")
    ask(spec, tmp_path, n=2)
    assert tell(spec, {"trial": 1, "yield": 40, "ee": None}, tmp_path).answered == [1]
    told = tell(spec, [{"trial": 1, "ee": 90}, {"trial": 2, "ee": 80}], tmp_path)
    assert (told.answered, told.skipped) == ([1], 1) and "row 2" in told.notes[0]
    assert tell(spec, {"trial": 1, "yield": 40, "ee": ""}, tmp_path).known == 1
    assert metrics_in(tmp_path) == [{"yield": 40, "ee": 90}, {}]
    assert tell(spec, {"trial": 1, "yield": 0, "ee": "n/a"}, tmp_path).corrected == [1]
    assert metrics_in(tmp_path)[0] == {"yield": 0}


def test_a_growing_file_that_gains_a_value_adds_no_trial(tmp_path):
    spec, file = with_metrics(ee="maximize"), tmp_path / "old.csv"
    for ee in ("", "90"):
        file.write_text(f"ligand,Pd,heat,yield,ee\nSPhos,2,40,50,{ee}\n")
        tell(spec, file, tmp_path / "d")
    assert metrics_in(tmp_path / "d") == [{"yield": 50, "ee": 90}]


def test_a_misnamed_column_is_not_taken_for_a_metric_that_was_not_measured(tmp_path):
    row = {"ligand": "SPhos", "Pd": 2, "heat": 40, "yield": 50, "ee (HPLC)": 90}
    with pytest.raises(InputError, match="no column is named 'ee'"):
        tell(with_metrics(ee="maximize"), row, tmp_path)


@pytest.mark.parametrize("printed", ["yield: 0\nee: n/a", '{"yield": 0, "ee": null}'])
def test_a_command_may_say_that_a_metric_has_no_value(tmp_path, printed):
    (tmp_path / "run.py").write_text(f"print({printed!r})")
    command = [sys.executable, "-S", str(tmp_path / "run.py")]
    spec = with_metrics(ee="maximize") | {"experiment": {"command": command}}
    (trial,) = optimize(spec, trials=1).trials
    assert (trial["status"], trial["metrics"]) == ("ok", {"yield": 0})


@pytest.mark.parametrize(
    ("value", "status"),
    [({"yield": 0, "ee": None}, "ok"), ({"yield": 0}, "failed"), ([None, 5], "failed")],
)
def test_a_function_must_say_that_a_metric_has_no_value(value, status):
    result = optimize(with_metrics(ee="maximize"), lambda params: value, trials=1)
    assert result.trials[0]["status"] == status


def test_a_replayed_table_keeps_rows_that_lack_a_metric(tmp_path):
    (tmp_path / "t.csv").write_text("x,yield,ee\n1,0,n/a\n2,30,80\n2,40,\n3,,5\n")
    metrics = {"yield": "maximize", "ee": "maximize", "cost": {"max": 9, "formula": "x"}}
    trials = optimize({"metrics": metrics, "experiment": {"table": tmp_path / "t.csv"}}).trials
    found = sorted((trial["metrics"] for trial in trials), key=len)
    assert found == [{"yield": 0, "cost": 1}, {"yield": 35, "ee": 80, "cost": 2}]


def test_a_metric_that_joins_takes_what_was_observed_and_a_limit_needs_a_value(tmp_path):
    ask(PLATE, tmp_path, n=2)
    tell(PLATE, [{"trial": 1, "yield": 90}, {"trial": 2, "yield": 50, "Purity (%)": 97}], tmp_path)
    spec = with_metrics(purity={"min": 95, "unit": "%"})
    ask(spec, tmp_path)
    assert metrics_in(tmp_path)[:2] == [{"yield": 90}, {"yield": 50, "purity": 97}]
    assert result_of(load_campaign(tmp_path)).best["trial"] == 2
    with pytest.raises(InputError, match="purity: it was removed"):
        ask(PLATE, tmp_path)


def test_a_batch_has_units_and_known_costs_and_is_told_back(tmp_path):
    spec, batch = tmp_path / "spec.toml", tmp_path / "batch.csv"
    spec.write_text(
        '[parameters]\nx = { levels = [1, 2], unit = "mL" }\n[metrics]\n'
        'y = { goal = "maximize", unit = "%" }\ncost = { max = 9, formula = "3 * x" }\n'
    )
    main(["ask", str(spec), "-n", "2", "-o", str(batch)])
    headings, *rows = csv.reader(batch.read_text().splitlines())
    assert headings == ["trial", "x (mL)", "y (%)", "cost"]
    assert all(float(row[3]) == 3 * float(row[1]) for row in rows)
    assert tell(spec, batch, tmp_path / "steploop-spec").skipped == 2


@pytest.mark.parametrize("name", ["x", "Pd(OAc)2", "[S]", "time (min)", "a/b", "温度", "t, total"])
@pytest.mark.parametrize(
    "unit", ["min", "mol%", "°C", "µL", "m²", "mol/(L s)", "a.u.", "×10⁶ cells"]
)
def test_a_heading_that_we_write_is_read_as_its_name(name, unit):
    parameters = {name: {"low": 0, "high": 9, "unit": unit}}
    spec = load_spec({"parameters": parameters, "metrics": {"y": "maximize"}})
    (row,) = parse_results([{spec.headings[name]: 2, "y": 1}], spec).rows
    assert (row.params, row.observations) == ({name: 2}, {})


@pytest.mark.parametrize("seed", range(4))
def test_any_pattern_of_gaps_can_be_planned_from_concluded_and_drawn(tmp_path, seed):
    rng = Random(seed)
    metrics = [
        ("yield", "maximize"),
        ("ee", {"target": 50}),
        ("purity", {"min": 20}),
        ("cost", {"goal": "minimize", "formula": "x"}),
    ]
    rng.shuffle(metrics)
    spec = {
        "parameters": {"x": {"low": 0, "high": 9, "step": 1}, "net": [[4], [4, 4], None]},
        "metrics": dict(metrics),
        "start": [{"x": 1, "net": None}],
        "budget": {"trials": 22, "confirm": 1},
    }
    shares = {"yield": 0.8, "ee": rng.choice([0.1, 0.7]), "purity": rng.choice([0, 0.8])}
    for n in (1, 4, 17, 1):
        rows = []
        for trial in ask(spec, tmp_path, n, scripted() if n < 5 else None):
            values = {name: 10 * trial["params"]["x"] + rng.random() for name in shares}
            given = {name: v if rng.random() < shares[name] else None for name, v in values.items()}
            ending = "done" if any(given.values()) else "failed"
            rows.append({"trial": trial["trial"], "status": ending, **given})
        tell(spec, rows, tmp_path)
        assert "Trials" in write_report(tmp_path).read_text(encoding="utf-8")
    assert "is missing from" in result_of(load_campaign(tmp_path)).conclusion
    assert ask(spec, tmp_path, 1, scripted(), trials=23)
