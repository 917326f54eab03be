"""The torchrun peer: DDP over gloo, with a checkpoint every ten steps.

Each process writes its id into the folder, and the first also each step that it ends.
"""

import itertools
import os
import sys
from pathlib import Path

import timm
import torch
import torch.distributed as dist
from peer import Crops, normalise, read_splits
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

CHECKPOINT_EVERY = 10


def main() -> None:
    folder, source, table = map(Path, sys.argv[1:4])
    size, batch = map(int, sys.argv[4:6])
    is_mixed = sys.argv[6] == "bf16"
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    (folder / f"pid-{rank}").write_text(str(os.getpid()))
    splits, classes = read_splits(source, table)
    crops = Crops(splits["train"][rank::world], size, training=True)
    loader = DataLoader(crops, len(range(rank, batch, world)), shuffle=True)
    model = timm.create_model("resnet18", num_classes=classes)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    checkpoint, first = folder / "checkpoint.pt", 1
    if checkpoint.exists():
        weights, moments, first = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    shared = DistributedDataParallel(model, gradient_as_bucket_view=True)

    batches = (batch for _ in itertools.count() for batch in loader)
    for step, (pixels, labels) in enumerate(batches, first):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            loss = torch.nn.functional.cross_entropy(shared(normalise(pixels)), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if rank == 0:
            if step % CHECKPOINT_EVERY == 0:
                state = model.state_dict(), optimizer.state_dict(), step + 1
                torch.save(state, folder / "draft.pt")
                (folder / "draft.pt").replace(checkpoint)
            (folder / "draft").write_text(str(step))
            (folder / "draft").replace(folder / "step")


if __name__ == "__main__":
    main()
