"""The PyTorch peer on a GPU: times a ResNet's step, alone and behind a DataLoader.

It runs in bf16, channels-last, with cudnn.benchmark and fused AdamW; eagerly and under
torch.compile; and each of those also with the whole step captured as one CUDA graph.
Pixels travel as pinned bytes on a stream of their own. It prints JSON.
"""

import argparse
import json
import os
import random
import time
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from pathlib import Path

import timm
import torch
from peer import DEVIATION, MEAN, Crops, Sample, read_splits, zoom_window
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler, default_collate
from torchvision.io import ImageReadMode, decode_jpeg, read_file

SIDE = 224
Batch = tuple[Tensor, Tensor]
Step = Callable[[Tensor, Tensor], None]


class TorchvisionCrops(Crops):
    """The same crops without Pillow, cut at whole pixels."""

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        sample = self.samples[index]
        picture = decode_jpeg(read_file(str(sample.path)), ImageReadMode.RGB)
        window = zoom_window((picture.shape[2], picture.shape[1]), sample.box, True)
        left, top, right, bottom = map(round, window)
        part = picture[None, :, top:bottom, left:right]
        crop = torch.nn.functional.interpolate(
            part, (SIDE, SIDE), mode="bilinear", antialias=True
        )[0]
        return crop.flip(2) if random.random() < 0.5 else crop, sample.label


def channels_last(samples: list[tuple[Tensor, int]]) -> object:
    """Both decoders give that layout, so this spares a transposition."""
    return default_collate([(crop.permute(1, 2, 0), label) for crop, label in samples])


def load(crops: Dataset[tuple[Tensor, int]], size: int, batch: int) -> Iterator[Batch]:
    """Never ends, so no epoch's start is timed."""
    sampler = RandomSampler(range(size), replacement=True, num_samples=1 << 40)
    workers = len(os.sched_getaffinity(0))
    loader = DataLoader(
        crops,
        batch,
        sampler=sampler,
        num_workers=workers,
        collate_fn=channels_last,
        pin_memory=True,
    )
    return iter(loader)


def on_gpu(batches: Iterator[Batch]) -> Iterator[Batch]:
    copies, main = torch.Stream(), torch.accelerator.current_stream()
    for pixels, labels in batches:
        with copies:
            batch = pixels.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        main.wait_stream(copies)
        for tensor in batch:
            tensor.record_stream(main)
        yield batch


def make_step(name: str, classes: int, compiled: bool) -> Step:
    model = timm.create_model(name, num_classes=classes)
    model = model.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-3, weight_decay=0.05, fused=True, capturable=True
    )
    mean, deviation = MEAN.cuda(), DEVIATION.cuda()

    def loss_of(pixels: Tensor, labels: Tensor) -> Tensor:
        floats = pixels.permute(0, 3, 1, 2).float()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            logits = model((floats - mean) / deviation)
            return torch.nn.functional.cross_entropy(
                logits, labels, label_smoothing=0.1
            )

    forward = torch.compile(loss_of) if compiled else loss_of

    def step(pixels: Tensor, labels: Tensor) -> None:
        optimizer.zero_grad()
        torch.autograd.backward(forward(pixels, labels))
        optimizer.step()

    return step


def captured(step: Step, inputs: Batch) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(
        graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
    ):
        step(*inputs)

    def replay(pixels: Tensor, labels: Tensor) -> None:
        inputs[0].copy_(pixels)
        inputs[1].copy_(labels)
        graph.replay()

    return replay


def speed(step: Step, batches: Iterator[Batch], warm_up: int, seconds: float) -> float:
    """Images a second. The warm-up must use up what a loader has queued."""
    for batch in islice(batches, warm_up):
        step(*batch)
    torch.cuda.synchronize()
    images, start, queued = 0, time.perf_counter(), []
    while time.perf_counter() - start < seconds:
        pixels, labels = next(batches)
        step(pixels, labels)
        images += len(labels)
        queued.append(torch.accelerator.current_stream().record_event())
        if len(queued) > 4:
            queued.pop(0).synchronize()
    torch.cuda.synchronize()
    return images / (time.perf_counter() - start)


def fastest_loader(
    samples: list[Sample], batch: int, queued: int
) -> tuple[dict[str, float], Crops]:
    kinds = {"Pillow": Crops, "torchvision": TorchvisionCrops}
    crops = {name: kind(samples, SIDE, True) for name, kind in kinds.items()}
    speeds = {
        name: speed(lambda *_: None, load(of, len(samples), batch), queued, 2)
        for name, of in crops.items()
    }
    return speeds, crops[max(speeds, key=speeds.__getitem__)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("model")
    parser.add_argument("batch", type=int)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--compile-only", action="store_true", help="fill the cache")
    args = parser.parse_args()

    # The default stream cannot be captured.
    torch.accelerator.set_stream(torch.Stream())
    torch.backends.cudnn.benchmark = not args.compile_only
    splits, classes = read_splits(args.source, args.source / "annotations.csv")
    samples, shape = splits["train"], (args.batch, SIDE, SIDE, 3)
    pixels = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    inputs = pixels, torch.randint(classes, (args.batch,), device="cuda")
    if args.compile_only:
        make_step(args.model, classes, compiled=True)(*inputs)
        print("{}")
        return

    queued = 2 * len(os.sched_getaffinity(0))
    loaders, crops = fastest_loader(samples, args.batch, queued)
    alone, loaded = {}, {}
    for name in "eager", "compiled":
        step = make_step(args.model, classes, name == "compiled")
        alone[name] = speed(step, repeat(inputs), 3, 0.5)
        replay = captured(step, inputs)
        alone[f"{name}, graph"] = speed(replay, repeat(inputs), 3, 0.5)
        best = replay if alone[f"{name}, graph"] > alone[name] else step
        batches = on_gpu(load(crops, len(samples), args.batch))
        loaded[name] = speed(best, batches, 2 * queued, args.seconds)
        del batches
    print(json.dumps({"loader": loaders, "step": alone, "training": loaded}))


if __name__ == "__main__":
    main()
