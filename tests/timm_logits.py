"""Saves timm's pretrained ResNets and their logits, for the test `logits_match_timm`.

python tests/timm_logits.py OUT_DIR
FIELDMARK_TIMM_LOGITS=OUT_DIR cargo test -p fieldmark-cnn --test api -- --ignored

For each model it writes NAME.safetensors, NAME.pixels (u8, [images, 224, 224, 3]) and
NAME.logits (little-endian f32, [images, 1000]). OUT_DIR should be an absolute path.
"""

import argparse
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

MODELS = ("resnet18", "resnet34", "resnet50")
IMAGES = 3
SIDE = 224


def draw_pictures() -> torch.Tensor:
    """Noise with detail at every scale, as photos have: u8 [images, 3, side, side]."""
    generator = torch.Generator().manual_seed(0)
    pictures = torch.zeros(IMAGES, 3, SIDE, SIDE)
    for cells in (4, 14, 56, SIDE):
        noise = torch.randn(IMAGES, 3, cells, cells, generator=generator) / cells**0.5
        pictures += torch.nn.functional.interpolate(noise, size=SIDE, mode="bilinear")
    return (128 + 120 * pictures).clamp(0, 255).to(torch.uint8)


def save(name: str, pictures: torch.Tensor, folder: Path) -> None:
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    deviation = torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    with torch.inference_mode():
        logits = model((pictures / 255 - mean) / deviation)
    pixels = pictures.permute(0, 2, 3, 1).numpy()
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    (folder / f"{name}.pixels").write_bytes(pixels.tobytes())
    (folder / f"{name}.logits").write_bytes(logits.numpy().astype("<f4").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description="Saves timm's ResNets and logits.")
    parser.add_argument("out_dir", type=Path)
    folder: Path = parser.parse_args().out_dir
    folder.mkdir(parents=True, exist_ok=True)
    pictures = draw_pictures()
    for name in MODELS:
        save(name, pictures, folder)


if __name__ == "__main__":
    main()
