"""The time and accuracy of the airbench recipe on CIFAR-10, or what each of its ideas adds.

    python benchmarks/cifar10.py [--seeds 5] [--epochs E ...] [--ablate FILE]

As in the published benchmark, a first run warms up and is not counted, and the clock covers
whitening, training, and the test with its augmentation. Here it also covers making the model and
the trainer, copying the data to the GPU, and capturing the step.

`--ablate` leaves out one idea at a time. It never looks at the test images: it holds out 4,000 of
the training images, and scores on those. The capstone lesson shows the file that it writes:
dnnkit/course/lessons/airbench_ablations.json.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import statistics
import time
from pathlib import Path

import dnnkit as dk
from dnnkit.backend import devices
from dnnkit.training.recipes import Recipe

RECIPE = dk.recipes["airbench"]


def without_identity(data: dk.datasets.Dataset) -> dk.nn.Layer:
    model = RECIPE.model(data)
    for name, parameter in model.parameters().items():
        if ".conv" in name:
            dk.nn.init.default(parameter, None)
    return model


def without_whitening(data: dk.datasets.Dataset) -> dk.nn.Layer:
    return dk.models.airbench()


def with_relu(layer: dk.nn.Layer) -> dk.nn.Layer:
    if isinstance(layer, dk.nn.Sequential):
        return dk.nn.Sequential({node.name: with_relu(node.layer) for node in layer.layer_nodes})
    return dk.nn.ReLU() if isinstance(layer, dk.nn.GELU) else layer


def sgd(lr: float) -> dk.optim.Optimizer:
    """No parameter has five axes, so the filters take SGD's steps too, with the biases' decay."""
    optimizer = copy.deepcopy(RECIPE.optimizer)
    optimizer.min_ndim, optimizer.lr, optimizer.weight_decay = 5, lr, 0.004 / lr
    return optimizer


ABLATIONS = {
    "The whole recipe": {},
    "No whitening": {"model": without_whitening},
    "Random filters, not the identity": {"model": without_identity},
    "ReLU, not GELU": {"model": lambda data: with_relu(RECIPE.model(data))},
    "SGD, not Muon": {"optimizer": sgd(0.2)},  # chosen from 0.05, 0.1, 0.2, 0.4 and 0.8
    "Random flips, not alternating": {"augment": dk.datasets.Augment(crop=2, flip=True)},
    "No test-time augmentation": {"tta": False},
}


def run(recipe: Recipe, data: dk.datasets.Dataset, split: str, seed: int) -> tuple[float, float]:
    """The seconds and the accuracy of one run."""
    start = time.perf_counter()
    trainer = recipe.trainer(data, seed=seed, device="cuda")
    trainer.fit(recipe.epochs, evaluate=False, progress=False)
    accuracy = trainer.evaluate(split, tta=recipe.tta).accuracy
    return time.perf_counter() - start, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, nargs="+", default=[RECIPE.epochs])
    parser.add_argument("--ablate", type=Path, metavar="FILE")
    options = parser.parse_args()

    split = "validation" if options.ablate else "test"
    data = dk.datasets.cifar10(validation_fraction=0.08 if options.ablate else None)
    print(f"{devices.describe('cuda')}; {len(data.split(split)):,} {split} images")
    print(f"Warming up took {run(dataclasses.replace(RECIPE, epochs=1), data, split, 0)[0]:.1f} s")
    print("| Run | Epochs | Median seconds | Mean accuracy, % | Each seed |\n|---|--:|--:|--:|---|")
    results: dict[int, dict[str, tuple[float, ...]]] = {epochs: {} for epochs in options.epochs}
    titles = list(ABLATIONS)[: None if options.ablate else 1]
    for epochs, title in itertools.product(options.epochs, titles):
        recipe = dataclasses.replace(RECIPE, epochs=epochs, **ABLATIONS[title])
        runs = [run(recipe, data, split, seed) for seed in range(options.seeds)]
        seconds, accuracies = zip(*runs, strict=True)
        results[epochs][title] = accuracies
        each = ", ".join(f"{100 * accuracy:.1f}" for accuracy in accuracies)
        median, mean = statistics.median(seconds), 100 * statistics.mean(accuracies)
        print(f"| {title} | {epochs} | {median:.2f} | {mean:.2f} | {each} |", flush=True)
    if options.ablate:
        record = {"device": devices.describe("cuda"), "validation_images": len(data.split(split))}
        options.ablate.write_text(json.dumps(record | {"accuracy": results}), encoding="utf-8")


if __name__ == "__main__":
    main()
