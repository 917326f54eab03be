"""Times ResNet-18 training in fieldmark and in tuned PyTorch, and prints the ratios.

Both sides decode the same JPEGs, draw the same kind of crop and use every core.
fieldmark runs as a coordinator and one worker, driven through the command line.
Run it on a quiet Linux machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# Without these, glibc hands PyTorch's buffers back to the kernel at every step.
PEER_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "MALLOC_ARENA_MAX": "1",
}
PEER_VARIANTS = {
    "eager": [],
    "eager, a loader process": ["--loaders", "1"],
    "torch.compile": ["--compile"],
}


def json_of(
    command: list[str], variables: dict[str, str] | None = None
) -> dict[str, Any]:
    environment = os.environ | (variables or {})
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
    return dict(json.loads(done.stdout))


def ours(fieldmark: list[str], name: str, settings: list[str]) -> tuple[float, float]:
    """Returns images a second, and the worker's peak memory in MiB."""
    quiet = subprocess.DEVNULL
    servers = [["coordinator", "--listen", "127.0.0.1:0"], ["worker", "--device=cpu"]]
    coordinator, worker = (
        subprocess.Popen([*fieldmark, *words], stdout=quiet, stderr=quiet)
        for words in servers
    )
    try:
        job = json_of([*fieldmark, "train", "set", "--name", name, *settings])
        status = Path(f"/proc/{worker.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
    finally:
        for server in worker, coordinator:
            server.terminate()
            server.wait()
    return job["images_per_second"], peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder of photos that `fieldmark pack` reads")
    parser.add_argument("--binary", default=str(HERE / "../target/release/fieldmark"))
    parser.add_argument("--size", default="224")
    parser.add_argument("--batch", default="32")
    parser.add_argument("--epochs", default="1")
    parser.add_argument("--precisions", nargs="+", default=["f32", "bf16"])
    args = parser.parse_args()

    speeds: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        fieldmark = [args.binary, "--json", "--store", f"{folder}/store"]
        table = f"{folder}/set.csv"
        json_of([*fieldmark, "pack", args.source, "--name", "set"])
        json_of([*fieldmark, "inspect", "set", "--out", table])
        for precision in args.precisions:
            settings = ["--size", args.size, "--batch", args.batch]
            settings += ["--epochs", args.epochs, "--precision", precision]
            speed, peak = ours(fieldmark, precision, [*settings, "--sampling", "zoom"])
            row = speeds[precision] = {"ours": speed, "peer": 0.0}
            print(f"{precision:5}fieldmark: {speed:.1f} images/s, {peak:.0f} MiB")
            peer = [sys.executable, str(HERE / "peer.py"), args.source, table]
            for variant, flags in PEER_VARIANTS.items():
                result = json_of([*peer, *settings, *flags], PEER_MALLOC)
                speed = result["images_per_second"]
                row["peer"] = max(row["peer"], speed)
                print(f"{precision:5}PyTorch, {variant}: {speed:.1f} images/s")

    for mine, theirs in ("f32", "f32"), ("bf16", "f32"), ("bf16", "bf16"):
        if mine in speeds and theirs in speeds:
            ratio = speeds[mine]["ours"] / speeds[theirs]["peer"]
            print(f"fieldmark {mine} / fastest PyTorch {theirs}: {ratio:.2f}x")


if __name__ == "__main__":
    main()
