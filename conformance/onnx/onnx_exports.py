"""Writes Hugging Face architectures and samples: `onnx_exports.py FOLDER torchscript|dynamo [published]`.

They have few layers and random weights, since it is the exporter's spelling that is tested. With `published`,
they are whole and trained.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf


class Named(torch.nn.Module):
    def __init__(self, model, names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings)[0]


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 :] = 0
    return {"input_ids": torch.randint(500, (batch, length)), "attention_mask": mask}


def pictures(*shapes):
    return [{"pixel_values": torch.randn(batch, 3, height, width)} for batch, height, width in shapes]


def sound(batch, length, frames=100):
    text = {f"decoder_{key}": value for key, value in tokens(batch, length).items()}
    return {"input_features": torch.randn(batch, 80, frames)} | text


def small_models():
    """Each with its samples, and the open axes of each input."""
    resnet = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 64, 64], "embedding_size": 16}
    samples = pictures((2, 64, 96), (3, 75, 64))
    yield "resnet", hf.ResNetForImageClassification(hf.ResNetConfig(**resnet)), samples, [[0, 2, 3]], {}
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
        "d_model": 48,
    }
    layers |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    backbone = hf.ResNetConfig(**resnet, out_features=["stage4"])
    config = hf.DetrConfig(backbone_config=backbone, num_queries=5, **layers)
    yield "detr", hf.DetrForObjectDetection(config), samples, [[0, 2, 3]], {}
    config = hf.ViTConfig(hidden_size=48, num_hidden_layers=2, intermediate_size=64, image_size=64)
    yield "vit", hf.ViTForImageClassification(config), pictures((2, 64, 64), (3, 64, 64)), [[0]], {}
    config = hf.DistilBertConfig(vocab_size=500, dim=48, n_layers=2, hidden_dim=64)
    yield "distilbert", hf.DistilBertModel(config), [tokens(2, 9), tokens(3, 20)], [[0, 1]] * 2, {}
    special = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(vocab_size=500, max_source_positions=50, **layers, **special)
    whisper = hf.WhisperForConditionalGeneration(config)
    yield "whisper", whisper, [sound(2, 4), sound(1, 7)], [[0], [0, 1], [0, 1]], {"use_cache": False}


def published_models():
    model = hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    yield "vit", model, pictures((2, 224, 224), (1, 224, 224)), [[0]], {}
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sounds = [{"input_features": torch.randn(batch, 80, 3000)} for batch in (2, 1)]
    yield "whisper_encoder", model.get_encoder(), sounds, [[0]], {}
    yield (
        "whisper",
        model,
        [sound(2, 4, 3000), sound(1, 7, 3000)],
        [[0], [0, 1], [0, 1]],
        {"use_cache": False},
    )
    model = hf.DistilBertModel.from_pretrained("distilbert/distilbert-base-uncased")
    yield "distilbert", model, [tokens(2, 9), tokens(3, 20)], [[0, 1]] * 2, {}
    model = hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    yield "resnet", model, pictures((2, 224, 224), (1, 200, 333)), [[0, 2, 3]], {}
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    yield "detr", model, pictures((2, 256, 320), (1, 300, 411)), [[0, 2, 3]], {}


def main(folder: Path, exporter: str, published: bool) -> None:
    torch.manual_seed(0)
    for name, model, samples, axes, settings in published_models() if published else small_models():
        names, path = list(samples[0]), folder / f"{name}_{exporter}.onnx"
        open_axes = {key: {axis: f"axis{axis}" for axis in its} for key, its in zip(names, axes, strict=True)}
        shapes = (tuple(dict.fromkeys(its, torch.export.Dim.DYNAMIC) for its in axes),)
        how = {"dynamic_shapes": shapes} if exporter == "dynamo" else {"dynamic_axes": open_axes}
        module, example = Named(model, names, **settings).eval(), tuple(samples[0].values())
        torch.onnx.export(module, example, path, input_names=names, dynamo=exporter == "dynamo", **how)
        for number, sample in enumerate(samples):
            np.savez(
                path.with_suffix(f".{number}.npz"), **{key: value.numpy() for key, value in sample.items()}
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:] == ["published"])
