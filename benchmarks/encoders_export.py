"""Writes MiniLM, ViT and Whisper-tiny's encoder as .onnx and .tflite, in float and with int8 weights.

python3 benchmarks/encoders_export.py FOLDER [NAME...]

NAME.npz holds an input and PyTorch's result. Needs transformers, litert-torch, ai-edge-quantizer, onnx and
onnxruntime.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

TEXT = "The river froze early that year, and the ferry stayed on the far bank until spring. " * 8


def published(name: str) -> tuple[Any, dict[str, Any]]:
    hub = importlib.import_module("transformers")
    if name == "minilm":
        source = "sentence-transformers/all-MiniLM-L6-v2"
        tokens = hub.AutoTokenizer.from_pretrained(source)(TEXT, truncation=True, max_length=128)
        keys = ("input_ids", "attention_mask")
        return hub.AutoModel.from_pretrained(source), {key: torch.tensor([tokens[key]]).int() for key in keys}
    if name == "vit":
        model = hub.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        return model, {"pixel_values": torch.rand(1, 3, 224, 224)}
    model = hub.WhisperModel.from_pretrained("openai/whisper-tiny")
    return model.get_encoder(), {"input_features": torch.rand(1, 80, 3000)}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)[0]


def export(folder: Path, name: str) -> None:
    litert_torch, quantizer, recipes, quantization = map(
        importlib.import_module,
        [
            "litert_torch",
            "ai_edge_quantizer.quantizer",
            "ai_edge_quantizer.recipe",
            "onnxruntime.quantization",
        ],
    )
    torch.manual_seed(0)
    whole, sample = published(name)
    model, inputs, stem = FirstOutput(whole).eval(), tuple(sample.values()), folder / name
    arrays = {key: value.numpy() for key, value in sample.items()}
    np.savez(f"{stem}.npz", **arrays, expected=model(*inputs).detach().numpy())
    torch.onnx.export(model, inputs, f"{stem}.onnx", input_names=list(sample), dynamo=False)
    quantization.quantize_dynamic(f"{stem}.onnx", f"{stem}_int8.onnx", op_types_to_quantize=["MatMul"])
    litert_torch.convert(model, inputs).export(f"{stem}.tflite")
    result = quantizer.Quantizer(f"{stem}.tflite", recipes.dynamic_wi8_afp32()).quantize()
    Path(f"{stem}_int8.tflite").write_bytes(result.quantized_model)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for wanted in sys.argv[2:] or ["minilm", "vit", "whisper"]:
        export(Path(sys.argv[1]), wanted)
