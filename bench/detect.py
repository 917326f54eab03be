"""Times selective search in fieldmark and in OpenCV's fast mode, and prints the ratios.

Both sides take the test rows of a folder's annotations.csv at a longer side of 500,
on one thread. Times are the processor's, and leave out decoding and that reduction.
fieldmark's whole detector is timed too, against OpenCV's proposals alone.
"""

import argparse
import csv
import json
import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2

ROOT = Path(__file__).resolve().parent.parent
SIDE = 500
EXAMPLE = "cargo run --quiet --release -p fieldmark-vision --example measure --"

Box = tuple[int, int, int, int]
Measures = dict[str, float]


def iou(a: Box, b: Box) -> float:
    across = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    down = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    areas = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b))
    return across * down / (areas - across * down)


def peer(folder: Path, row: dict[str, str]) -> Measures:
    full = cv2.imread(str(folder / row["image"]))
    if full is None:
        sys.exit(f"cannot read {folder / row['image']}")
    rows, columns = full.shape[:2]
    factor = min(1.0, SIDE / max(rows, columns))
    width, height = (max(1, int(side * factor + 0.5)) for side in (columns, rows))
    picture = cv2.resize(full, (width, height), interpolation=cv2.INTER_AREA)
    # Rounded outwards, as ours is.
    truth = (
        int(row["x1"]) * width // columns,
        int(row["y1"]) * height // rows,
        math.ceil(int(row["x2"]) * width / columns),
        math.ceil(int(row["y2"]) * height / rows),
    )

    start = time.process_time()
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(picture)
    search.switchToSelectiveSearchFast()
    found = search.process()
    seconds = time.process_time() - start

    boxes = [(int(x), int(y), int(x + w), int(y + h)) for x, y, w, h in found]
    best = max((iou(box, truth) for box in boxes), default=0.0)
    return {"boxes": len(boxes), "best_iou": best, "search_ms": 1000 * seconds}


def ours(command: list[str]) -> dict[str, Any]:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
    return dict(json.loads(done.stdout))


def report(name: str, images: list[Measures]) -> Measures:
    """Prints and returns the means over the images."""
    mean = {key: fmean(image[key] for image in images) for key in images[0]}
    recall = fmean(image["best_iou"] >= 0.8 for image in images)
    print(
        f"{name} search: {mean['search_ms']:.1f} ms, {mean['boxes']:.0f} boxes, "
        f"mean best IoU {mean['best_iou']:.3f}, recall at 0.8 {recall:.1%}"
    )
    return mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with annotations.csv")
    parser.add_argument(
        "--detector", type=Path, help="a detector's file; else one is trained on source"
    )
    parser.add_argument(
        "--binary", type=Path, help="the built `measure` example; else cargo runs it"
    )
    args = parser.parse_args()

    command = [str(args.binary.resolve())] if args.binary else EXAMPLE.split()
    paths = [str(path.resolve()) for path in (args.source, args.detector) if path]
    result = ours([*command, *paths])
    mine = report("fieldmark", result["images"])
    precision = result["average_precision"]
    print(f"fieldmark detector: {mine['detect_ms']:.1f} ms, AP at 0.8 {precision:.1%}")

    cv2.setNumThreads(1)
    with (args.source / "annotations.csv").open(newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "test"]
    theirs = report("OpenCV", [peer(args.source, row) for row in rows])

    speed = theirs["search_ms"] / mine["search_ms"]
    overlap = mine["best_iou"] / theirs["best_iou"]
    share = mine["detect_ms"] / theirs["search_ms"]
    print(f"fieldmark / OpenCV, speed of search: {speed:.2f}x")
    print(f"fieldmark / OpenCV, mean best IoU: {overlap:.3f}x")
    print(f"fieldmark detector / OpenCV search, time: {share:.3f}x")


if __name__ == "__main__":
    main()
