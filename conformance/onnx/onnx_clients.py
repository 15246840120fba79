"""Runs a published package, unchanged, and prints its answers: `onnx_clients.py CLIENT onnxruntime|tosac`."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

ROOT = Path(__file__).resolve().parents[2]


def rapidocr():
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (520, 150), "white")
    for top, line in ((15, "Invoice 4821 is due in March"), (85, "Total 317.50")):
        ImageDraw.Draw(page).text((10, top), line, "black", font_size=34)
    found, _ = RapidOCR(det_limit_side_len=160)(np.array(page))
    return [text for _, text, _ in found], [[*np.ravel(box) / 520, score] for box, _, score in found]


def magika():
    from magika import Magika

    files = ["README.md", "Cargo.toml", "python/tosac/interpreter.py", "examples/digits/seven.png"]
    results = Magika().identify_paths([ROOT / name for name in files])
    return [str(result.output.label) for result in results], [result.score for result in results]


def speech():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json")))
    (chunk,) = voice.synthesize("The train leaves at nine.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return chunk.audio_float_array


def piper():
    return [len(samples := speech())], samples.tolist()


def silero():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    # A voice that rises and falls, between two silences.
    time = np.arange(16000) / 16000
    phase = 2 * np.pi * (120 * time + 3 * np.sin(2 * np.pi * 3 * time))
    weights = {n: np.exp(-(((120 * n - 700) / 250) ** 2)) + 0.4 / n for n in range(1, 25)}
    voice = 0.1 * np.sin(np.pi * 3 * time) ** 2 * sum(w * np.sin(n * phase) for n, w in weights.items())
    sound, model = torch.from_numpy(np.pad(voice, 8000).astype("f")), load_silero_vad(onnx=True)
    return [get_speech_timestamps(sound, model)], model.audio_forward(sound, 16000).tolist()


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    sentences = ["A cat sleeps.", "Invoices are due in March, or earlier if agreed.", "Hello"]
    vectors = TextEmbedding(name, cache_dir=".").embed(sentences, batch_size=2)
    return [len(sentences)], [vector.tolist() for vector in vectors]


if __name__ == "__main__":
    if sys.argv[2] == "tosac":
        import tosac

        tosac.replace_runtimes()
    words, numbers = globals()[sys.argv[1]]()
    used = sys.modules["onnxruntime"].InferenceSession.__module__.split(".")[0]
    print(json.dumps({"runtime": used, "words": words, "numbers": np.array(numbers, float).tolist()}))
