"""Predictions: what the network makes of the test images, and of a drawing."""

import time

import numpy as np

from dnnkit.datasets import Split
from dnnkit.nn.activations import Activation
from dnnkit.training import Trainer
from dnnkit.training.inspection.exam import probabilities
from dnnkit_widgets.dashboard.charts import Gallery, Picture
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs import maps
from dnnkit_widgets.dashboard.tabs.pad import to_image
from dnnkit_widgets.drawing.charts import Axis, Bars, Colour, HeatMap
from dnnkit_widgets.drawing.frames import Frame

_MOST_CLASSES, _MISTAKES, _STAGES = 20, 18, 4
_IDLE_SECONDS = 0.05  # that a frame may spend on test images when there is no training to delay


def _class_name(trainer: Trainer, label: int) -> str:
    """A model may have more outputs than the data has classes."""
    return trainer.data.classes[label] if label < len(trainer.data.classes) else f"output {label}"


def _picture(trainer: Trainer, index: int, guess: int, confidence: float) -> Picture:
    label = trainer.data.test.labels[index]
    said, truth = _class_name(trainer, guess), _class_name(trainer, label)
    if np.isnan(confidence):
        return Picture(int(index), "NaN", f"is {truth}", "The outputs are not finite.", wrong=True)
    tooltip = f"Test image {index} is a {truth}. The network says {said}, {confidence:.1%} sure."
    detail = f"{confidence:.0%}" if guess == label else f"is {truth}"
    return Picture(int(index), said, detail, tooltip, wrong=bool(guess != label))


def gallery(scene: Scene) -> Frame:
    """A row of test images. Long names of classes need more room, so then there are fewer."""
    trainer, classifies = scene.trainer, scene.trainer.classifies
    across = 10 if classifies and max(map(len, trainer.data.classes)) > 3 else 16
    images = trainer.data.test.images[: across if classifies else across // 2]
    _ = trainer.plan  # Inference takes up its algorithms, and so needs no races of its own.
    if classifies:
        chances = enumerate(probabilities(trainer, images))
        title = "Test images"
        pictures = [_picture(trainer, index, p.argmax(), p.max()) for index, p in chances]
    else:
        outputs = trainer.predict(Split(images, np.zeros(len(images), np.int64)))
        drawn = np.nan_to_num(outputs).reshape(images.shape).clip(0, 1)
        pairs = np.stack([images, (255 * drawn).astype(np.uint8)], axis=1)
        title, images = "Test images and their reconstructions", np.concatenate(pairs)
        pictures = [
            Picture(i // 2, ("in", "out")[i % 2], "", "", False) for i in range(len(images))
        ]
    note, small = "click one to follow it through the network", maps.thumbnails(images)
    return {"predictions": Gallery(title, small, pictures, scene.image, across, note=note)}


def panel(scene: Scene, loop: Loop) -> Frame:
    trainer = scene.trainer
    if not trainer.classifies:
        return gallery(scene) | _passage(scene)
    _ = trainer.plan
    _revise(scene, loop)
    exam, test = scene.exam, trainer.data.test
    classes, counts = exam.confusion(_MOST_CLASSES)
    names, wrong = [_class_name(trainer, label) for label in classes], exam.mistakes()
    worst, asked = wrong[:_MISTAKES], int((exam.guesses >= 0).sum())
    answers = zip(exam.indices[worst], exam.guesses[worst], exam.confidence[worst], strict=True)
    note = f"{maps.share(asked, len(test))} test images"
    if len(classes) < list(scene.places.values())[-1].shape[0]:
        note += f", the {len(classes)} most confused classes"
    return {
        "confusion": HeatMap(
            "Confusion matrix",
            counts[None],
            palette="counts",
            unit="count",
            numbers=True,
            x_label="predicted",
            y_label="true",
            row_labels=names,
            column_labels=names,
            note=note,
        ),
        "mistakes": Gallery(
            "Worst mistakes",
            maps.thumbnails(test.images[exam.indices[worst]]),
            [_picture(trainer, *answer) for answer in answers],
            scene.image,
            across=6,
            note=f"the most confident of {len(wrong):,}",
        ),
        **_passage(scene),
    }


def _revise(scene: Scene, loop: Loop) -> None:
    """While training, one batch of test images a frame. Otherwise, until all are up to date."""
    version, left = scene.notes.get("exam", (None, 0))
    left = left if version == loop.version else scene.exam.batches
    until = time.monotonic() + _IDLE_SECONDS * (loop.state != "training")
    while left:
        scene.exam.ask()
        left -= 1
        if time.monotonic() > until:
            break
    scene.notes["exam"], scene.is_unfinished = (loop.version, left), left > 0


def _passage(scene: Scene) -> Frame:
    """The drawing, or else the chosen test image, on its way through the network."""
    trainer, test = scene.trainer, scene.trainer.data.test
    image = (
        to_image(scene.strokes, test.images.shape[1:])
        if scene.follows_drawing
        else test.images[scene.image]
    )
    snapshot, names = scene.snapshot(Split(image[None], np.zeros(1, np.int64))), list(scene.places)
    source = "your drawing" if scene.follows_drawing else f"test image {scene.image}"
    frame: Frame = {
        "pad": {"title": "Draw here", "strokes": scene.strokes},
        "seen": maps.feature_maps(
            "Input", snapshot.activations, names[0], palette="grey", note=source
        ),
    }
    stages = [n for n, p in scene.places.items() if isinstance(p.layer, Activation)] or names[1:]
    depths = np.linspace(0, len(stages) - 1, _STAGES).round().astype(int)
    for stage, name in enumerate(dict.fromkeys(stages[depth] for depth in depths)):
        frame[f"stage_{stage}"] = maps.feature_maps(name, snapshot.activations, name, room=5000)
    if trainer.classifies:
        chances = probabilities(trainer, image[None])[0]
        shown = np.sort(np.argsort(-chances)[:10])
        colours: list[Colour] = ["blue" if c == chances.argmax() else "muted" for c in shown]
        labels, axis = [_class_name(trainer, c) for c in shown], Axis(unit="percent", low=0, high=1)
        frame["verdict"] = Bars("Verdict", labels, chances[shown].round(4), axis, colours=colours)
    return frame
