"""Transcribes up to 30 seconds of speech with Whisper. It needs soundfile, scipy, torch and transformers.

PyTorch only exports the model, on the first run.

    python transcribe.py speech.wav
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import torch
import tosac.onnxruntime
import transformers

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("file", type=Path)
parser.add_argument("--model", default="openai/whisper-tiny", help="its name on Hugging Face")
parser.add_argument("--language", default="en")
arguments = parser.parse_args()

sound, rate = soundfile.read(arguments.file, always_2d=True)
if len(sound) > 30 * rate:
    parser.error(f"{arguments.file} is longer than 30 seconds")
processor = transformers.WhisperProcessor.from_pretrained(
    arguments.model, language=arguments.language, task="transcribe"
)
sound = scipy.signal.resample_poly(sound.mean(axis=1), 16000, rate)
features = processor(sound, sampling_rate=16000, return_tensors="np").input_features


class Decoder(torch.nn.Module):
    """The logits that follow the token at `last`."""

    def __init__(self, whisper):
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens, last, speech):
        mask = torch.ones_like(tokens)
        hidden = self.whisper.model.decoder(tokens, mask, encoder_hidden_states=speech, use_cache=False)[0]
        return self.whisper.proj_out(hidden[0, last])


def export(folder: Path) -> None:
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(
        arguments.model, dtype="float32", attn_implementation="eager"
    )
    folder.mkdir(exist_ok=True)
    torch.onnx.export(
        whisper.model.encoder,
        torch.tensor(features),
        folder / "encoder.onnx",
        input_names=["features"],
        dynamo=False,
    )
    speech = torch.zeros(1, whisper.config.max_source_positions, whisper.config.d_model)
    example = torch.zeros(1, 4, dtype=torch.int64), torch.tensor([0]), speech
    names = {"input_names": ["tokens", "last", "speech"], "dynamic_axes": {"tokens": {1: "length"}}}
    torch.onnx.export(Decoder(whisper).eval(), example, folder / "decoder.onnx", **names, dynamo=False)


folder = Path(arguments.model.replace("/", "--"))
if not (folder / "decoder.onnx").exists():
    export(folder)
encoder, decoder = (
    tosac.onnxruntime.InferenceSession(folder / f"{it}.onnx") for it in ("encoder", "decoder")
)

speech = encoder.run(None, {"features": features})[0]
tokens = list(processor.tokenizer.prefix_tokens)
while tokens[-1] != processor.tokenizer.eos_token_id and len(tokens) < 448:
    # Each length is compiled once, so few lengths are quicker than many.
    padded = np.pad(tokens, (0, -len(tokens) % 32))[None]
    logits = decoder.run(None, {"tokens": padded, "last": np.array([len(tokens) - 1]), "speech": speech})[0]
    tokens.append(int(logits.argmax()))
print(processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip())
