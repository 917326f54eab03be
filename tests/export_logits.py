"""Prints ONNX Runtime's logits for an exported folder, and timm's if it has the model.

PIXELS is a file of u8 [images, side, side, 3].
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from safetensors.torch import load_file


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pixels", type=Path)
    args = parser.parse_args()
    export = json.loads((args.folder / "fieldmark.json").read_text())["body"]
    given, name = export["network"]["input"], export["network"]["settings"]["model"]
    side = given["side"]
    pixels = np.fromfile(args.pixels, np.uint8).reshape(-1, side, side, 3)
    images = (pixels / given["divide_by"] - given["mean"]) / given["std"]
    images = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")

    session = onnxruntime.InferenceSession(args.folder / "model.onnx")
    logits = [session.run(["logits"], {"images": images})[0]]
    if name != "alexnet":
        model = timm.create_model(name, num_classes=len(export["classes"])).eval()
        model.load_state_dict(load_file(args.folder / "model.safetensors"), strict=True)
        logits.append(model(torch.from_numpy(images)).numpy())
    print(json.dumps([each.ravel().tolist() for each in logits]))


if __name__ == "__main__":
    main()
