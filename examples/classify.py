"""Classifies a photo with the file that `fieldmark export --format onnx` wrote.

Needs `pip install numpy onnxruntime pillow`. Prints the five likeliest classes as JSON.
"""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

# Left, top, right and bottom, in pixels of the upright photo.
Box = Sequence[float]


def zoom_window(size: tuple[int, int], box: Box, scale: float) -> Box:
    """As large as the box, halfway from its shape to a square, and inside the photo."""
    spans = box[2] - box[0], box[3] - box[1]
    edges = []
    for axis in (0, 1):
        length = min(scale * spans[axis] ** 0.75 * spans[1 - axis] ** 0.25, size[axis])
        start = max(box[axis] + (spans[axis] - length) / 2, 0)
        end = min(start + length, size[axis])
        edges.append((max(end - length, 0), end))
    return edges[0][0], edges[1][0], edges[0][1], edges[1][1]


def corner_windows(size: tuple[int, int], box: Box, side: int, short: int) -> list[Box]:
    """The box's corners and centre, in a photo whose shorter side is `short`."""
    spans = []
    for axis in (0, 1):
        extent = int(size[axis] * short / min(size) + 0.5)
        start = math.floor(box[axis] * extent / size[axis])
        end = math.ceil(box[axis + 2] * extent / size[axis])
        places = start, end - side, (start + end - side) // 2
        inside = [min(max(at, 0), extent - side) for at in places]
        spans.append([[x * size[axis] / extent for x in (a, a + side)] for a in inside])
    across, down = spans
    pairs = (0, 0), (1, 0), (0, 1), (1, 1), (2, 2)
    return [(across[x][0], down[y][0], across[x][1], down[y][1]) for x, y in pairs]


class Classifier:
    def __init__(self, file: Path, options: Any = None) -> None:  # noqa: ANN401
        self.session = onnxruntime.InferenceSession(file, options)
        model = json.loads(
            self.session.get_modelmeta().custom_metadata_map["fieldmark"]
        )
        self.classes: list[str] = model["body"]["classes"]
        self.input = model["body"]["network"]["input"]
        self.views = model["body"]["network"]["test_views"]

    def windows(self, size: tuple[int, int], box: Box | None) -> list[Box]:
        whole, sampling = (0, 0, *size), self.views["sampling"]
        box = box if self.views["uses_box"] else None
        if sampling == "zoom":
            return [zoom_window(size, box or whole, self.views["window_scale"])]
        grid = self.input["side"], self.views["shorter_side"]
        around = corner_windows(size, box, *grid) if box else []
        return corner_windows(size, whole, *grid) + around

    def top5(self, photo: Image.Image, box: Box | None = None) -> dict[str, float]:
        photo = ImageOps.exif_transpose(photo).convert("RGB")
        size = self.input["side"], self.input["side"]
        crops = [
            photo.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))
            for left, top, right, bottom in self.windows(photo.size, box)
        ]
        views = np.array(crops).transpose(0, 3, 1, 2).astype(np.float32, order="C")
        mean, std = np.array([self.input["mean"], self.input["std"]], np.float32)
        views = (views / 255 - mean[:, None, None]) / std[:, None, None]
        images = np.concatenate([views, views[..., ::-1]])
        logits = self.session.run(["logits"], {"images": images})[0]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        chances = (odds / odds.sum(1, keepdims=True)).mean(0)
        return {self.classes[at]: float(chances[at]) for at in np.argsort(-chances)[:5]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="model.onnx")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--box", type=int, nargs=4, metavar=("X1", "Y1", "X2", "Y2"))
    args = parser.parse_args()
    if args.box and (args.box[0] >= args.box[2] or args.box[1] >= args.box[3]):
        parser.error("the box is empty")
    print(json.dumps(Classifier(args.model).top5(Image.open(args.photo), args.box)))


if __name__ == "__main__":
    main()
