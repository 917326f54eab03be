"""Times PredictService beside ONNX Runtime, and prints the ratios.

fieldmark runs as a coordinator and one worker on a copy of the store, and its times
have TLS, gRPC and the model's detector in them. The peer is examples/classify.py in
this process, on the exported model. It decodes the same files and runs the same views,
and is given fieldmark's boxes for nothing. Run it on a quiet Linux machine.
"""

import argparse
import importlib
import io
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import onnxruntime
from PIL import Image
from servers import Servers, wait_until
from train import HERE, json_of

sys.path.append(str(HERE.parent / "examples"))
classify, label = map(importlib.import_module, ("classify", "label"))
pb, rpc = grpc.protos_and_services("fieldmark/v1/predict.proto")

PHOTOS = 200
# From a photo's number to its label.
Side = Callable[[int], str]


def timed(side: Side, photos: int, clients: int, seconds: float) -> list[float]:
    """The milliseconds of each call that the clients make, one after another."""
    end = time.perf_counter() + seconds

    def client(first: int) -> list[float]:
        times: list[float] = []
        while (start := time.perf_counter()) < end:
            side((first + clients * len(times)) % photos)
            times.append(1000 * (time.perf_counter() - start))
        return times

    with ThreadPoolExecutor(clients) as pool:
        return [each for times in pool.map(client, range(clients)) for each in times]


def measure(
    name: str, side: Side, photos: int, args: argparse.Namespace
) -> list[float]:
    alone = timed(side, photos, 1, args.seconds)
    start = time.perf_counter()
    calls = len(timed(side, photos, args.clients, args.seconds))
    rate = calls / (time.perf_counter() - start)
    median = statistics.median(alone)
    p99 = statistics.quantiles(alone, n=100, method="inclusive")[98]
    print(f"| {name} | {median:.1f} | {p99:.1f} | {rate:.1f} |", flush=True)
    return [median, p99, rate]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a folder")
    parser.add_argument("model", help="a classifier network in it")
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--binary", default=HERE.parent / "target/release/fieldmark")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=6, help="of each measurement")
    args = parser.parse_args()
    files = sorted(args.photos.rglob("*.jpg"))
    photos = [file.read_bytes() for file in files[:: len(files) // PHOTOS + 1]]

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        unused = shutil.ignore_patterns("datasets", "features", "scratch")
        shutil.copytree(args.store, folder / "store", ignore=unused)
        fieldmark = [str(args.binary), f"--store={folder}/store", "--json"]
        json_of([*fieldmark, "export", args.model, "--format=onnx", f"--out={folder}"])
        servers = Servers(fieldmark, folder, stack)
        servers.start_coordinator()
        servers.start([*fieldmark, "worker", "--device=cpu"])
        wait_until(lambda: "a worker joined" in (folder / "servers.log").read_text())
        json_of([*fieldmark, "credentials", f"--out={folder}/team", "--scope=label"])
        channel = stack.enter_context(label.connect(folder / "team"))
        predict = rpc.PredictServiceStub(channel).Predict
        requests = [pb.PredictRequest(model=args.model, photo=each) for each in photos]
        found = [predict(request) for request in requests]
        edges = [each.detection.box for each in found]
        boxes = [(at.x1, at.y1, at.x2, at.y2) if at.x2 else None for at in edges]

        def ours(nth: int) -> str:
            return str(predict(requests[nth]).top5[0].label)

        def peer(threads: int) -> Side:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            top5 = classify.Classifier(folder / "model.onnx", options).top5

            def side(nth: int) -> str:
                photo = Image.open(io.BytesIO(photos[nth]))
                return str(next(iter(top5(photo, boxes[nth]))))

            if sum(side(nth) != found[nth].top5[0].label for nth in range(sure)) > 2:
                sys.exit("the peer's labels are not fieldmark's")
            return side

        sure = min(len(photos), 20)
        print(f"| | Median, ms | p99, ms | Photos/s, {args.clients} clients |")
        print("|---|---|---|---|")
        median, p99, rate = measure("fieldmark", ours, len(photos), args)
        peers = [
            measure(f"ONNX Runtime, threads: {count}", peer(count), len(photos), args)
            for count in sorted({1, len(os.sched_getaffinity(0))})
        ]
        medians, tails, rates = zip(*peers, strict=True)
        ratios = min(medians) / median, min(tails) / p99, rate / max(rates)
        print("| Ratio to its best | {:.2f} | {:.2f} | {:.2f} |".format(*ratios))


if __name__ == "__main__":
    main()
