"""A campaign as someone meets it in a notebook."""

import json
import pickle
import sys
from dataclasses import asdict

import pytest

from steploop.agents import optimize, predict
from steploop.agents.plots.charts import plots_of
from steploop.tools import InputError
from support.campaigns import line_spec
from support.code_projects import Project, set_score

SPEC = {
    "parameters": {
        "x": {"low": 0, "high": 1, "unit": "V"},
        "depth": [None, 3],
        "width": {"levels": [[8], [8, 8]], "when": "x > 0.2"},
    },
    "metrics": {"<y>": "maximize", "ms": {"max": 0.9}},
}


def train(x, depth, width=()):
    return {"<y>": x + len(width) + (depth is None), "ms": x, "seed": "mine"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("campaign")


@pytest.fixture(scope="module")
def result(folder):
    return optimize(SPEC, train, dir=folder, trials=12)


def test_the_first_failure_is_shown_with_its_traceback(caplog):
    def objective(params):
        return params["learning_rate"]

    assert optimize(line_spec(), objective).best is None
    [shown] = caplog.messages
    assert shown.startswith("Trial 1 failed: KeyError: 'learning_rate'")
    assert 'return params["learning_rate"]' in shown and "child.py" not in shown


def test_a_result_draws_the_reports_plots_and_leaves_the_page_alone(result):
    page = result._repr_html_()
    plots = plots_of(result.campaign())
    assert len(plots) > 3 and all(plot in page for plot in plots)
    assert "Best: &lt;y&gt;=" in page and "<y>" not in page and ":root" not in page
    assert "No trial has given a result" in optimize(line_spec(1), lambda x: 1 / 0)._repr_html_()


def test_so_does_a_code_experiment(tmp_path):
    result = Project(tmp_path).run([set_score(12)])
    assert "score by trial" in result._repr_html_()
    with pytest.raises(InputError, match="no settings to predict from"):
        predict(result, {})


def test_a_result_is_still_plain_data(result):
    assert json.loads(json.dumps(asdict(result))) == json.loads(json.dumps(result.to_dict()))
    assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()


def test_predict_takes_a_result_and_answers_a_list_with_a_list(result, folder):
    settings = [{"x": 0.5, "depth": None, "width": [8, 8]}, {"x": 0.1, "depth": 3}]
    assert predict(result, settings) == [predict(folder, each) for each in settings]
    assert predict(result, settings[0])["<y>"]["mean"] == pytest.approx(3.5, abs=0.3)


def test_a_dataframe_has_every_trial_and_can_be_predicted_from(result):
    pytest.importorskip("pandas")
    frame = result.to_dataframe()
    assert list(frame["<y>"]) == [trial["metrics"]["<y>"] for trial in result.trials]
    assert set(map(repr, frame["depth"])) == {"None", "3"}
    assert list(frame["trial_seed"]) == [trial["seed"] for trial in result.trials]
    assert list(frame["beyond_limit"] == "ms") == list(frame["x"] > 0.9)
    predicted = predict(result, frame.set_index("trial"))
    assert list(predicted.columns) == ["<y>_mean", "<y>_sd", "ms_mean", "ms_sd"]
    for trial in result.trials:
        expected = predict(result, trial["params"])["<y>"]["mean"]
        assert predicted.loc[trial["trial"], "<y>_mean"] == expected
    with pytest.raises(InputError, match="columns x, depth, width"):
        predict(result, frame[["ms"]])


def test_without_pandas_the_error_says_the_fix(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pandas"):
        result.to_dataframe()
