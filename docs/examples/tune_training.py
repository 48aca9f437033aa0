"""Tune a real training script.

Run with no arguments, this file starts a campaign whose experiment is this same file, run as a
command with `--train`: a small neural network that learns to tell a ring from the disc inside it.
"""

import argparse
import math
import os
import sys
from random import Random

SPEC = {
    "objective": "Train the classifier to the lowest validation loss",
    "parameters": {
        "rate": {"low": 1e-3, "high": 10, "log": True},
        "hidden": {"low": 2, "high": 10, "step": 1},
        "activation": ["tanh", "relu"],
    },
    "metrics": {"validation_loss": "minimize"},
    "experiment": {
        "command": [
            *(sys.executable, os.path.abspath(__file__), "--train", "--seed", "{seed}"),
            *("--rate", "{rate}", "--hidden", "{hidden}", "--activation", "{activation}"),
        ],
        "timeout": 60,
    },
    "budget": {"trials": 12},
}

# Each activation, and its slope as a function of its output.
ACTIVATIONS = {
    "tanh": (math.tanh, lambda output: 1 - output * output),
    "relu": (lambda x: max(x, 0.0), lambda output: float(output > 0)),
}


def make_examples(count, rng):
    """Points (x, y, 1), where the 1 feeds the biases, each with its label."""
    examples = []
    for _ in range(count):
        label, angle = rng.randrange(2), rng.uniform(0, 2 * math.pi)
        radius = rng.gauss(0.4 + 0.7 * label, 0.15)
        examples.append(((radius * math.cos(angle), radius * math.sin(angle), 1.0), label))
    return examples


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


class Network:
    def __init__(self, hidden, activation, rng):
        self.activate, self.slope = ACTIVATIONS[activation]
        self.inner = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(hidden)]
        self.outer = [rng.gauss(0, 0.1) for _ in range(hidden + 1)]

    def forward(self, point):
        units = [*(self.activate(dot(weights, point)) for weights in self.inner), 1.0]
        return units, (1 + math.tanh(dot(self.outer, units) / 2)) / 2

    def learn(self, point, label, rate):
        units, probability = self.forward(point)
        step = rate * (probability - label)
        for index, weights in enumerate(self.inner):
            share = step * self.outer[index] * self.slope(units[index])
            self.inner[index] = [w - share * x for w, x in zip(weights, point, strict=True)]
        self.outer = [w - step * unit for w, unit in zip(self.outer, units, strict=True)]

    def loss(self, examples):
        errors = (abs(self.forward(point)[1] - label) for point, label in examples)
        return -sum(math.log(max(1 - error, 1e-12)) for error in errors) / len(examples)


def train(args):
    training, validation = make_examples(150, Random(1)), make_examples(100, Random(2))
    network = Network(args.hidden, args.activation, Random(args.seed))
    for _ in range(8):
        for point, label in training:
            network.learn(point, label, args.rate)
    print(f"training_loss: {network.loss(training):.4f}")  # kept as an observation
    print(f"validation_loss: {network.loss(validation):.4f}")


def tune():
    from steploop.agents import optimize

    result = optimize(SPEC, parallel=2)
    print(result.conclusion)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--hidden", type=int, default=4)
    parser.add_argument("--activation", choices=ACTIVATIONS, default="tanh")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.train:
        train(args)
    else:
        tune()
