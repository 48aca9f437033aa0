"""A campaign of format 2, which uses each thing that the format added, opens and goes on."""

import shutil
from pathlib import Path

from steploop.agents import optimize, predict
from steploop.agents.app.report.page import write_report
from steploop.agents.experiment import load_campaign, result_of
from support.campaigns import scripted

FIXTURES = Path(__file__).parents[2] / "fixtures"
SPEC = {
    "start": [{"family": "knn", "k": 9}],
    "parameters": {
        "family": ["svm", "knn"],
        "C": {"low": 0, "high": 10, "when": "family == 'svm'"},
        "k": {"low": 1, "high": 9, "step": 1, "when": "family == 'knn'"},
        "scale": {"levels": [1, 2], "was": 1},
    },
    "metrics": {"accuracy": {"goal": "maximize", "unit": "%"}, "latency": {"max": 20}},
    "experiment": {"early_stop": True},
}


def train(params):
    final = 80 + params["C"] if params["family"] == "svm" else 80 - params["k"]
    for epoch in range(1, 7):
        yield {"accuracy": final * epoch / 6, "latency": 12 + params.get("C", 0)}


def test_it_opens_whole_and_goes_on(tmp_path):
    folder = shutil.copytree(FIXTURES / "campaign-v2", tmp_path / "campaign")
    campaign = load_campaign(folder)
    old = result_of(campaign)
    assert campaign.state["format"] == 2 and campaign.stopped
    assert (old.best["params"], old.baseline["value"]) == (
        {"family": "svm", "C": 8, "scale": 1},
        71,
    )
    assert old.trials[0]["from_was"] == ["scale"]
    assert campaign.state["memo"] == "large C is slow"
    assert [each["text"] for each in campaign.state["steering"]] == ["try the edge"]
    assert predict(folder, old.best["params"]).keys() == {"accuracy", "latency"}
    assert "3 cards free" in write_report(folder).read_text(encoding="utf-8")

    new = optimize(SPEC, train, scripted(), folder, trials=len(old.trials) + 2)
    assert new.trials[:-2] == old.trials
