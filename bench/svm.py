"""Times SVMs in fieldmark and in scikit-learn, and checks that they agree.

Both sides take the same rows, on one thread. Times are the processor's. The rows are
drawn at random in the shapes of the flower pipeline's features; with --digits they are
scikit-learn's handwritten digits. The exit status is 1 if the two sides disagree.

scikit-learn cannot learn kernel weights, so it is given those that fieldmark learnt.
fieldmark's times include learning them, and calibrating probabilities.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = "cargo run --quiet --release -p fieldmark-svm --example classify --"
KINDS = {
    "histogram": "Histogram",
    "dense": {"Dense": {"power": 0.5}},
    "codes": "Linear",
}
COSTS = {"Kernel": 10.0, "Linear": 1.0}
# Both sides stop short of the optimum, each at its own tolerance.
MOST_DIFFERENCE = {"Kernel": 0.005, "Linear": 0.1}

Array = NDArray[Any]


@dataclass
class Data:
    """Each channel is a kind and its rows, of which the first `train` train."""

    channels: list[tuple[str, Array]]
    labels: Array
    train: int

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1


@dataclass
class Outcome:
    seconds: dict[str, float]
    decisions: Array


def drawn(classes: int, train: int, test: int) -> Data:
    rng = np.random.default_rng(0)
    labels = rng.permutation(train) % classes
    labels = np.concatenate([labels, rng.integers(classes, size=test)])

    def traits(length: int, spread: float) -> Array:
        """Classes differ in a few dozen traits, of which every value is a mixture."""
        latent = rng.normal(size=(classes, 48))[labels]
        latent += spread * rng.normal(size=latent.shape)
        values: Array = latent @ rng.normal(size=(48, length))
        values /= np.sqrt(48 * (1 + spread**2))
        return values

    def histogram(length: int, words: int) -> tuple[str, Array]:
        rates = np.exp(traits(length, 3.0))
        return "histogram", rng.poisson(words * normalize(rates, "l1"))

    vectors = traits(2048, 1.6) + rng.normal(size=(len(labels), 2048))
    channels = [histogram(1000, 1000), histogram(1500, 225), histogram(3000, 2000)]
    channels.append(("dense", np.maximum(vectors, 0)))
    return Data([(kind, x.astype("<f4")) for kind, x in channels], labels, train)


def digits() -> Data:
    pixels, labels = load_digits(return_X_y=True)
    pixels = pixels.astype("<f4")
    top, bottom = pixels[:, :32], pixels[:, 32:]
    channels = [("histogram", top), ("dense", bottom - 8), ("codes", pixels)]
    return Data(channels, labels, 900)


def mapped(kind: str, rows: Array) -> Array:
    """Hellinger's map of a histogram is the power transform of a dense vector."""
    roots = rows if kind == "codes" else np.sign(rows) * np.sqrt(np.abs(rows))
    return np.asarray(normalize(roots))


def compared(kind: str, rows: Array, others: Array | None = None) -> Array:
    """Distances, or the products of codes."""
    if kind == "histogram":
        return -np.asarray(additive_chi2_kernel(rows, others))
    # Quicker than rbf_kernel, which works in double precision.
    products = np.asarray(rows @ (rows if others is None else others).T)
    return products if kind == "codes" else 2 - 2 * products


def peer_kernels(data: Data) -> tuple[Array, Array, float, float]:
    """The training and test kernels, as [channel, row, training row], and the times."""
    kernels: tuple[list[Array], list[Array]] = [], []
    seconds = [0.0, 0.0]
    for kind, rows in data.channels:
        rows = normalize(rows, "l1") if kind == "histogram" else mapped(kind, rows)
        train, test = rows[: data.train], rows[data.train :]
        for side, pair in enumerate([(train, None), (test, train)]):
            start = time.process_time()
            values = compared(kind, *pair)
            if side == 0:
                mean = float(values.sum(dtype=float)) / (data.train * (data.train - 1))
            kernels[side].append(values if kind == "codes" else np.exp(values / -mean))
            seconds[side] += time.process_time() - start
    return np.stack(kernels[0]), np.stack(kernels[1]), seconds[0], seconds[1]


def peer_svc(
    data: Data, kernels: tuple[Array, Array, float, float], weights: Array
) -> Outcome:
    train, test, prepare, predict = kernels
    start = time.process_time()
    duals, biases = np.zeros((data.classes, data.train), np.float32), []
    for label, mix in enumerate(weights):
        if label == 0 or not np.array_equal(mix, weights[label - 1]):
            kernel = np.tensordot(mix, train, 1).astype(float)
        svm = SVC(kernel="precomputed", C=COSTS["Kernel"])
        svm.fit(kernel, data.labels[: data.train] == label)
        duals[label, svm.support_] = svm.dual_coef_[0]
        biases.append(svm.intercept_[0])
    fitted = time.process_time()
    # Far quicker than decision_function on a kernel mixed for each class.
    values = np.einsum("frc,cf->rc", test @ duals.T, weights) + biases
    fit, predict = fitted - start, predict + time.process_time() - fitted
    return Outcome({"prepare": prepare, "fit": fit, "predict": predict}, values)


def peer_linear(data: Data, weights: Array) -> Outcome:
    start = time.process_time()
    maps = [mapped(kind, rows[: data.train]) for kind, rows in data.channels]
    means = [x.mean(0) for x in maps]
    scales = np.sqrt(weights / np.array([x.var(0).sum() for x in maps]))

    def joined(maps: list[Array]) -> Array:
        parts = zip(maps, means, scales, strict=True)
        return np.hstack([(x - mean) * scale for x, mean, scale in parts])

    # LIBLINEAR's own default. scikit-learn's, 0.0001, is slower.
    svm = LinearSVC(C=COSTS["Linear"], dual=True, tol=0.1, random_state=0)
    svm.fit(joined(maps), data.labels[: data.train])
    fitted = time.process_time()
    maps = [mapped(kind, rows[data.train :]) for kind, rows in data.channels]
    decisions = svm.decision_function(joined(maps))
    seconds = {"fit": fitted - start, "predict": time.process_time() - fitted}
    return Outcome(seconds, decisions)


def ours(
    command: list[str], data: Data, method: str, weighting: str
) -> tuple[Outcome, Array]:
    """Also returns the weights, as [class, channel]."""
    problem = {
        "channels": [
            {"name": kind, "kind": KINDS[kind], "length": rows.shape[1]}
            for kind, rows in data.channels
        ],
        "classes": data.classes,
        "labels": data.labels[: data.train].tolist(),
        "settings": {"method": method, "weighting": weighting, "seed": 0},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "problem.json").write_text(json.dumps(problem))
        rows = np.hstack([rows for _, rows in data.channels])
        rows[: data.train].tofile(folder / "train.f32")
        rows[data.train :].tofile(folder / "test.f32")
        done = subprocess.run(
            [*command, name], cwd=ROOT, capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
        decisions = np.fromfile(folder / "decisions.f32", "<f4")
    result = json.loads(done.stdout)
    if method == "Linear":
        result["seconds"]["fit"] += result["seconds"].pop("prepare")
    outcome = Outcome(result["seconds"], decisions.reshape(-1, data.classes))
    return outcome, np.array(result["weights"], np.float32)


def report(data: Data, mine: Outcome, theirs: Outcome) -> float:
    """Returns the largest difference in decision values."""
    times = {key: (mine.seconds[key], theirs.seconds[key]) for key in theirs.seconds}
    times["whole"] = sum(mine.seconds.values()), sum(theirs.seconds.values())
    for key, (own, other) in times.items():
        name = "kernels" if key == "prepare" else key
        print(f"  {name}: {own:.3f} s against {other:.3f} s, {other / own:.1f}x")
    difference = float(np.abs(mine.decisions - theirs.decisions).max())
    labels = [outcome.decisions.argmax(1) for outcome in (mine, theirs)]
    right = [np.mean(found == data.labels[data.train :]) for found in labels]
    print(f"  accuracy: {right[0]:.1%} against {right[1]:.1%}")
    print(f"  equal labels: {np.mean(labels[0] == labels[1]):.2%}")
    print(f"  largest difference in decision values: {difference:.1e}", flush=True)
    return difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", action="store_true", help="a quick check")
    parser.add_argument("--classes", type=int, default=102)
    parser.add_argument("--train", type=int, default=1020, help="rows")
    parser.add_argument("--test", type=int, default=306, help="rows")
    parser.add_argument(
        "--binary", type=Path, help="the built `classify` example; else cargo runs it"
    )
    args = parser.parse_args()
    command = [str(args.binary.resolve())] if args.binary else EXAMPLE.split()
    data = digits() if args.digits else drawn(args.classes, args.train, args.test)

    threadpool_limits(1)
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    dense = replace(data, channels=[it for it in data.channels if it[0] == "dense"])
    kernels, agreed = peer_kernels(data), True
    for name, rows, method, weighting in [
        ("All kernels, uniform weights", data, "Kernel", "Uniform"),
        ("All kernels, learnt weights", data, "Kernel", "Learnt"),
        ("The dense vectors' kernel alone", dense, "Kernel", "Uniform"),
        ("Linear, on all feature maps", data, "Linear", "Learnt"),
    ]:
        print(f"{name}: fieldmark against scikit-learn")
        mine, weights = ours(command, rows, method, weighting)
        if method == "Linear":
            theirs = peer_linear(rows, weights[0])
        else:
            given = kernels if rows is data else peer_kernels(rows)
            theirs = peer_svc(rows, given, weights)
        agreed &= report(rows, mine, theirs) <= MOST_DIFFERENCE[method]
    if not agreed:
        sys.exit(f"the decision values differ by more than {MOST_DIFFERENCE}")


if __name__ == "__main__":
    main()
