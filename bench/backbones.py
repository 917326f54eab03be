"""Times frozen backbones in fieldmark and in tuned PyTorch, and prints the ratios.

Both sides turn RGB bytes in memory into vectors, on every core, and report their median
pass. Build with `cargo build --release -p fieldmark-cnn --example backbone`, and run
this on a quiet Linux machine.
"""

import argparse
import copy
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from peer import normalise
from torch.fx.experimental.optimization import fuse
from train import HERE, PEER_MALLOC, json_of

SOURCES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2-small": "facebook/dinov2-small",
}
# Freezing lets torch.compile pack the weights once, and fuse into oneDNN's kernels.
PEER_ENVIRONMENT = PEER_MALLOC | {"TORCHINDUCTOR_FREEZING": "1"}
BATCHES = (4, 16)

Forward = Callable[[torch.Tensor], Any]


def peer_model(name: str, side: int) -> torch.nn.Module:
    model: torch.nn.Module
    if name == "dinov2-small":
        # Untrained, which changes no timing. Its attention is PyTorch's fused SDPA.
        model = timm.create_model("vit_small_patch14_dinov2", img_size=side).eval()
    else:
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0)
        model = fuse(model.eval())
    return model


def peer_variants(
    model: torch.nn.Module, is_bf16: bool, compiled: bool
) -> Iterator[tuple[str, Forward]]:
    model = model.to(memory_format=torch.channels_last)
    kind = torch.bfloat16 if is_bf16 else torch.float32
    cast = copy.deepcopy(model).to(kind)
    if is_bf16:
        yield "autocast", torch.autocast("cpu", kind)(model)
    yield "eager", lambda images: cast(images.to(kind))
    if compiled:
        fast = torch.compile(cast, dynamic=False)
        yield "torch.compile", lambda images: fast(images.to(kind))


@torch.no_grad()
def peer_speed(forward: Forward, batch: int, side: int, seconds: float) -> float:
    pixels = torch.randint(256, (batch, side, side, 3), dtype=torch.uint8)
    passes: list[float] = []
    # The first pass only warms up.
    while len(passes) < 4 or sum(passes[1:]) < seconds:
        start = time.perf_counter()
        forward(normalise(pixels.permute(0, 3, 1, 2))).float()
        passes.append(time.perf_counter() - start)
    return batch / statistics.median(passes[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    example = HERE / "../target/release/examples/backbone"
    parser.add_argument("--binary", default=str(example))
    parser.add_argument("--models", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    parser.add_argument(
        "--compile", action="store_true", help="add torch.compile, which takes minutes"
    )
    args = parser.parse_args()
    if not PEER_ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | PEER_ENVIRONMENT)

    for name in args.models:
        file = hf_hub_download(SOURCES[name], "model.safetensors")
        settings = [name, file, args.precision, str(args.size), str(args.seconds)]
        ours = json_of([args.binary, *settings])["images_per_second"]
        print(f"{name:13}fieldmark: {ours:.1f} images/s")
        model, best = peer_model(name, args.size), 0.0
        is_bf16 = args.precision == "bf16"
        for variant, forward in peer_variants(model, is_bf16, args.compile):
            for batch in BATCHES:
                speed = peer_speed(forward, batch, args.size, args.seconds)
                best = max(best, speed)
                print(f"{name:13}PyTorch, {variant}, by {batch}: {speed:.1f} images/s")
        print(f"{name:13}fieldmark / fastest PyTorch: {ours / best:.2f}x", flush=True)


if __name__ == "__main__":
    main()
