"""Builds Keras models with seeded random weights and converts them to .tflite. Needs `tensorflow-cpu`.

python convert_keras.py DIR transformer:int8 mobilenet_v3_small:int8 resnet50:float
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

PRECISIONS = ("float", "dynamic", "int8")
CALIBRATION_SAMPLES = 4


def transformer(tokens: int = 64, width: int = 128, heads: int = 4, depth: int = 2) -> Any:
    features = keras.Input((tokens, 40), batch_size=1)
    x = layers.Dense(width)(features)
    for _ in range(depth):
        attended = layers.MultiHeadAttention(heads, width // heads)(x, x)
        x = layers.LayerNormalization()(x + attended)
        expanded = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(expanded))
    return keras.Model(features, layers.Dense(32)(layers.GlobalAveragePooling1D()(x)))


def recurrent() -> Any:
    """Keras turns these layers into WHILE loops."""
    features = keras.Input((24, 40), batch_size=1)
    x = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(features)
    return keras.Model(features, layers.Dense(10)(layers.GRU(48)(x)))


def classifier(family: Callable[..., Any]) -> Callable[[], Any]:
    """The image model's logits: a softmax over 1000 random classes would round to a constant."""

    def build() -> Any:
        image = keras.Input((224, 224, 3), batch_size=1)
        return family(input_tensor=image, input_shape=(224, 224, 3), weights=None, classifier_activation=None)

    return build


MODELS: dict[str, Callable[[], Any]] = {
    "transformer": transformer,
    "recurrent": recurrent,
    "mobilenet_v3_small": classifier(keras.applications.MobileNetV3Small),
    "mobilenet_v3_large": classifier(keras.applications.MobileNetV3Large),
    "efficientnet_b0": classifier(keras.applications.EfficientNetB0),
    "resnet50": classifier(keras.applications.ResNet50),
}


def samples(model: Any) -> NDArray[np.float32]:
    """Noise of rising strength: pixel values for an image, otherwise around zero."""
    shape = (CALIBRATION_SAMPLES, *model.input_shape[1:])
    noise = np.random.default_rng(0).uniform(-1, 1, shape)
    noise *= np.linspace(0.4, 1, CALIBRATION_SAMPLES).reshape(-1, *[1] * (len(shape) - 1))
    return np.asarray(127.5 + 127.5 * noise if len(shape) == 4 else noise, np.float32)


def build(name: str) -> Any:
    """The model with biases and batch statistics as training would leave them, so no layer fades to zero."""
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(keras.random.normal(weight.shape, stddev=0.1))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(samples(model), training=True)
    return model


def convert(model: Any, precision: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if precision != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "int8":
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples(model))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def request(text: str) -> tuple[str, str]:
    name, _, precision = text.partition(":")
    if name not in MODELS or precision not in PRECISIONS:
        raise argparse.ArgumentTypeError(f"expected one of {list(MODELS)}, a colon and one of {PRECISIONS}")
    return name, precision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=request, nargs="+", metavar="MODEL:PRECISION")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, precision in arguments.models:
        (arguments.folder / f"{name}_{precision}.tflite").write_bytes(convert(build(name), precision))


if __name__ == "__main__":
    main()
