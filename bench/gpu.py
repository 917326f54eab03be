"""Times ResNet training on one GPU, in fieldmark and in tuned PyTorch.

Run it in a folder that gpu_kit.py has made. It needs no network and no Rust. Both sides
decode the same JPEGs and draw the same kind of crop, and neither's start is timed.
"""

import argparse
import csv
import io
import json
import lzma
import os
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from PIL import Image
from servers import Servers, wait_until
from train import HERE, json_of

IMAGES = 20_480
CASES = ["resnet18:256", "resnet18:32", "resnet50:256", "resnet50:32"]
WARM_UP_STEPS = 30


def unpack(kit: Path, folder: Path) -> None:
    for name in "fieldmark", "step":
        (folder / name).write_bytes(lzma.decompress((kit / f"{name}.xz").read_bytes()))
        (folder / name).chmod(0o755)
    with tarfile.open(kit / "photos.tar") as photos:
        photos.extractall(folder / "photos", filter="data")
    # Both sides use the cuDNN and NVRTC that came with PyTorch.
    wheels = find_spec("nvidia")
    roots = wheels.submodule_search_locations or [] if wheels else []
    libraries = [str(path) for root in roots for path in Path(root).glob("*/lib")]
    libraries += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))


def enlarge(photos: Path, out: Path) -> None:
    """Saves the photos at the quality that `pack` gives, as many distinct files."""

    def saved(row: dict[str, str]) -> bytes:
        Image.open(photos / row["image"]).save(jpeg := io.BytesIO(), "JPEG", quality=85)
        return jpeg.getvalue()

    def write(number: int) -> None:
        jpeg = jpegs[number % len(rows)]
        (out / f"{number}.jpg").write_bytes(jpeg + str(number).encode())

    with (photos / "annotations.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    out.mkdir()
    with ThreadPoolExecutor() as pool:
        jpegs = list(pool.map(saved, rows))
        list(pool.map(write, range(IMAGES)))
    with (out / "annotations.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        for number in range(IMAGES):
            cells = {"image": f"{number}.jpg", "split": "train"}
            table.writerow(rows[number % len(rows)] | cells)


def ours(servers: Servers, case: str, seconds: float) -> dict[str, float]:
    (model, batch), name = case.split(":"), case.replace(":", "-")
    train = ["train", "set", f"--name={name}", f"--model={model}", f"--batch={batch}"]
    train += ["--weights=none", "--epochs=10000", "--detach"]

    def now() -> tuple[int, float]:
        job = json_of([*servers.fieldmark, "status", name])
        if job["state"] == "failed":
            sys.exit(json.dumps(job))
        return job["step"], time.perf_counter()

    submitted = time.perf_counter()
    json_of([*servers.fieldmark, *train])
    started = wait_until(lambda: now()[0] > 0)
    wait_until(lambda: now()[0] >= WARM_UP_STEPS)
    first, start = now()
    time.sleep(seconds)
    last, end = now()
    job = json_of([*servers.fieldmark, "cancel", name])
    wait_until(lambda: json_of([*servers.fieldmark, "status", name])["workers"] == 0)
    lanes = job["lanes"]
    step = [str(servers.folder / "step"), model, "bf16", "224", str(lanes)]
    alone = json_of([*step, str(int(batch) // lanes)])
    return {
        "training": (last - first) * int(batch) / (end - start),
        "step": alone["training"],
        "inference": alone["inference"],
        "seconds to start": started - submitted,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kit", type=Path, default=HERE)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="MODEL:BATCH")
    parser.add_argument("--seconds", type=float, default=4, help="of each timing")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        unpack(args.kit, folder := Path(temporary))
        enlarge(folder / "photos", source := folder / "set")
        fieldmark = [str(folder / "fieldmark"), "--json", f"--store={folder}/store"]
        json_of([*fieldmark, "pack", str(source), "--name=set"])
        servers = Servers(fieldmark, folder, stack)
        servers.start_coordinator()
        servers.start([*fieldmark, "worker", "--device=cuda:0"])
        mine = {}
        for case in args.cases:
            mine[case] = ours(servers, case, args.seconds)
            print(case, "fieldmark", json.dumps(mine[case]), flush=True)
        stack.close()
        if args.no_peer:
            return

        def peer(case: str, flag: str) -> list[str]:
            words = [str(source), *case.split(":"), flag]
            return [sys.executable, str(HERE / "gpu_peer.py"), *words]

        # All compile at once, and keep nothing that they time on the shared GPU.
        untuned = {"TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE": "0"}
        with ThreadPoolExecutor() as pool:
            compiles = [peer(case, "--compile-only") for case in args.cases]
            list(pool.map(lambda command: json_of(command, untuned), compiles))
        for case in args.cases:
            theirs = json_of(peer(case, f"--seconds={args.seconds}"))
            print(case, "PyTorch", json.dumps(theirs))
            for what in "training", "step":
                ratio = mine[case][what] / max(theirs[what].values())
                print(case, f"{what}: {ratio:.2f}x the fastest PyTorch", flush=True)


if __name__ == "__main__":
    main()
