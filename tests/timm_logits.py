"""Saves pretrained models and what timm makes of them, for fieldmark-cnn's tests.

python tests/timm_logits.py OUT_DIR
FIELDMARK_TIMM_LOGITS=OUT_DIR cargo test -p fieldmark-cnn --test api -- --ignored

For each model it writes NAME.safetensors, NAME.pixels (u8, [images, 224, 224, 3]) and
NAME.features (little-endian f32, [images, width]); for a ResNet also NAME.logits
([images, 1000]). OUT_DIR should be an absolute path.
"""

import argparse
import shutil
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

RESNETS = ("resnet18", "resnet34", "resnet50")
IMAGES = 3
SIDE = 224
PATCH = 14
# From Hugging Face's names for DINOv2 to timm's.
RENAMINGS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def draw_pictures() -> torch.Tensor:
    """Noise with detail at every scale, as photos have: u8 [images, 3, side, side]."""
    generator = torch.Generator().manual_seed(0)
    pictures = torch.zeros(IMAGES, 3, SIDE, SIDE)
    for cells in (4, 14, 56, SIDE):
        noise = torch.randn(IMAGES, 3, cells, cells, generator=generator) / cells**0.5
        pictures += torch.nn.functional.interpolate(noise, size=SIDE, mode="bilinear")
    return (128 + 120 * pictures).clamp(0, 255).to(torch.uint8)


def dinov2_of(file: str) -> torch.nn.Module:
    """timm's transformer, with positions resized as Hugging Face's Dinov2Model does."""
    tensors = load_file(file)
    del tensors["embeddings.mask_token"]
    state = {}
    for name in [name for name in tensors if ".query." in name]:
        parts = (name.replace("query", part) for part in ("query", "key", "value"))
        tensors[name] = torch.cat([tensors.pop(part) for part in parts])
    for name, tensor in tensors.items():
        for old, new in RENAMINGS.items():
            name = name.replace(old, new)
        state[name] = tensor
    first, grid = state["pos_embed"][:, :1], state["pos_embed"][:, 1:]
    grid = grid.mT.unflatten(2, (37, 37))
    grid = torch.nn.functional.interpolate(grid, size=SIDE // PATCH, mode="bicubic")
    state["pos_embed"] = torch.cat([first, grid.flatten(2).mT], dim=1)
    model: torch.nn.Module = timm.create_model(
        "vit_small_patch14_dinov2", img_size=SIDE
    )
    model.load_state_dict(state)
    return model.eval()


def normalise(pictures: torch.Tensor) -> torch.Tensor:
    mean = torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    deviation = torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    return (pictures / 255 - mean) / deviation


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Saves models and timm's outputs.")
    parser.add_argument("out_dir", type=Path)
    folder: Path = parser.parse_args().out_dir
    folder.mkdir(parents=True, exist_ok=True)
    pictures = draw_pictures()

    def write(name: str, **tensors: torch.Tensor) -> None:
        tensors["pixels"] = pictures.permute(0, 2, 3, 1)
        for ending, tensor in tensors.items():
            (folder / f"{name}.{ending}").write_bytes(tensor.numpy().tobytes())

    for name in RESNETS:
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
        save_file(model.state_dict(), folder / f"{name}.safetensors")
        maps = model.forward_features(normalise(pictures))
        write(name, features=maps.mean((2, 3)), logits=model.forward_head(maps))
    file = hf_hub_download("facebook/dinov2-small", "model.safetensors")
    shutil.copyfile(file, folder / "dinov2-small.safetensors")
    write("dinov2-small", features=dinov2_of(file)(normalise(pictures)))


if __name__ == "__main__":
    main()
