"""Makes a folder of under 64 MiB in which gpu.py runs on a host with only PyTorch.

First: cargo build --release --workspace --bins --example step
"""

import argparse
import csv
import lzma
import shutil
import tarfile
import tempfile
from pathlib import Path

from PIL import Image
from train import HERE, json_of

SCRIPTS = ["gpu.py", "gpu_peer.py", "peer.py", "servers.py", "train.py"]
COLUMNS = ["image", "label", "split", "x1", "y1", "x2", "y2"]
QUALITY = 55
MOST_BYTES = 32 << 20


def write_photos(fieldmark: Path, source: Path, out: Path) -> None:
    """As many as fit, at their own size, with one table of labels and boxes."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(out, "w") as photos:
        command = [str(fieldmark), "--json", f"--store={folder}/store"]
        table, photo = Path(folder, "set.csv"), Path(folder, "photo.jpg")
        json_of([*command, "pack", str(source), "--name=set"])
        json_of([*command, "inspect", "set", f"--out={table}"])
        with table.open(newline="") as file:
            rows = list(csv.DictReader(file))
        with table.open("w", newline="") as file:
            kept = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
            kept.writeheader()
            for row in rows:
                if photos.offset > MOST_BYTES:
                    break
                picture = Image.open(source / row["image"]).convert("RGB")
                picture.save(photo, quality=QUALITY, optimize=True)
                photos.add(photo, row["image"], filter=without_owner)
                kept.writerow(row)
        photos.add(table, "annotations.csv")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="photos of up to 500 pixels a side")
    parser.add_argument("out", type=Path)
    parser.add_argument("--build", type=Path, default=HERE / "../target/release")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for script in SCRIPTS:
        shutil.copy(HERE / script, args.out)
    for binary in args.build / "fieldmark", args.build / "examples/step":
        (args.out / f"{binary.name}.xz").write_bytes(lzma.compress(binary.read_bytes()))
    write_photos(args.build / "fieldmark", args.source, args.out / "photos.tar")
    size = sum(file.stat().st_size for file in args.out.iterdir())
    print(f"{size / 2**20:.0f} MiB. On the GPU's host: python {args.out.name}/gpu.py")


if __name__ == "__main__":
    main()
