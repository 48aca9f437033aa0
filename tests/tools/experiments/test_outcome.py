import json
import math
import random

import pytest

from steploop.tools.experiments import output
from steploop.tools.experiments.metric import Metric
from steploop.tools.experiments.outcome import from_value


def from_output(text, names, log):
    return output.from_output(text, dict.fromkeys(names, Metric()), log)


@pytest.mark.parametrize(
    ("output", "observations"),
    [
        ("0.25", {}),
        ("starting up\n2.5e-1\n\n", {}),
        ('{"loss": 0.25, "note": "ok"}', {"note": "ok"}),
        ('loading\n{\n  "loss": 0.25,\n  "a": {\n    "loss": 9\n  }\n}\nbye', {"a": {"loss": 9}}),
        ('RESULT {"loss": 0.25}', {}),
        ("{'loss': 0.25, 'best': True}", {"best": True}),
        ("loss: 0.9\nloss: 0.25\nby-product: impurity A", {"by-product": "impurity A"}),
        ("Loss = 0.25\r\n", {}),
        ("loss: 0.25 nats", {}),
        ("Loss (nats): 0.25", {}),
        ("epoch=3 loss=0.25, lr=1e-3", {"epoch": 3, "lr": 0.001}),
        ("mode=fast loss=0.25", {"mode": "fast"}),
        ("loss = 0.25 | step =   4", {"step": 4}),
        ("Epoch 3/10 - loss: 0.25 - acc: 0.5", {"acc": 0.5}),
        ("loss: 0.25\nval loss: 0.7, lr: 2", {"val loss": 0.7, "lr": 2}),
        ("loss: 0.25, val loss: 0.7", {"val loss": 0.7}),
        ("loss: 0.25\nwarning: too hot, see: manual", {"warning": "too hot, see: manual"}),
        ("loss: 0.25\n4096", {}),
        ("\x1b[32mloss: 0.25\x1b[0m", {}),
        ("2025-01-31 12:00:00,123 - INFO - loss: 0.25", {}),
        ("[epoch 3] loss=0.25", {}),
        ("INFO:train.main:loss=0.25", {}),
        ("loss: 0.25\n[baseline] loss: 0.9", {}),
        ("[1] 0.25\r\n", {}),
        ('[1] "loss: 0.25"', {}),
        ("{'loss': np.float64(0.25), 'n': np.int64(3)}", {"n": 3}),
        ("loss: tensor(0.2500, grad_fn=<MeanBackward0>)", {}),
        ("loss = 0.25 +/- 0.01 (5 folds)", {}),
        ("loss：0.25.\n2theta: 31", {"2theta": 31}),
        ('{"loss": 0.25} done', {}),
        ('loss=0.25 config={"a": 1}', {"a": 1}),
        ("10%\r50%\rloss=0.25", {}),
    ],
)
def test_ways_to_print_a_result(output, observations):
    outcome = from_output(output, ["loss"], log="")
    assert (outcome.metrics, outcome.observations) == ({"loss": 0.25}, observations)


@pytest.mark.parametrize(
    ("output", "cause", "words"),
    [
        ("", "no_metric", "no loss"),
        ("12\ndone", "no_metric", "no loss"),
        ("val_loss: 3", "no_metric", "only val_loss"),
        ("[INFO] val loss: 3", "no_metric", "only val loss. Print"),
        ("loss: high", "no_metric", "'loss: high' gives loss as something that is not a number"),
        ("loss: 1,5", "no_metric", "not a number"),
        ('{"loss": true}', "no_metric", "not a number"),
        ("loss: 1\nloss: nan", "nan", "loss is NaN"),
        ("loss: 1\n{'loss': nan}", "nan", "loss is NaN"),
        ('{"loss": -Infinity}', "nan", "-inf"),
    ],
)
def test_output_with_no_usable_result(output, cause, words):
    outcome = from_output(output, ["loss"], log="")
    assert (outcome.ok, outcome.cause, outcome.metrics) == (False, cause, {})
    assert words in outcome.error


def test_several_metrics():
    assert from_value([1, 2], ["a", "b"]).metrics == {"a": 1, "b": 2}
    assert from_output("T=1\nt=2", ["T", "t"], "").metrics == {"T": 1, "t": 2}
    assert from_value(1, ["a", "b"]).cause == "no_metric"
    half = from_value({"a": 1, "b": math.nan}, ["a", "b"])
    assert (half.cause, half.observations) == ("nan", {"a": 1})


def test_a_result_is_found_after_any_chatter():
    rng = random.Random(2)
    words = [*"{}[]:=,\"' \n\n", "step", "12", "nan", "loss", "é", "\x00", "\\n", "{1}"]
    forms = [lambda x: json.dumps({"loss": x}), "loss: {}".format, "loss={}".format]
    forms.append(lambda x: json.dumps({"loss": x, "more": [1]}, indent=2))
    for _ in range(1500):
        value = rng.uniform(-1, 1) * 10 ** rng.randint(-12, 20)
        chatter = "".join(rng.choices(words, k=rng.randrange(30)))
        outcome = from_output(f"{chatter}\n{rng.choice(forms)(value)}\n", ["loss"], "")
        assert outcome.metrics == {"loss": value}, chatter
