"""Packs, labels and trains on a set of the car paper's size, and on ten times that.

The set is small crops of real photos, in classes that mean nothing. The larger one
links to it ten times.
"""

import argparse
import csv
import io
import os
import random
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from servers import Process, Servers, peak_mib, wait_until
from train import HERE, json_of

IMAGES = 157_023
CLASSES = 333
BOXED = 1000
WORKERS = 4
WIDTH, HEIGHT = 64, 48
NETWORK = ["--weights=none", "--size=32", "--epochs=1"]


def crops(source: Path, out: Path, row: dict[str, str], numbers: range) -> list[str]:
    """Writes random crops of one photo, and returns their rows."""
    photo, rows = Image.open(source / row["image"]).convert("RGB"), []
    for number in numbers:
        draw = random.Random(number).uniform
        left, top = draw(0, 0.2) * photo.width, draw(0, 0.2) * photo.height
        right, bottom = draw(0.8, 1) * photo.width, draw(0.8, 1) * photo.height
        window, jpeg = (left, top, right, bottom), io.BytesIO()
        photo.resize((WIDTH, HEIGHT), box=window).save(jpeg, "JPEG")
        (out / f"{number}.jpg").write_bytes(jpeg.getvalue())
        x1, x2 = ((int(row[x]) - left) / (right - left) * WIDTH for x in ("x1", "x2"))
        y1, y2 = ((int(row[y]) - top) / (bottom - top) * HEIGHT for y in ("y1", "y2"))
        box = f"{max(x1, 0)},{max(y1, 0)},{min(x2, WIDTH)},{min(y2, HEIGHT)}"
        split = "test" if numbers.start % 100 == 0 else "train"
        cells = box if number < BOXED else ",,,"
        rows.append(f"{number}.jpg,class {number % CLASSES},{split},{cells}\n")
    return rows


def make_sets(source: Path, folder: Path) -> None:
    (out := folder / "crops").mkdir()
    with (source / "annotations.csv").open(newline="") as table:
        photos = list(csv.DictReader(table))
    shares = [range(first, IMAGES, len(photos)) for first in range(len(photos))]
    with ProcessPoolExecutor() as pool:
        made = pool.map(partial(crops, source, out), photos, shares, chunksize=50)
        rows = [row for some in made for row in some]
    for times in 1, 10:
        (root := folder / f"x{times}").mkdir()
        with (root / "annotations.csv").open("w") as table:
            table.write("image,label,split,x1,y1,x2,y2\n")
            for copy in range(times):
                (root / f"copy{copy}").symlink_to(out)
                table.writelines(f"copy{copy}/{row}" for row in rows)


def fetched(folder: Path) -> list[int]:
    """The bytes of shards that each worker has fetched so far."""
    logs = ((folder / f"{n}.log").read_text() for n in range(WORKERS))
    return [sum(map(int, re.findall(r"a shard bytes=(\d+)", log))) for log in logs]


def cpu_seconds(processes: list[Process]) -> float:
    stats = (Path(f"/proc/{process.pid}/stat").read_text() for process in processes)
    ticks = sum(int(field) for stat in stats for field in stat.split()[13:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(servers: Servers, times: int) -> None:
    def run(*words: str) -> dict[str, Any]:
        return json_of([*servers.fieldmark, *words])

    name, folder, start = f"x{times}", servers.folder, time.perf_counter()
    pack = servers.start(
        [*servers.fieldmark, "pack", str(folder / name), "--name", name]
    )
    peak = os.wait4(pack.pid, 0)[2].ru_maxrss / 1024
    seconds, images = time.perf_counter() - start, run("inspect", name)["images"]
    print(f"{images} images: pack {seconds:.0f} s, {peak:.0f} MiB")
    shards = sum(file.stat().st_size for file in folder.glob("store/*/shards/*"))

    coordinator = servers.start_coordinator()
    workers = [servers.start_worker(f"{number}.log") for number in range(WORKERS)]
    run("jobs")
    time.sleep(1)
    run("train-detector", "x1", "--name=finder", "--method=cnn", *NETWORK)
    label = ["label", name, "--detector=finder"]
    train = ["train", name, "--batch=1024", f"--lanes={WORKERS}", *NETWORK]
    for words in label, [*train, "--boxes=label-x1"]:
        job, before, spent = f"{words[0]}-{name}", fetched(folder), cpu_seconds(workers)
        done = run(*words, f"--name={job}", f"--min-workers={WORKERS}")
        rate, each = done["images_per_second"], (cpu_seconds(workers) - spent) / images
        shares = (b - a for a, b in zip(before, fetched(folder), strict=True))
        print(f"  {job}: {rate:.0f} images/s, {1000 * each:.2f} ms of CPU an image")
        print("    workers fetch", *(f"{share / shards:.0%}" for share in shares))
    most = max(map(peak_mib, workers))
    print(f"  coordinator {peak_mib(coordinator):.0f} MiB, a worker {most:.0f} MiB")

    job = f"interrupted-{name}"
    run(*train, f"--name={job}", "--detach")
    wait_until(lambda: run("status", job)["step"] > 2)
    coordinator.kill()
    start = time.perf_counter()
    servers.start_coordinator()
    end = wait_until(lambda: run("status", job)["state"] == "running")
    print(f"  a job runs again {end - start:.1f} s after the coordinator's death")
    run("cancel", job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="photos with annotations.csv")
    parser.add_argument("--binary", default=str(HERE / "../target/release/fieldmark"))
    args = parser.parse_args()

    os.environ["RUST_LOG"] = "warn,fieldmark_worker::shards=debug"
    with tempfile.TemporaryDirectory() as folder:
        make_sets(args.source, Path(folder))
        fieldmark = [args.binary, "--json", f"--store={folder}/store"]
        for times in 1, 10:
            with ExitStack() as stack:
                measure(Servers(fieldmark, Path(folder), stack), times)


if __name__ == "__main__":
    main()
