import json
import random
import re
import tomllib

import pytest

from steploop.tools.experiments.capture import LiveLog, TextTail
from steploop.tools.experiments.job import Job
from steploop.tools.experiments.metric import Metric
from steploop.tools.experiments.output import read_output
from steploop.tools.experiments.pruner import CatchUpPruner
from steploop.tools.experiments.redaction import hide, without_secrets


def read(stdout, *names, stderr="", job=None, **details):
    metrics = dict.fromkeys(names or ["loss"], Metric("minimize", **details))
    return read_output(metrics, job or Job({}, 0), stdout, stderr).outcome()


def is_question(outcome):
    return "unclear" in outcome.error


def offered(stdout, name="loss", stderr=""):
    """What each pattern of the question reads, once it is pasted into a spec."""
    outcome = read(stdout, name, stderr=stderr)
    assert is_question(outcome), outcome
    patterns = [
        tomllib.loads(line)["pattern"] for line in re.findall("pattern = .*", outcome.error)
    ]
    return [read(stdout, name, stderr=stderr, pattern=each).metrics[name] for each in patterns]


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
        ("loss: 0.25\nval_loss: 0.7, lr: 2", {"val_loss": 0.7, "lr": 2}),
        ("loss: 0.25\nwarning: too hot, see: manual", {"warning": "too hot, see: manual"}),
        ("loss: 0.25\n4096", {}),
        ("\x1b[32mloss: 0.25\x1b[0m", {}),
        ("2025-01-31 12:00:00,123 - INFO - loss: 0.25", {}),
        ("[epoch 3] loss=0.25", {}),
        ("INFO:train.main:loss=0.25", {}),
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
        ("Namespace(betas=(0.9, 0.99), n=3)\n0.25", {"betas": "(0.9, 0.99)", "n": 3}),
        ("Result(loss=0.25, n=3)", {"n": 3}),
        ("(bn): BatchNorm2d(64, eps=0.1, affine=True)\n0.25", {"eps": 0.1, "affine": "True"}),
        ("note: call f(mode=fast) first\n0.25", {"note": "call f(mode=fast) first"}),
        ("model: Net(a=1, b=2), n: 3\nloss: 0.25", {"model": "Net", "a": 1, "b": 2, "n": 3}),
    ],
)
def test_ways_to_print_a_result(output, observations):
    outcome = read(output)
    assert (outcome.metrics, outcome.observations) == ({"loss": 0.25}, observations)


@pytest.mark.parametrize(
    "text",
    [
        "Final loss is 0.254.",
        "| loss | 0.254 |",
        "Holdout: acc: 0.62, loss: 0.254 (163/200)",
        "Test loss on unseen data: 0.254",
        "Mean squared error (loss): 0.254",
        "loss = 2.54D-01",
        "[12:00:00][main][INFO] - epoch 1 loss 0.9\n[12:00:01][main][INFO] - loss: 0.254",
        "0%|  | 0/2 [00:00<?, ?it/s, loss=0.9]\n100%|██| 2/2 [00:03<00:00, 1.5s/it, loss=0.254]",
        "loss: 0.254 - 1s/epoch - 3ms/step",
        "step 2 | loss  0.254 | lr 0.001 |",
        "loss: 0.254 after 3 epochs",
        "Epoche 1 loss=0.9\nEpoche 2 loss=0.5\nloss: 0.254",
        "Epoch 1\nloss: 0.9\nEpoch 2\nloss: 0.254",
        "epoch 9 loss=0.254\nFinal loss: 0.254",
        "epoch 9 loss=0.25412\nFinal loss: 0.254",
        "step 1 took 900 ms, loss 0.9\nstep 2 took 1.2 s, loss 0.254",
        "a3f9c1 loss=0.9 out/run1.pt\n77be0d loss=0.254 out/run2.pt",
        "Namespace(loss='hinge', lr=0.1)\nepoch 1 loss=0.254",
        "Monitoring loss, patience: 3\nepoch 1 loss=0.254\nSaved a plot of loss",
        "loss: 0.254\nSaved the loss plot to run3/plot.png",
        "INFO:root:epoch 1 loss=0.9\nINFO:root:loss: 0.254",
        "2025-01-31 12:00:00,123 - train - INFO - step 1 loss 0.9\n"
        "2025-01-31 12:00:07,004 - train - INFO - loss: 0.254",
        "INFO:fit:step 1 loss 0.9\nINFO:fit:step 2 loss 0.5\nINFO:main:loss: 0.254",
        "DEBUG:root:first loss 0.9\nINFO:root:loss: 0.254",
        'step 1 loss 0.9\nstep 2 loss 0.5\n{"status": "ok", "loss": 0.254}',
        "Loss value: 0.254",
        "Epoch 1: started\n  step 9 loss=0.9\nEpoch 2: started\n  step 9 loss=0.254",
        "Epoch 1: saved\n 9/10 loss=0.9\nEpoch 2: best\n10/10 loss=0.254",
        'config {"rate": 0.1, "lay\nloss: 0.254',
        '{"note": "{", "loss": 0.254}',
        '{"metrics": {"loss": 0.254}, "config": {"rate": 0.1}}',
        '{"epoch": 1, "loss": 0.9}\n{"epoch": 2, "loss": 0.254}',
        'Results: {\n  "loss": 0.254,\n  "train": {\n    "loss": 0.1\n  }\n}',
    ],
)
def test_ordinary_output_needs_no_question(text):
    assert read(text).metrics == {"loss": 0.254}


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("Test: [40/40]  loss: 3.75 (21.24)  lr: 0.1", [3.75, 21.24]),
        ("loss: 0.9 -> 0.8", [0.9, 0.8]),
        ("|loss|  2|none|0.61|", [2, 0.61]),
        ("train loss 1.51, val loss 1.77", [1.51, 1.77]),
        ("Bench-4 \t 1730 loss\t 96 B/op", [1730, 96]),
        ("It reached 0.81 loss", [0.81]),
        ("loss of the net on 10000 images: 0.8", [10000, 0.8]),
        ("Test set: loss: 163/200 (82%)", [82]),
        ("loss: 0.3\nloss (train): 0.1", [0.3, 0.1]),
        ("loss: 0.3\nloss: 0.1 (best so far)", [0.3, 0.1]),
        ("loss: 0.3\nLoaded a checkpoint (loss=0.9)", [0.3, 0.9]),
        ("epoch 9 loss=0.1\nloss on the holdout came to 0.3", [0.1, 0.3]),
        ("epoch 9 loss=0.1\nTest loss: n/a", [0.1]),
        ("epoch 9 loss=0.1\n0.3", [0.1, 0.3]),
        ("Epoch 7 Val acc: 0.6 loss: 0.7\nEpoch 7 Train acc: 0.9 loss: 0.1", [0.7, 0.1]),
        ("Epoch 1 D loss: 0.7\nEpoch 1 G loss: 2.1", [0.7, 2.1]),
        ("[Val][3/10] loss: 0.7\n[Train][3/10] loss: 0.1", [0.7, 0.1]),
        ("val/epoch1 loss: 0.7\ntrain/epoch1 loss: 0.1", [0.7, 0.1]),
        ("top-1 loss: 0.7\ntop-5 loss: 0.1", [0.7, 0.1]),
        ("[4] valid's loss: 0.7\n[4] train's loss: 0.1", [0.7, 0.1]),
        ("Test:\n  acc: 0.8\n  loss: 0.3\nTrain:\n  acc: 0.9\n  loss: 0.1", [0.3, 0.1]),
        ("loss: 0.3\n--- Baseline ---\nloss: 0.9", [0.3, 0.9]),
        ("Validation\n------\nloss: 0.3\n\nTraining\n------\nloss: 0.1", [0.3, 0.1]),
        ('{"split": "test", "loss": 0.3}\n{"split": "train", "loss": 0.1}', [0.3, 0.1]),
        ('{"test": {"loss": 0.3}, "train": {"loss": 0.1}}', [0.3, 0.1]),
        ('Test loss 0.3\n{"set": "train", "loss": 0.1}', [0.3, 0.1]),
        ('Test loss 0.3\n{"train": {"loss": 0.1}}', [0.3, 0.1]),
        ("step 1 loss=3\nstep 2 loss=2\n" + '{"set": "train", "loss": 0.1}\n' * 2, [2, 0.1]),
        ("fit loss 3\nheld loss 2\n" * 2 + '{"set": "fit", "loss": 0.1}', [3, 2, 0.1]),
        ("INFO:eval:Test loss: 0.3\nINFO:train:loss: 0.1", [0.3, 0.1]),
        ("INFO:eval:step 1 loss: 0.3\nINFO:train:loss: 0.1\n" * 2, [0.3, 0.1]),
        ("loss: 0.3\nloss scale: 65536", [0.3, 65536]),
        ('{"loss": {"n": 200, "mean": 0.3}}', [200, 0.3]),
        ("Range (best … loss):  1.5 ms … 2.5 ms", [1.5, 2.5]),
        ("Outliers: far from the loss; 1.5 IQR", [1.5]),
        ("Computing loss on 100 images", [100]),
        ("loss on the holdout was 0.3\n2/2 [======] - loss: 0.1", [0.3, 0.1]),
        ("step 1 loss=0.25\nstep 2 loss=0.35\nThe best loss of all was 0.25", [0.35, 0.25]),
        ("step 1 loss=0.45\nstep 2 loss=0.35\nloss then fell from 0.35 to 0.2", [0.35, 0.35, 0.2]),
    ],
)
def test_an_unclear_output_is_a_question_with_a_pattern_for_each_reading(text, readings):
    assert offered(text) == readings


@pytest.mark.parametrize(
    ("output", "cause", "words"),
    [
        ("", "no_metric", "no loss"),
        ("12\ndone", "no_metric", "no loss"),
        ("val_loss: 3", "no_metric", "only val_loss"),
        ("loss: high", "no_metric", "'loss: high' gives loss as something that is not a number"),
        ("loss: 0.3\nloss: None", "no_metric", "'loss: None'"),
        ("loss: 1 min, 30 s", "no_metric", "not a number"),
        ("loss: 1 250", "no_metric", "not a number"),
        ("loss: 8.15 x 10^-1", "no_metric", "not a number"),
        ("loss: <0.001", "no_metric", "not a number"),
        ("loss: 815k", "no_metric", "not a number"),
        ("loss: 1,5", "no_metric", "comma"),
        ("loss: 1,250", "no_metric", "comma"),
        ('{"loss": true}', "no_metric", "not a number"),
        ('{"loss": 0.9}\n{"loss": 0.', "no_metric", "middle of a JSON object"),
        ('{"loss": 0.9}\n{"lo\n\n', "no_metric", "middle of a JSON object"),
        ('{\n  "loss": 0.2', "no_metric", "middle of a JSON object"),
        ('RESULT {"a": {"b": 1}, "loss": 0.2', "no_metric", "middle of a JSON object"),
        ("loss: 1\nloss: nan", "nan", "loss is NaN"),
        ("loss: 1\nloss: -inf", "nan", "-inf"),
        ('{"loss": -Infinity}', "nan", "-inf"),
    ],
)
def test_output_with_no_usable_result(output, cause, words):
    outcome = read(output)
    assert (outcome.cause, outcome.metrics) == (cause, {})
    assert words in outcome.error


@pytest.mark.parametrize("last", ["loss:", "Test loss = ", '{"loss": ""}', "loss: --, n: 3"])
def test_an_empty_result_does_not_let_a_progress_line_stand_in(last):
    progress = "epoch 1 loss=0.6\nepoch 2 loss=0.5\n"
    assert not read(progress + last).ok
    assert not read("loss:", stderr=progress).ok


HYPERFINE = (
    "Benchmark {}: {}\n  Time (mean ± σ):     {} ms ±   1.0 ms    [User: 1.1 ms, System: 2.0 ms]\n"
    "  Range (min … max):   50.1 ms … 104.0 ms    28 runs\n \n"
).format


def test_a_numbered_title_tells_apart_the_lines_that_are_indented_under_it():
    old, new = HYPERFINE(1, "./old", 102.0), HYPERFINE(2, "./new --n=3", 52.0)
    assert read(old, "time").metrics == {"time": 102}
    assert offered(old + new, "time") == [102, 52]


def test_titles_still_tell_lines_apart_in_an_output_that_was_saved_without_its_start():
    text = HYPERFINE(1, "./old", 102.0) + HYPERFINE(2, "./new", 52.0) + "filler\n" * 150_000
    tail = TextTail()
    tail.add(text)
    saved = read_output({"time": Metric("minimize")}, Job({}, 0), text).saved_output(
        tail, TextTail()
    )
    assert offered(saved["stdout"], "time") == [102, 52]


def test_a_bars_percentage_is_no_value():
    assert not read("training loss: 100%|██| 9/9 [00:02<00:00, 4it/s]").ok


def test_lines_with_a_hash_each_have_one_shape():
    ids = "a1234567", "0b8f3c2e-abcd-4f00-a123-5d6e7f8a9b0c", "77be0d19"
    text = "".join(f"run {each} loss={n}\n" for n, each in enumerate(ids))
    assert read(text).metrics == {"loss": 2}


def test_each_of_several_metrics_keeps_to_its_own_name():
    assert read("T=1\nt=2", "T", "t").metrics == {"T": 1, "t": 2}
    assert read("loss=1\nTest loss: 2", "loss", "test_loss").metrics == {"loss": 1, "test_loss": 2}


def test_a_minus_before_a_currency_is_kept():
    assert read("profit: -$1,250.50", "profit").metrics == {"profit": -1250.5}


def test_two_commas_can_only_group_thousands():
    assert read("rate: 1,250,000 ops/s", "rate").metrics == {"rate": 1_250_000}


def test_a_result_is_found_after_any_chatter():
    rng = random.Random(2)
    words = [*"{}[]:=,\"' \n\n", "step", "12", "nan", "loss", "é", "\x00", "\\n", "{1}"]
    forms = [lambda x: json.dumps({"loss": x}), "loss: {}".format, "loss={}".format]
    forms.append(lambda x: json.dumps({"loss": x, "more": [1]}, indent=2))
    for _ in range(500):
        value = rng.uniform(-1, 1) * 10 ** rng.randint(-12, 20)
        chatter = "".join(rng.choices(words, k=rng.randrange(30)))
        outcome = read(f"{chatter}\n{rng.choice(forms)(value)}\n")
        is_asked = "loss" in chatter and is_question(outcome)
        assert outcome.metrics == {"loss": value} or is_asked, chatter


# The last lines of real runs. Bars are shortened.
KERAS = (
    "Epoch 2/2\n\x1b[1m1/2\x1b[0m \x1b[32m━━\x1b[0m \x1b[1m0s\x1b[0m 26ms/step - accuracy: 0.4222"
    " - loss: 0.9469\nEpoch 2: val_loss improved from 0.82209 to 0.82100, saving model to m.keras\n"
    "\b\b\b\r\x1b[1m2/2\x1b[0m ━━━━ \x1b[1m0s\x1b[0m 106ms/step - accuracy: 0.4389 - loss: 0.9917"
    " - val_accuracy: 0.5333 - val_loss: 0.8210\n"
    "Restoring model weights from the end of the best epoch: 2.\n"
)
KERAS_2 = (
    "9/9 [======] - 2s 3ms/step - loss: 0.7000 - val_loss: 0.0171\n"
    "Epoch 00001: val_loss improved from inf to 0.01715, saving model to m.h5\n"
    "9/9 [======] - 2s 3ms/step - loss: 0.6000 - val_loss: 0.0302\n"
    "Epoch 00002: val_loss did not improve from 0.01715\n"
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
        (KERAS_2, {"loss": 0.6, "val_loss": 0.0302}),
        ("{'f1': 0.7, 'epoch': 1}\n{'f1': 0.5, 'epoch': 2}\n*** eval ***\nf1 = 0.7", {"f1": 0.7}),
        (
            "[0]\tauc:0.4\nWill train until auc hasn't improved in 9 rounds.\n[1]\tauc:0.5",
            {"auc": 0.5},
        ),
        (LIGHTNING_RICH, {"train_loss": 0.573, "val_loss": 0.574}),
        (TRAINER, {"loss": 0.8036, "eval_loss": 0.7797, "eval_accuracy": 0.4458}),
        (XGBOOST, {"train-auc": 0.95531, "validation_0_auc": 0.835}),
        ("[9]\ttrain-rmse:0.5+0.01\ttest-rmse:0.83+0.02", {"test-rmse": 0.83}),
        (LIGHTGBM, {"valid_1's auc": 0.892778}),
    ],
    ids=range(10),
)
def test_the_output_of_training_libraries(text, metrics):
    assert read(text, *metrics).metrics == metrics


def test_lightnings_remarks_on_stderr_need_no_question():
    bar = "Epoch {}: 100%|██| 2/2 [00:00<00:00, 57.24it/s, val_loss={}]\n".format
    remarks = (
        "Metric val_loss improved. New best score: 0.930\n"
        "Metric val_loss improved by 0.059 >= min_delta = 0.0. New best score: 0.871\n"
        "Epoch 2, global step 6: 'val_loss' was not in top 1\n"
    )
    bars = bar(0, "0.930") + bar(1, 0.871) + bar(2, 0.899)
    assert read(bars, "val_loss", stderr=remarks).metrics == {"val_loss": 0.899}


def test_both_streams_count():
    bar = "\rTraining: 100%|██| 3/3 [00:00<00:00, 8811.56it/s, acc=0.6, loss=0.251]\n"
    assert read("done", stderr=bar).metrics == {"loss": 0.251}
    assert read("", stderr="INFO:root:loss: 0.25").metrics == {"loss": 0.25}
    assert read("loss: 0.25107", stderr=bar).metrics == {"loss": 0.25107}
    assert offered("loss: 0.1", stderr=bar) == [0.251, 0.1]
    assert "No pattern tells it" in read("loss: 0.1", stderr="loss: 0.2").error


def later_trial(first, second, params=({}, {})):
    shape = read(first, job=Job(params[0], 0)).shapes["loss"]
    return read(second, job=Job(params[1], 0, shapes={"loss": [shape] if shape else []}))


def test_a_later_trial_is_read_in_the_shape_of_the_first():
    assert later_trial("loss: 1", "loss: 2\nLoaded (loss=9)").metrics == {"loss": 2}
    assert later_trial("loss: 1", "Final loss 2").metrics == {"loss": 2}
    assert later_trial("loss value: 0.5", "loss value: 2").metrics == {"loss": 2}
    settings = {"solver": "adam"}, {"solver": "sgd"}
    assert later_trial("adam loss=1", "sgd loss=2\nold loss=9", settings).metrics == {"loss": 2}


def test_lines_that_agree_by_chance_settle_nothing():
    assert is_question(later_trial("val loss 0\ntrain loss 0", "val loss 2\ntrain loss 1"))


def test_a_series_that_goes_on_in_more_words_is_not_cut_short():
    epochs = "epoch 1 loss=3\nepoch 2 loss=2\n"
    assert is_question(later_trial(epochs, epochs + "epoch 3 loss=1 (best)"))


@pytest.mark.parametrize(
    ("line", "pattern", "value"),
    [
        ("residual 4.7e-06", r"residual ([\d.]+)", 4.7e-06),
        ("gain -0.25", r"(\d+\.\d+)", -0.25),
        ("took 12.75", r"took .*(\d+)", 12.75),
        ("rate 1,250,000", r"rate (\d+)", 1_250_000),
        ("rate 987,340", r"rate (\d+)", None),
        ("took 1:30", r"took (\d+)", None),
        ("rate 5k", r"rate (\d+)", None),
        ("right: 163/200", r"right: (\d+)", 163),
        ("right: 163/200", r"right: (\S+)", None),
        ("min/avg/max = 0.1/0.2/0.3", r"= [\d.]+/([\d.]+)", 0.2),
        ("7,0.25,3", r"^\d+,([\d.]+),", 0.25),
        ("Latency   1.35s   410.20ms", r"Latency\s+([\d.]+)", 1350),
        ("took 1.1 s", r"took (\d)", 1100),
        ("took 1 kg", r"took (\d+)", None),
        ("Holdout loss 0.3", r"Holdout (\S+)", None),
    ],
)
def test_a_pattern_reads_a_number_whole_and_with_its_unit(line, pattern, value):
    assert read(line, pattern=pattern, unit="ms").metrics.get("loss") == value


def test_a_pattern_that_matches_nothing_is_named():
    assert "no line matches" in read("loss: 1", pattern=r"Final (\S+)").error


def test_a_unit_may_stand_beside_the_name():
    assert read("Time (ms): 850", "time").units == {"time": "ms"}
    assert read("loss(D): 850").units == {}


def test_the_line_that_a_pattern_read_is_no_observation():
    outcome = read("Inference latency: 2.8 ms\nsize: 2.8 ms", "latency", pattern=r"cy: (\S+)")
    assert (outcome.metrics, outcome.observations) == ({"latency": 2.8}, {"size": "2.8 ms"})


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("step 1 loss=850ms\nstep 2 loss=9\rstep 2 loss=1.2 s\n", ""),
        ("step 1 loss=850ms\nstep 2 loss=1.2 s\nloss: 3 ms", ""),
        ("step 1 loss=850ms\nstep 2 loss=1.2 s\nTest loss 3 ms", r"Test loss (\S+)"),
    ],
)
def test_the_curve_is_the_shape_that_repeats_and_is_in_one_unit(text, pattern):
    job = Job({}, 0, pruner=CatchUpPruner(Metric("minimize"), []))
    assert read(text, job=job, pattern=pattern).curve == [(1, 850), (2, 1200)]


@pytest.mark.parametrize(
    "text",
    [
        '{"loss": 0, "status": "fail"}',
        "loss: 0\nStatus: CRASHED",
        '{"loss": 0, "status": "failed to converge"}',
        '{"loss": 0, "result": "fail"}',
        '{"loss": 0, "success": false}',
        '{"loss": 0, "error": "out of memory"}',
        '{"loss": 0, "timeout": true}',
        '{"loss": 0, "correct": false}',
        "loss: 0\nsuccess: 0",
        "Result(loss=0, success=False)",
        "loss=0 exit_code=137",
        "loss: 0\nstatus: failed\n" + "".join(f"key{n}: 1\n" for n in range(2500)),
    ],
    ids=range(12),
)
def test_a_result_that_disowns_itself_fails(text):
    assert read(text).cause == "reported"


def test_settings_and_counts_disown_nothing():
    assert read("timeout: 30\ncorrect: 163\nfailed: 0\nexit_code: 0\nloss: 1").ok


LANGUAGES = [  # epoch, training, test, and a remark
    ("Epoch", "Train", "Test", "best so far"),
    ("Epoche", "Training", "Prüfung", "bisher bester"),
    ("Époque", "Entraînement", "Évaluation", "meilleur"),
    ("Эпоха", "Обучение", "Проверка", "лучший"),
    ("轮次", "训练", "测试", "最佳"),
]
RESULTS = ["loss: {v}", "{test} loss = {v}", "{test}:\nloss: {v}", '{{"loss": {v}, "n": 3}}']
RESULTS += [
    "{test} loss {v} ± 0.01",
    "[{test}] n=3, Loss: {v}",
    "loss ({test}): {v}",
    "| loss | {v} |",
]
RESULTS += ["{test} loss: 7777.5 ({v})", "{train} loss 7777.5, {test} loss {v}"]
BEFORE = ["{epoch} 1 loss=8888.5\n{epoch} 2 loss=8887.5", "{train}:\nloss: 8888.5\n3 s", "lr: 0.1"]
AFTER = ["{train} loss: 9999.5", "{train}:\nloss: 9999.5", "loss: 9999.5 ({remark})", "ok"]
AFTER += ["val_loss: 9999.5", "== {train} ==\nloss=9999.5"]
DECORATIONS = ["{}", "\x1b[1m{}\x1b[0m", "  {}\r", "12:00:01 INFO {}", "INFO:root:{}", "{}\n"]


def test_a_decorated_or_translated_log_gives_the_true_value_a_question_or_a_refusal():
    rng, endings = random.Random(6), []
    for _ in range(150):
        value = round(rng.uniform(-5, 2000), rng.randint(1, 4))
        spellings = [str(value)] * 6 + [f"{value:.9e}", f"{value:,}", f"tensor({value})"]
        spelling = rng.choice([*spellings, str(value).replace(".", ","), f"{value / 1000:.7f}k"])
        before, after = (rng.sample(each, rng.randrange(2)) for each in (BEFORE, AFTER))
        log, decorate = "\n".join([*before, rng.choice(RESULTS), *after]), rng.choice(DECORATIONS)
        ending = set()
        for epoch, train, test, remark in LANGUAGES:
            text = log.format(v=spelling, epoch=epoch, train=train, test=test, remark=remark)
            text = "\n".join(map(decorate.format, text.split("\n")))
            outcome = read(text)
            assert outcome.metrics in ({"loss": value}, {}), text
            if is_question(outcome) and spelling in spellings:
                assert value in offered(text), text
            ending.add("asked" if is_question(outcome) else "read" if outcome.ok else "refused")
        assert len(ending) == 1, log
        endings += ending
    assert min(map(endings.count, ("read", "asked"))) > 30 and "refused" in endings


def test_stderr_can_disown_only_a_result_that_it_gave():
    assert read("", stderr="INFO:root:loss: 0\nINFO:root:success: false").cause == "reported"
    assert read("loss: 0", stderr="status: failed").ok


@pytest.mark.parametrize("code", ["\x1b[1;31m", "\x1b[m\x1b[K", "\x1b(B", "\x1b[38:5:9m"])
def test_a_secret_that_a_colour_splits_is_in_no_log_wherever_the_stream_is_cut(tmp_path, code):
    hide("TOKEN", "madeUp-77-colour")
    text = f"key madeUp{code}-77-colour{code} ends\n"
    assert without_secrets(text) == "key [TOKEN] ends\n"
    for cut in range(len(text)):
        log = LiveLog(tmp_path / str(cut))
        log.add(text[:cut])
        log.add(text[cut:])
        assert (tmp_path / str(cut)).read_text() == "key [TOKEN] ends\n"


def test_a_secret_is_in_no_pattern_and_is_not_cut_into_a_name_and_a_value():
    secret = "madeUp+zq81/x=="
    hide("TOKEN", secret)
    text = f"{secret}\nTest {secret} loss: 0.4\nTrain {secret} loss: 0.1"
    outcome = read(text)
    assert "zq81" not in without_secrets(f"{outcome.error} {outcome.observations}")
    # A question is asked from the saved output, and its patterns must fit the next trial's own.
    patterns = re.findall("pattern = '(.*)'", read(without_secrets(text)).error)
    assert [read(text, pattern=each).metrics["loss"] for each in patterns] == [0.4, 0.1]


def test_any_jumble_is_read_without_a_crash():
    rng = random.Random(3)
    pieces = [
        *"{}[]():=,|\"'%/-+.± \t\n\r",
        "loss",
        "loss",
        " loss ",
        "1",
        "0.25",
        "1e9",
        "nan",
        "ms",
    ]
    pieces += ["INFO", "val", "50%|█| ", "12:00:01", ": ", "$", "²", "٣", "1,000"]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randrange(25)))
        outcome = read(text, pattern=rng.choice(["", "", r"loss\W*(\S*)"]))
        assert outcome.ok == bool(outcome.metrics), text


@pytest.mark.parametrize(
    ("line", "name"), [("Steps taken: 134", "steps"), ("Tests passed: 134", "tests")]
)
def test_a_count_with_a_word_after_its_name_needs_no_question(line, name):
    assert read(line, name).metrics == {name: 134}
