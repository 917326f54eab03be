"""The PyTorch peer: fine-tunes timm's ResNet-18 on zoom crops, and prints JSON.

It reads the CSV that `fieldmark inspect --out` writes, so both sides see the same
pictures, labels and boxes. Its first steps are left out of its time; ours are not.
"""

import argparse
import csv
import json
import math
import random
import time
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import pil_to_tensor

WARM_UP_STEPS = 3
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1) * 255
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1) * 255

Box = tuple[float, float, float, float]


@dataclass
class Sample:
    path: Path
    label: int
    box: Box | None


def zoom_window(size: tuple[int, int], box: Box | None, training: bool) -> Box:
    x1, y1, x2, y2 = box or (0, 0, *size)
    width, height = x2 - x1, y2 - y1

    def jitter(reach: float) -> float:
        return random.uniform(-reach, reach) if training else 0.0

    side = math.sqrt(width * height) * (random.uniform(0.75, 1.3) if training else 1.05)
    stretch = math.sqrt(math.sqrt(width / height) * math.exp(jitter(0.29)))
    wide, high = min(side * stretch, size[0]), min(side / stretch, size[1])
    left = min(max((x1 + x2 - wide) / 2 + jitter(0.12) * width, 0), size[0] - wide)
    top = min(max((y1 + y2 - high) / 2 + jitter(0.12) * height, 0), size[1] - high)
    return left, top, min(left + wide, size[0]), min(top + high, size[1])


class Crops(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, samples: list[Sample], side: int, training: bool) -> None:
        self.samples, self.side, self.training = samples, side, training

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        sample = self.samples[index]
        picture = Image.open(sample.path).convert("RGB")
        window = zoom_window(picture.size, sample.box, self.training)
        crop = picture.resize((self.side, self.side), Image.Resampling.BILINEAR, window)
        if self.training and random.random() < 0.5:
            crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return pil_to_tensor(crop), sample.label


def read_splits(source: Path, table: Path) -> tuple[dict[str, list[Sample]], int]:
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    classes = sorted({row["label"] for row in rows})
    splits: dict[str, list[Sample]] = {}
    for row in rows:
        box = None
        if row["x1"]:
            x1, y1, x2, y2 = (float(row[key]) for key in ("x1", "y1", "x2", "y2"))
            box = x1, y1, x2, y2
        sample = Sample(source / row["image"], classes.index(row["label"]), box)
        splits.setdefault(row["split"], []).append(sample)
    return splits, len(classes)


def normalise(pixels: torch.Tensor) -> torch.Tensor:
    floats = pixels.to(torch.float32, memory_format=torch.channels_last)
    return floats.sub_(MEAN).div_(DEVIATION)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    parser.add_argument("--loaders", type=int, default=0, help="DataLoader processes")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--test", action="store_true", help="also report top-1")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    splits, classes = read_splits(args.source, args.table)
    loader = DataLoader(
        Crops(splits["train"], args.size, training=True),
        args.batch,
        shuffle=True,
        num_workers=args.loaders,
        persistent_workers=args.loaders > 0,
        # A second shape would be compiled again, inside the timed steps.
        drop_last=args.compile,
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    model = model.to(memory_format=torch.channels_last)
    forward = torch.compile(model) if args.compile else model
    optimizer = torch.optim.AdamW(
        model.parameters(), args.lr, weight_decay=0.05, fused=True
    )
    steps = args.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, steps)
    autocast = torch.autocast("cpu", torch.bfloat16, args.precision == "bf16")

    images, start = 0, time.perf_counter()
    batches = (batch for _ in range(args.epochs) for batch in loader)
    for step, (pixels, labels) in enumerate(batches, 1):
        with autocast:
            logits = forward(normalise(pixels))
            loss = torch.nn.functional.cross_entropy(
                logits, labels, label_smoothing=0.1
            )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        images += len(labels)
        if step == WARM_UP_STEPS:
            images, start = 0, time.perf_counter()
    result = {"images_per_second": images / (time.perf_counter() - start)}

    if args.test:
        model.eval()
        right = 0
        tests = DataLoader(Crops(splits["test"], args.size, training=False), args.batch)
        with torch.inference_mode(), autocast:
            for pixels, labels in tests:
                views = [normalise(pixels), normalise(pixels.flip(3))]
                front, back = (model(view).float().softmax(1) for view in views)
                right += int(((front + back).argmax(1) == labels).sum())
        result["top1"] = right / len(splits["test"])
    print(json.dumps(result))


if __name__ == "__main__":
    main()
