"""Times one one-thread worker and two through MinIO, and DDP beside them.

MinIO must be on the PATH. Run it on a quiet Linux machine.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from servers import Servers, torchrun, wait_until
from train import HERE, json_of

BATCH = 128
STEPS = 8
SETTINGS = {
    "an exchange at every step": [f"--batch={BATCH}"],
    "local steps": ["--batch=32", "--lanes=2", "--sync-every=8"],
}


def report(what: str, one: float, two: float) -> None:
    print(f"{what}: {one:.1f} and {two:.1f} images/s, {two / one:.2f}x", flush=True)


def ddp(processes: int, folder: Path, words: list[str]) -> float:
    """Returns images a second, without the first step."""
    with torchrun(processes, folder, words) as step:
        start = wait_until(lambda: step() >= 1)
        return 3 * BATCH / (wait_until(lambda: step() >= 4) - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help=f"a folder of over {STEPS * BATCH} photos")
    parser.add_argument("--binary", default=str(HERE / "../target/release/fieldmark"))
    parser.add_argument("--size", default="224")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), Path(name, "set.csv")
        fieldmark = [args.binary, "--json", "--store=s3://bucket"]
        speeds: dict[str, list[float]] = {what: [] for what in SETTINGS}
        with ExitStack() as stack:
            servers = Servers(fieldmark, folder, stack)
            servers.start_minio()
            servers.start_coordinator()
            pack = [*fieldmark, "pack", args.source, "--name=set"]
            json_of(pack)
            json_of([*fieldmark, "inspect", "set", f"--out={table}"])
            # Whole batches, and next to nothing to test.
            header, *rows = table.read_text().replace(",test,", ",train,").splitlines()
            last = rows[-1].replace(",train,", ",test,")
            table.write_text("\n".join([header, *rows[: STEPS * BATCH], last]))
            json_of([*pack, f"--annotations={table}"])
            for workers in 1, 2:
                servers.start_worker()
                for number, (what, flags) in enumerate(SETTINGS.items()):
                    train = ["train", "set", f"--name={workers}-{number}", "--epochs=1"]
                    train += ["--weights=none", f"--min-workers={workers}", *flags]
                    job = json_of([*fieldmark, *train, f"--size={args.size}"])
                    speeds[what].append(job["images_per_second"])
        for what, (one, two) in speeds.items():
            report(f"fieldmark in {job['precision']}, {what}", one, two)
        words = [args.source, str(table), args.size, str(BATCH), job["precision"]]
        report("DDP", ddp(1, folder, words), ddp(2, folder, words))


if __name__ == "__main__":
    main()
