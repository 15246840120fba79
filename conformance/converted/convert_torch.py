"""Exports PyTorch models with seeded random weights to .tflite. Needs `litert-torch` and `torchvision`.

python convert_torch.py DIR resnet18 attention

Beside each NAME.tflite go an input, NAME.input.npy, and PyTorch's result for it, NAME.output.npy.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch
import torchvision


def resnet18() -> tuple[Any, Any]:
    model = torchvision.models.resnet18()
    # A pass in training mode gives the batch norms statistics other than their initial 0 and 1.
    model(torch.randn(2, 3, 224, 224))
    return model, torch.randn(1, 3, 224, 224)


def attention() -> tuple[Any, Any]:
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)
    return torch.nn.Sequential(layer, torch.nn.GroupNorm(4, 16)), torch.randn(1, 16, 64)


MODELS: dict[str, Callable[[], tuple[Any, Any]]] = {"resnet18": resnet18, "attention": attention}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", choices=MODELS, nargs="+")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        torch.manual_seed(0)
        model, sample = MODELS[name]()
        model.eval()
        np.save(arguments.folder / f"{name}.input.npy", sample.numpy())
        np.save(arguments.folder / f"{name}.output.npy", model(sample).detach().numpy())
        litert_torch.convert(model, (sample,)).export(str(arguments.folder / f"{name}.tflite"))


if __name__ == "__main__":
    main()
