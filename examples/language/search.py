"""Finds the lines of a file that are nearest in meaning to a question.

It needs huggingface_hub and tokenizers.

python search.py "Does it need a C compiler?" README.md
"""

import argparse
from pathlib import Path

import numpy as np
import tosac.onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("question")
parser.add_argument("file", type=Path)
parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="its name on Hugging Face")
arguments = parser.parse_args()

session = tosac.onnxruntime.InferenceSession(hf_hub_download(arguments.model, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
tokenizer.enable_truncation(256)
# Each length is compiled once, so few lengths are quicker than many.
tokenizer.enable_padding(pad_to_multiple_of=32)


def embed(text: str) -> np.ndarray:
    """The mean of the tokens' vectors, with a length of 1."""
    it = tokenizer.encode(text)
    feed = {"input_ids": it.ids, "attention_mask": it.attention_mask, "token_type_ids": it.type_ids}
    vectors = session.run(None, {port.name: np.array([feed[port.name]]) for port in session.get_inputs()})[0]
    total = np.array(it.attention_mask) @ vectors[0]
    return total / np.linalg.norm(total)


question = embed(arguments.question)
lines = filter(None, map(str.strip, arguments.file.read_text(encoding="utf-8-sig").splitlines()))
for score, line in sorted(((embed(line) @ question, line) for line in lines), reverse=True)[:3]:
    print(f"{score:.3f}  {line}")
