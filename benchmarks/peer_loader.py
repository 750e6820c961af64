"""PyTorch's DataLoader over class folders, giving uint8 [N, H, W, 3] as ours does."""

import os
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2


def _by_torchvision(path: str) -> torch.Tensor:
    return torchvision.io.decode_image(path, mode="RGB")


def loader(
    root: Path,
    size: int,
    batch_size: int,
    then: list,
    decoder: str = "torchvision",
    repeats: int = 1,
) -> torch.utils.data.DataLoader:
    """`then` are the transforms that follow the central square of `size`."""

    def by_pillow(path: str) -> Image.Image:
        image = Image.open(path)
        image.draft("RGB", (size, size))
        return image.convert("RGB")

    square = v2.Resize(size), v2.CenterCrop(size)
    steps = [*square, *then, v2.PILToTensor(), lambda x: x.permute(1, 2, 0)]
    read = by_pillow if decoder == "pillow" else _by_torchvision
    dataset = torchvision.datasets.ImageFolder(root, v2.Compose(steps), loader=read)
    return torch.utils.data.DataLoader(
        torch.utils.data.ConcatDataset([dataset] * repeats),
        batch_size,
        shuffle=True,
        num_workers=os.cpu_count(),
        multiprocessing_context="fork",
    )
