"""Times the hand-made features beside OpenCV and scikit-learn, and prints the ratios.

Both sides take the same photos at a longer side of 500, on one thread. Times are the
processor's, and leave out decoding and that reduction. The peer is given our
foregrounds, grids and descriptors. It does less where it cannot do the same: its SIFT
is grey and finds no orientations, and it looks for the nearest word, not for five.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from cv2.typing import MatLike
from sklearn.cluster import MiniBatchKMeans, kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = "cargo run --quiet --release -p fieldmark-descriptors --example describe --"
KINDS = ("hsv", "hog", "sift")
SIDE = 500
# The whole is a job on as many photos as Oxford 102 has.
JOB = 8189
# Our settings.
CUT_SIDE, CUT_ROUNDS = 128, 4
CELL, BLOCK, DIRECTIONS = 4, 12, 16
BATCH, STEPS, CANDIDATES = 4096, 300, 4

Seconds = defaultdict[str, float]
# The part of a picture that we described, and its levels.
Plan = tuple[list[int], list[dict[str, Any]]]


@contextmanager
def timed(seconds: Seconds, stage: str, times: float) -> Iterator[None]:
    """Adds what the body would take if it ran so many times."""
    start = time.process_time()
    yield
    seconds[stage] += times * (time.process_time() - start)


def reduced(picture: MatLike, side: int, interpolation: int) -> MatLike:
    factor = min(1.0, side / max(picture.shape[:2]))
    height, width = (max(1, round(extent * factor)) for extent in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=interpolation)


def read(file: Path) -> MatLike:
    picture = cv2.imread(str(file))
    if picture is None:
        sys.exit(f"cannot read {file}")
    return reduced(picture, SIDE, cv2.INTER_AREA)


def grab_cut(picture: MatLike) -> None:
    small = reduced(picture, CUT_SIDE, cv2.INTER_LINEAR)
    height, width = small.shape[:2]
    inside = (width // 20, height // 20, width * 9 // 10, height * 9 // 10)
    mask = np.zeros((height, width), np.uint8)
    models = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(small, mask, inside, *models, CUT_ROUNDS, cv2.GC_INIT_WITH_RECT)


def hog(picture: MatLike, step: int) -> None:
    """Every block at once, in one window, which is OpenCV's fastest way."""
    rim = BLOCK // 2
    padded = cv2.copyMakeBorder(picture, rim, rim, rim, rim, cv2.BORDER_REPLICATE)
    height, width = (BLOCK + (side - 1) // step * step for side in picture.shape[:2])
    descriptor = cv2.HOGDescriptor(
        (width, height),
        (BLOCK, BLOCK),
        (step, step),
        (CELL, CELL),
        DIRECTIONS,
        _signedGradient=True,
    )
    descriptor.compute(padded[:height, :width])


def describe(
    kind: str, picture: MatLike, plan: Plan, seconds: Seconds, times: float
) -> None:
    (left, top, right, bottom), levels = plan
    picture = picture[top:bottom, left:right]
    interpolation = cv2.INTER_NEAREST if kind == "hsv" else cv2.INTER_LINEAR
    sift = cv2.SIFT.create(nOctaveLayers=1)
    for level in levels:
        size = level["size"]["width"], level["size"]["height"]
        xs, ys = np.array(level["points"]).T
        # OpenCV's cell is 1.5 times a keypoint's size.
        points = [cv2.KeyPoint(x, y, CELL / 1.5, 0) for x, y in level["points"]]
        with timed(seconds, kind, times):
            picture = cv2.resize(picture, size, interpolation=interpolation)
            if kind == "hsv":
                cv2.cvtColor(picture, cv2.COLOR_BGR2HSV)[ys, xs]
            elif kind == "hog":
                hog(picture, level["step"])
            else:
                sift.compute(picture, points)


def cluster(
    kind: str, length: int, folder: Path, seconds: Seconds, times: float
) -> float:
    """Returns our inertia over the peer's."""
    sample, ours = (
        np.fromfile(folder / f"{kind}.{name}", np.uint8)
        .reshape(-1, length)
        .astype(np.float32)
        for name in ("sample", "words")
    )
    words = len(ours)
    with timed(seconds, "k-means", 1):
        chosen = np.random.default_rng(0).choice(sample, CANDIDATES * words, False)
        start, _ = kmeans_plusplus(chosen, words, n_local_trials=1, random_state=0)
        model = MiniBatchKMeans(
            words,
            init=start,
            n_init=1,
            batch_size=BATCH,
            max_iter=STEPS * BATCH // len(sample),
            max_no_improvement=None,
            reassignment_ratio=0,
            compute_labels=False,
            random_state=0,
        ).fit(sample)
    with timed(seconds, "assignment", times):
        np.bincount(model.predict(sample))
    mine, theirs = (
        np.square(pairwise_distances_argmin_min(sample[::5], centres)[1]).sum()
        for centres in (ours, model.cluster_centers_)
    )
    return float(mine / theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with JPEGs at any depth")
    parser.add_argument("--photos", type=int, default=120)
    parser.add_argument(
        "--binary", type=Path, help="the built `describe` example; else cargo runs it"
    )
    args = parser.parse_args()

    files = sorted(args.source.rglob("*.jpg"))
    if not 0 < args.photos <= len(files):
        sys.exit(
            f"cannot take {args.photos} of the {len(files)} JPEGs in {args.source}"
        )
    pictures = [
        read(files[at * len(files) // args.photos]) for at in range(args.photos)
    ]
    times = JOB / len(pictures)
    cv2.setNumThreads(1)
    mine: Seconds = defaultdict(float)
    theirs: Seconds = defaultdict(float)

    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        names = [f"{folder}/{at}.png" for at in range(len(pictures))]
        for name, picture in zip(names, pictures, strict=True):
            cv2.imwrite(name, picture)
        command = [str(args.binary.resolve())] if args.binary else EXAMPLE.split()
        done = subprocess.run(
            [*command, folder, *names], cwd=ROOT, capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
        results = json.loads(done.stdout)

        mine["segmentation"] = times * results["segment"]
        with timed(theirs, "segmentation", times):
            for picture in pictures:
                grab_cut(picture)
        for kind in KINDS:
            mine[kind] = times * results[kind]["describe"]
            for picture, plan in zip(pictures, results[kind]["levels"], strict=True):
                describe(kind, picture, plan, theirs, times)
        for kind in KINDS:
            result = results[kind]
            samples = times * result["descriptors"] / result["sample"]
            mine["k-means"] += result["learn"]
            mine["assignment"] += samples * result["assign"]
            inertia = cluster(kind, result["length"], Path(folder), theirs, samples)
            print(f"fieldmark / scikit-learn, inertia of {kind} words: {inertia:.3f}x")

    mine["whole"], theirs["whole"] = sum(mine.values()), sum(theirs.values())
    print(f"Seconds for {JOB} photos, scaled from {len(pictures)}:")
    print(f"{'':12} {'fieldmark':>10} {'peer':>8} {'speed':>8}")
    for stage, seconds in mine.items():
        speed = theirs[stage] / seconds
        print(f"{stage:12} {seconds:10.1f} {theirs[stage]:8.1f} {speed:7.2f}x")


if __name__ == "__main__":
    main()
