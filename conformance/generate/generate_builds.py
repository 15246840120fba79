"""Runs GenAI's model builder on small random models: `generate_builds.py FOLDER PRECISION NAME...`."""

import runpy
import sys
import tempfile
from pathlib import Path

SMALL = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"max_position_embeddings": 512, "vocab_size": 288, "initializer_range": 0.1}
SMALL |= {f"{name}_token_id": 257 for name in ("bos", "eos", "pad")}
GROUPED = {"num_key_value_heads": 2}
WINDOWED = GROUPED | {"sliding_window": 40, "head_dim": 64}

# By their names in `transformers`.
ARCHITECTURES = {
    "Qwen2": GROUPED,
    "Qwen3": GROUPED | {"head_dim": 64},
    "Mistral": WINDOWED,
    "Gemma2": WINDOWED,
    "Phi": {"partial_rotary_factor": 0.5},
    "Phi3": GROUPED | {"original_max_position_embeddings": 512},
    "Granite": GROUPED | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0},
}


def main(folder: Path, precision: str, names: list[str]) -> None:
    import torch
    import transformers
    from generate_decoders import TEMPLATE, byte_level_tokenizer
    from tokenizers import Tokenizer

    words = Tokenizer.from_str(byte_level_tokenizer())
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = TEMPLATE
    for name in names:
        torch.manual_seed(0)
        config = getattr(transformers, f"{name}Config")(**SMALL | ARCHITECTURES[name])
        model = transformers.AutoModelForCausalLM.from_config(config)
        # Biases start at 0 and norms at 1, where leaving them out would go unnoticed.
        for vector in (it for it in model.parameters() if it.ndim == 1):
            vector.data += 0.1 * torch.randn_like(vector)
        with tempfile.TemporaryDirectory() as source:
            model.save_pretrained(source)
            tokenizer.save_pretrained(source)
            sys.argv[1:] = ["-i", source, "-o", str(folder / name), "-c", f"{source}/cache", "-p", precision]
            sys.argv += ["-e", "cpu", "--extra_options", "hf_token=false"]
            runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
