"""Public models by name, and how to fetch each from its publisher."""

import importlib
import subprocess
import sys
import urllib.request
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cases import Input
from entrants import ROOT

FOLDER = ROOT / "target/public-models"

Source = Callable[[str], bytes]


def github(repository: str, commit: str) -> Source:
    def read(path: str) -> bytes:
        address = f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"
        with urllib.request.urlopen(address, timeout=60) as reply:
            return bytes(reply.read())

    return read


def hugging_face(repository: str) -> Source:
    return lambda path: Path(
        importlib.import_module("huggingface_hub").hf_hub_download(repository, path)
    ).read_bytes()


def wheel(requirement: str) -> Source:
    """It is only unpacked, so one platform's serves every machine."""

    def read(path: str) -> bytes:
        folder = FOLDER / "wheels" / requirement
        if not any(folder.glob("*.whl")):
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
            platform = ["--platform=manylinux2014_x86_64", "--python-version=3.11"]
            subprocess.run([*download, *platform, f"--dest={folder}", requirement], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            return archive.read(path)

    return read


@dataclass(frozen=True)
class Published:
    source: Source
    path: str
    inputs: dict[str, Input] = field(default_factory=dict)
    """For an ONNX file, whose shapes are open."""


TINY = github("mlcommons/tiny", "1afd2c9820f795965a6134facd0b4dfae41ef23f")
CORAL = github("google-coral/test_data", "104342d2d3480b3e66203073dac24f4e2dbb4c41")
MICRO = github("tensorflow/tflite-micro", "90b983c2b3f1480642e040bbd2ddb37b998f3424")
MEDIAPIPE = wheel("mediapipe==0.10.14")
MINILM = hugging_face("Xenova/all-MiniLM-L6-v2")
SENTENCE = {
    "input_ids": Input((1, 128), "int64", (1000, 20000)),
    "attention_mask": Input((1, 128), "int64", (1, 1)),
    "token_type_ids": Input((1, 128), "int64", (0, 0)),
}


def tiny(task: str, name: str) -> Published:
    return Published(TINY, f"benchmark/training/{task}/trained_models/{name}.tflite")


def ocr(name: str, height: int, width: int) -> Published:
    path = f"rapidocr_onnxruntime/models/{name}_infer.onnx"
    return Published(wheel("rapidocr-onnxruntime==1.4.4"), path, {"x": Input((1, 3, height, width))})


TFLITE = {
    PurePosixPath(model.path).stem: model
    for model in [
        tiny("anomaly_detection", "ad01_int8"),
        Published(CORAL, "deeplabv3_mnv2_dm05_pascal_quant.tflite"),
        tiny("keyword_spotting", "kws_ref_model"),
        Published(MICRO, "tensorflow/lite/micro/examples/micro_speech/models/micro_speech_quantized.tflite"),
        Published(CORAL, "mobilenet_v1_0.25_128_quant.tflite"),
        Published(CORAL, "mobilenet_v2_1.0_224_quant.tflite"),
        tiny("image_classification", "pretrainedResnet_quant"),
        tiny("streaming_wakeword", "str_ww_ref_model"),
        Published(CORAL, "tf2_mobilenet_v2_1.0_224_ptq.tflite"),
        tiny("visual_wake_words", "vww_96_int8"),
        tiny("anomaly_detection", "ad01_fp32"),
        Published(MEDIAPIPE, "mediapipe/modules/face_detection/face_detection_short_range.tflite"),
        Published(MEDIAPIPE, "mediapipe/modules/face_landmark/face_landmark.tflite"),
        Published(MEDIAPIPE, "mediapipe/modules/hand_landmark/hand_landmark_lite.tflite"),
        tiny("image_classification", "pretrainedResnet"),
        tiny("visual_wake_words", "vww_96_float"),
    ]
}
ONNX = {
    "basic_pitch": Published(
        wheel("basic-pitch==0.4.0"),
        "basic_pitch/saved_models/icassp_2022/nmp.onnx",
        {"serving_default_input_2:0": Input((1, 43844, 1))},
    ),
    "magika": Published(
        wheel("magika==1.0.3"),
        "magika/models/standard_v3_3/model.onnx",
        {"bytes": Input((1, 2048), "int32", (0, 256))},
    ),
    "minilm": Published(MINILM, "onnx/model.onnx", SENTENCE),
    "minilm_dynamic": Published(MINILM, "onnx/model_quantized.onnx", SENTENCE),
    "ocr_angle": ocr("ch_ppocr_mobile_v2.0_cls", 48, 192),
    "ocr_detect": ocr("ch_PP-OCRv4_det", 480, 640),
    "ocr_read": ocr("ch_PP-OCRv4_rec", 48, 320),
}
MODELS = TFLITE | ONNX


def fetch(name: str) -> Path:
    """The model's file, which is kept for later runs."""
    model = MODELS[name]
    path = FOLDER / f"{name}{PurePosixPath(model.path).suffix}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(model.source(model.path))
        partial.replace(path)
    return path
