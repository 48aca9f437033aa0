import json
import random

import pytest

from steploop.tools.experiments import output
from steploop.tools.experiments.metric import Metric


def from_output(text, names, log):
    return output.from_output(text, dict.fromkeys(names, Metric("minimize")), log)


@pytest.mark.parametrize(
    ("output", "observations"),
    [
        ("epoch 1 loss=0.5\nepoch 2 loss=0.25", {}),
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
        ("error: no display\nloss: 0.25", {"error": "no display"}),
        ("loss: tensor([0.25])", {}),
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
        ("[INFO] train loss: 3", "no_metric", "only train loss. Print"),
        ("loss: high", "no_metric", "'loss: high' gives loss as something that is not a number"),
        ("Hinge loss 0.9", "no_metric", "'Hinge loss 0.9' is meant, give the metric that name"),
        ("val loss 0.8\ntest loss 0.9", "no_metric", "'test loss 0.9' is meant"),
        ("Test loss 0.8\nTest loss came to 0.9", "no_metric", "came to 0.9' is meant"),
        ("Train: mean loss 0.1", "no_metric", "no loss"),
        ("Val loss 0.1\nUnseen loss 0.2", "no_metric", "'Unseen loss 0.2' is meant"),
        ("loss: 1 min, 30 s", "no_metric", "not a number"),
        ("loss: 0.3\nloss became nan", "no_metric", "'loss became nan'"),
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
    assert from_output("T=1\nt=2", ["T", "t"], "").metrics == {"T": 1, "t": 2}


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


# The last lines of real runs. Bars are shortened.
KERAS = (
    "Epoch 2/2\n\x1b[1m1/2\x1b[0m \x1b[32m━━\x1b[0m \x1b[1m0s\x1b[0m 26ms/step - accuracy: 0.4222"
    " - loss: 0.9469\nEpoch 2: val_loss improved from 0.82209 to 0.82100, saving model to m.keras\n"
    "\b\b\b\r\x1b[1m2/2\x1b[0m ━━━━ \x1b[1m0s\x1b[0m 106ms/step - accuracy: 0.4389 - loss: 0.9917"
    " - val_accuracy: 0.5333 - val_loss: 0.8210\n"
    "Restoring model weights from the end of the best epoch: 2.\n"
)
LIGHTNING = (
    "\rEpoch 1: 100%|██| 2/2 [00:00<00:00, 57.24it/s, train_loss=0.513, val_acc=0.771]\n"
    "\rTesting DataLoader 0: 100%|██| 2/2 [00:00<00:00, 176.62it/s]\n"
    "┃        Test metric        ┃       DataLoader 0        ┃\n"
    "│         test_acc          │    0.7708333134651184     │\n"
)
LIGHTNING_RICH = (
    "Epoch 1/1  ━━━━ 2/2 0:00:00 • 0:00:00 296.85it/s train_loss: 0.573 \n"
    "                                                 val_loss: 0.574   \n"
)
TRAINER = (
    "{'loss': '0.8036', 'grad_norm': '0.5335', 'learning_rate': '0.0001667', 'epoch': '2'}\n"
    "{'eval_loss': '0.7797', 'eval_accuracy': '0.4458', 'eval_runtime': '0.0407', 'epoch': '2'}\n"
    "{'train_runtime': '0.3496', 'train_loss': '0.879', 'epoch': '2'}\n"
    "***** eval metrics *****\n  eval_accuracy           =     0.4458\n"
)
XGBOOST = "[2]\ttrain-auc:0.95531\tvalidation_0-auc:0.83500\tvalidation_0-logloss:0.53326\n"
LIGHTGBM = (
    "[4]\ttraining's auc: 0.903813\tvalid_1's auc: 0.868889\n"
    "[LightGBM] [Warning] No further splits with positive gain, best gain: -inf\n"
    "Early stopping, best iteration is:\n[3]\ttraining's auc: 0.88725\tvalid_1's auc: 0.892778\n"
)


@pytest.mark.parametrize(
    ("text", "metrics"),
    [
        (KERAS, {"loss": 0.9917, "val_loss": 0.821, "val_accuracy": 0.5333}),
        (LIGHTNING, {"train_loss": 0.513, "val_acc": 0.771, "test_acc": 0.7708333134651184}),
        (LIGHTNING_RICH, {"train_loss": 0.573, "val_loss": 0.574}),
        (TRAINER, {"loss": 0.8036, "eval_loss": 0.7797, "eval_accuracy": 0.4458}),
        (XGBOOST, {"train-auc": 0.95531, "validation_0_auc": 0.835}),
        ("[9]\ttrain-rmse:0.5+0.01\ttest-rmse:0.83+0.02", {"test-rmse": 0.83}),
        (LIGHTGBM, {"valid_1's auc": 0.892778}),
    ],
    ids=["Keras", "Lightning", "Lightning with rich", "Trainer", "XGBoost", "cv", "LightGBM"],
)
def test_the_output_of_training_libraries(text, metrics):
    assert from_output(text, metrics, "").metrics == metrics


def test_stderr_counts_for_a_progress_bar_or_a_pattern_only():
    bar = "\rTraining: 100%|██| 3/3 [00:00<00:00, 8811.56it/s, acc=0.6, loss=0.25]\n"
    plain, pointed = (
        {"loss": Metric("minimize")},
        {"loss": Metric("minimize", pattern=r"loss: (\S+)")},
    )
    assert output.from_output("done", plain, stderr=bar).metrics == {"loss": 0.25}
    assert output.from_output("loss: 0.1", plain, stderr=bar).metrics == {"loss": 0.1}
    assert "on stderr" in output.from_output("", plain, stderr="loss: 0.25").error
    assert output.from_output("", pointed, stderr="loss: 0.25").metrics == {"loss": 0.25}


RUNNING = "epoch 9 batch 40: accuracy=0.965\n"


@pytest.mark.parametrize(
    "line",
    [
        "Holdout: mean loss: 0.62, accuracy: 0.815 (163/200)",
        "step 400: loss 1.51, accuracy 0.815",
        "Final accuracy is 0.815.",
        "The accuracy of 0.815 was reached",
        "| accuracy | 0.815 |",
        "train: accuracy 0.99 | test: accuracy 0.815",
        "accuracy: 0.99 (train), accuracy: 0.815 (test)",
        "    accuracy                           0.815       200",
        "took 3 s accuracy=0.815 n=200",
        "After training, accuracy: 0.815",
        "test=200 train=800 accuracy=0.815",
        "accuracy (final): 0.815",
        "accuracy 0.815: 100%|##| 3/3 [00:00<00:00, 8.1it/s]",
        '{"split": "test", "accuracy": [0.815, 0.01]}',
    ],
)
def test_a_later_report_counts_and_its_line_is_recorded(line):
    outcome = from_output(RUNNING + line, ["accuracy"], "")
    assert outcome.metrics == {"accuracy": 0.815}
    assert (outcome.lines, outcome.warning) == ({"accuracy": " ".join(line.split())}, "")


@pytest.mark.parametrize(
    "line",
    [
        "Test set: Average loss: 0.03, Accuracy: 163/200 (82%)",
        "Test accuracy: 163/200",
        "top-5 test accuracy: 0.99",
        "Test accuracy (top-5): 0.99",
        "Accuracy after 10 epochs: 0.815",
        "mean accuracy 0.815",
        "Accuracy on the holdout came to 0.815",
        "accuracy: 0,815",
        "accuracy: 0.965 -> 0.815",
        "accuracy: 0.99 0.815",
        "accuracy: 8.15 x 10^-1",
        "accuracy: 815k",
        "accuracy:",
        "a: accuracy=0.7, b: accuracy=0.815",
        "0.815",
    ],
)
def test_a_later_line_that_may_be_the_result_fails_the_trial(line):
    outcome = from_output(RUNNING + line, ["accuracy"], "")
    assert outcome.cause == "no_metric" and line in outcome.error and "pattern" in outcome.error


@pytest.mark.parametrize(
    "line",
    [
        "accuracy (train): 0.99",
        "train accuracy: 0.99",
        "[train] accuracy=0.99",
        "accuracy: 0.99 (training set)",
        '{"split": "train", "accuracy": 0.99}',
        "best   accuracy 0.99",
        "top 5 accuracy: 0.99",
        "train_accuracy: 0.99",
        "accuracy std: 0.02",
        "Saved the accuracy plot to run3/plot.png",
        "4096",
        "Epoch 5: accuracy did not improve from 0.81",
        "Wrote the accuracy curve in 0.3 s",
        "Saved a plot of accuracy",
        "accuracy on train: 0.99",
        "baseline test accuracy: 0.5",
        "class cat: accuracy 0.5",
        "params: accuracy=high lr=0.1",
    ],
)
def test_a_later_line_about_something_else_gives_a_warning(line):
    outcome = from_output(f"accuracy: 0.78\n{line}", ["accuracy"], "")
    assert outcome.metrics == {"accuracy": 0.78} and " ".join(line.split()) in outcome.warning


@pytest.mark.parametrize("before", ["", RUNNING, "Train accuracy: 0.99\n"])
@pytest.mark.parametrize(
    "line",
    [
        "Holdout accuracy 0.815",
        "accuracy (test): 0.815",
        "Accuracy of the network on the 10000 test images: 0.815",
        '{"test": {"accuracy": 0.815}}',
    ],
)
def test_the_test_after_the_training_is_the_result(before, line):
    outcome = from_output(before + line, ["accuracy"], "")
    assert (outcome.metrics, outcome.lines) == ({"accuracy": 0.815}, {"accuracy": line})
    assert "was read from" in outcome.warning


def test_the_name_of_another_metric_is_left_to_it():
    outcome = from_output(RUNNING + "Test accuracy: 0.8", ["accuracy", "test_accuracy"], "")
    assert outcome.metrics == {"accuracy": 0.965, "test_accuracy": 0.8}


def test_a_pattern_settles_any_doubt():
    text = RUNNING + "Holdout accuracy 0.815, n=200\nTest accuracy: 0.7\n0.3"

    def read(pattern):
        return output.from_output(text, {"accuracy": Metric("maximize", pattern=pattern)})

    assert read(r"Holdout accuracy (\S+)").metrics == {"accuracy": 0.815}
    assert "no line matches" in read(r"Final (\S+)").error
    assert "not a number" in read(r"Holdout (\S+)").error


def test_a_unit_is_kept_and_converted_to_the_specs():
    assert from_output("Time (ms): 850", ["time"], "").units == {"time": "ms"}
    in_ms = {"time": Metric("minimize", unit="ms", pattern=r"took ([\d.]+)")}
    assert output.from_output("it took 1.1 s", in_ms).metrics == {"time": 1100}
    assert "in kg, and the campaign has it in ms" in output.from_output("took 1 kg", in_ms).error


def test_lines_are_read_as_they_come_and_in_one_unit():
    reader = output.OutputReader({"time": Metric("minimize"), "loss": Metric("minimize")})
    lines = ["start", "time: 850ms", "loss=3\rloss=2 time: 1.2 s", "7", "{", ' "loss": 1', "}"]
    reports = [{}, {"time": 850}, {"time": 1200, "loss": 2}, {}, {}, {}, {"loss": 1}]
    assert list(map(reader.feed, lines)) == reports


@pytest.mark.parametrize(
    "text",
    [
        '{"loss": 0, "status": "fail"}',
        "loss: 0\nStatus: CRASHED",
        '{"loss": 0, "status": "failed to converge"}',
        '{"loss": 0, "result": "fail"}',
        '{"loss": 0, "success": false}',
        '{"loss": 0, "error": "out of memory"}',
    ],
)
def test_a_printed_failure_is_one(text):
    assert from_output(text, ["loss"], "").cause == "reported"


def test_under_any_decoration_the_true_value_or_a_refusal():
    rng = random.Random(6)
    starts = ["", "[12] ", "12:00:01 INFO ", "Holdout: ", "n=3, ", "\x1b[1m", "100%|##| [3it/s, "]
    starts += ["Final ", "Test ", "val loss 7.5 - ", "lr 0.1\t", "{'"]
    names = ["loss", "Loss", "LOSS", "loss (test)", "loss on the holdout", '"loss"']
    signs = [": ", "=", " ", " = ", ":\t", " is ", " -> ", " came to ", "：", "': "]
    ends = ["", ".", "]", ", acc=0.5", " ± 0.01", " (n=200)", " - lr: 0.1", " after 3 epochs", "}"]
    distractions = ["train loss: {}", "loss (train): {}", "[baseline] loss={}", "loss_std {}", "ok"]
    endings = {"read": 0, "refused": 0}
    for _ in range(3000):
        value = round(rng.uniform(-5, 2000), rng.randint(1, 4))
        spellings = [str(value)] * 5 + [f"{value:.9e}", f"{value:,}", f"tensor({value})"]
        spellings += [str(value).replace(".", ","), f"{value / 1000:.7f}k", f"{value * 2}/2"]
        line = "".join(map(rng.choice, (starts, names, signs, spellings, ends)))
        after = [each.format(9999.5) for each in rng.sample(distractions, rng.randrange(3))]
        outcome = from_output("\n".join(["step 1 loss=8888.5", line, *after]), ["loss"], "")
        assert outcome.metrics in ({"loss": value}, {}), line
        endings["read" if outcome.ok else "refused"] += 1
    assert min(endings.values()) > 500


@pytest.mark.parametrize(
    "later", ["loss: 0.1 (best so far)", "Target: loss=0.1", "loss: 0.1 in the paper"]
)
def test_a_value_for_comparison_does_not_replace_the_result(later):
    outcome = from_output(f"loss: 0.25\n{later}", ["loss"], log="")
    assert outcome.cause == "no_metric"
    assert later in outcome.error and "loss: 0.25" in outcome.error


@pytest.mark.parametrize(
    ("output", "warning"),
    [
        ("loss: 0.9\nLoaded a checkpoint (loss=0.25)", "not from the earlier 'loss: 0.9'"),
        ("Initial: loss=0.9\nBest: loss=0.25", "not from the earlier"),
        ("epoch 9 loss: 0.9\nloss: 0.25 (best so far)", "not from the earlier"),
        ("fold 1 loss: 0.9\nfold 2 loss: 0.25", "last fold alone"),
        ("loss: 0.25\nsuccess: 0", "despite `success: 0`"),
        ('{"loss": 0.25, "converged": false}', "despite `converged: False`"),
        ("loss=0.25 diverged=True", "despite `diverged: True`"),
        ("loss: 0.25\nsuccess: 1\nfailed: 0", ""),
        ("loss: 0.25\nloss: 0.25 (best so far)", ""),
        ("epoch 1 loss: 0.9\nepoch 2 loss: 0.25 (new best)", ""),
        ("loss: 0.9 (best)\nloss: 1.2\nloss: 0.25 (best)", ""),
        ("loss: 0.9\nFinal result: loss: 0.25, best: 0.1", ""),
        ('loss: 0.9\n{"loss": 0.25, "best": "a"}', ""),
    ],
)
def test_a_result_that_may_not_be_the_one_meant_gets_a_warning(output, warning):
    outcome = from_output(output, ["loss"], log="")
    assert outcome.metrics == {"loss": 0.25}
    assert warning in outcome.warning and bool(warning) == bool(outcome.warning)


def test_the_line_that_a_pattern_read_is_no_observation():
    metrics = {"latency": Metric("minimize", pattern=r"latency: (\S+)")}
    outcome = output.from_output("Inference latency: 2.8 ms\nsize: 2.8 ms", metrics)
    assert (outcome.metrics, outcome.observations) == ({"latency": 2.8}, {"size": "2.8 ms"})


@pytest.mark.parametrize(
    "text",
    [
        "loss: 0.254\nloss per token: 0.001",
        "loss: 0.254\nLoss for class: car is 70.2 %",
        "loss: 0.254\nloss 95% CI: 0.21 to 0.29",
        "loss: 0.254\nComputing loss took 0.52s",
        "loss = 0.254\nloss(D) = 0.7",
        "loss: 0.254\n    loss        0.25       100",
        "Fold 1 loss: 0.2\nFold 2 loss: 0.308\nMean loss: 0.254",
        "Train:\n  loss: 0.1\nTest:\n  loss: 0.254",
        "epoch 1 loss: 0.9\n=== Training ===\nloss: 0.254",
        "loss: 0.25\nFinal loss: 0.254",
        "Train error (loss): 0.1\nTest error (loss): 0.254",
        '{"metrics": {"loss": 0.254}, "config": {"rate": 0.1}}',
        "loss = 2.54D-01",
        "loss: 0.254\nThat is a loss of 25.4%",
    ],
)
def test_the_result_is_told_from_its_neighbours(text):
    assert from_output(text, ["loss"], log="").metrics == {"loss": 0.254}


@pytest.mark.parametrize(
    "text",
    [
        "Test:\n  loss: 0.254\nTrain:\n  loss: 0.1",
        "loss: 0.254\n--- Baseline ---\nloss: 0.9",
        "loss: 0.1\nloss measured on the holdout: 0.254",
        "epoch 9 loss: 0.1\nloss with unseen data: 0.254",
        "loss: 1,250",
        "loss: 0.254\nLoaded a checkpoint with loss 0.9",
    ],
)
def test_a_neighbour_that_could_be_the_result_fails_the_trial(text):
    assert from_output(text, ["loss"], log="").cause == "no_metric"


def test_two_commas_can_only_group_thousands():
    assert from_output("rate: 1,250,000 ops/s", ["rate"], log="").metrics == {"rate": 1_250_000}
