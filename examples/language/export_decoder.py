"""Exports a language model from PyTorch, with its cache, as a folder for `tosac generate`.

It is for architectures that GenAI's model builder lacks, such as GPT-2. It needs torch and transformers.

    python export_decoder.py openai-community/gpt2 gpt2
"""

import json
import sys
from pathlib import Path

import torch
import transformers


class Step(torch.nn.Module):
    """Takes and gives the cache as plain tensors: each layer's keys, and then its values."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        inputs = {"attention_mask": attention_mask, "position_ids": position_ids, "past_key_values": cache}
        logits = self.model(input_ids, **inputs).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


name, folder = sys.argv[1], Path(sys.argv[2])
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32", attn_implementation="eager")
transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)

tokens = torch.zeros(1, 3, dtype=torch.int64)
layers = model.requires_grad_(False)(tokens, use_cache=True).past_key_values.layers
past = [part for layer in layers for part in (layer.keys, layer.values)]
parts = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
inputs = {"input_ids": {1: "new"}, "attention_mask": {1: "all"}, "position_ids": {1: "new"}}
inputs |= {f"past_key_values.{part}": {2: "past"} for part in parts}
outputs = {"logits": {1: "new"}} | {f"present.{part}": {2: "all"} for part in parts}
torch.onnx.export(
    Step(model).eval(),
    (tokens, torch.ones(1, 6, dtype=torch.int64), torch.arange(3, 6)[None], *past),
    str(folder / "model.onnx"),
    input_names=list(inputs),
    output_names=list(outputs),
    dynamic_axes=inputs | outputs,
    dynamo=False,
)
config = {
    "context_length": model.config.max_position_embeddings,
    "eos_token_id": model.generation_config.eos_token_id,
    "decoder": {"filename": "model.onnx"},
}
(folder / "genai_config.json").write_text(json.dumps({"model": config}, indent=2))
