"""Write exports.zip: small Keras models with random weights, as TensorFlow's converter gives them.

The tests need no TensorFlow. To add a model, run this file where it is installed. The archive was
last written with TensorFlow 2.22 and Keras 3.16.
"""

import zipfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def mlp(x):
    x = layers.BatchNormalization()(layers.Dense(64)(layers.Flatten()(x)))
    x = layers.Dense(20, activation="relu", name="hidden")(layers.Dropout(0.1)(layers.ReLU()(x)))
    return layers.Dense(4, activation="softmax", name="scores")(x)


def cnn(x):
    x = layers.Conv2D(6, (3, 2), (2, 1), "same", activation="relu")(x)
    x = layers.MaxPooling2D((2, 3), 2, "same")(x)
    x = layers.ZeroPadding2D(((0, 1), (2, 1)))(x)
    x = layers.DepthwiseConv2D(3, depth_multiplier=2, activation="relu")(x)
    x = layers.Conv2D(4, 2, padding="same", groups=2, activation="relu")(x)
    x = layers.Cropping2D(((1, 0), (0, 1)))(x)
    return layers.Dense(3)(layers.Flatten()(x))


def branches(x):
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(layers.Rescaling(2.0, -0.5)(x))
    y = layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(x)
    x = layers.ReLU()(layers.Add()([x, layers.BatchNormalization()(y)]))
    y = layers.AveragePooling2D(3, 1, "same")(x)
    x = layers.Conv2D(5, 1, activation="relu")(layers.Concatenate()([x, y]))
    x = layers.Subtract()([layers.GlobalMaxPooling2D()(x), layers.GlobalAveragePooling2D()(x)])
    return layers.Dense(2, activation="sigmoid")(x)


def signal(x):
    x = layers.Conv1D(6, 5, 2, "same", activation="relu")(layers.Permute((2, 1))(x))
    x = layers.Conv1D(5, 3, padding="causal", activation="relu")(layers.MaxPooling1D()(x))
    x = layers.Dense(4, activation="relu")(layers.AveragePooling1D(2)(x))
    return layers.Dense(3, activation="log_softmax")(layers.GlobalAveragePooling1D()(x))


def dilated(x):
    x = layers.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    x = layers.Conv1D(4, 3, padding="same", dilation_rate=3, activation="relu")(x)
    return layers.Dense(3)(layers.Flatten()(x))


def relatives(x):
    x = layers.ReLU(6.0)(layers.Conv2D(4, 3)(layers.Rescaling(12.0)(x)))
    x = layers.LeakyReLU(0.2)(layers.Conv2D(4, 3)(x))
    x = layers.PReLU("random_normal", shared_axes=(1, 2))(layers.Conv2D(3, 1)(x))
    x = layers.ReLU(1.5)(layers.Dense(12)(layers.Flatten()(x)))
    return layers.Dense(3, activation="tanh")(ops.clip(layers.Dense(8)(x * 3), -1.0, 1.0))


def decoder(x):
    x = layers.Reshape((2, 3, 2))(layers.Dense(12, activation="relu")(x))
    x = layers.Conv2DTranspose(3, (3, 4), 2, "same", activation="relu")(x)
    x = layers.Conv2D(3, 3, padding="same", activation="relu")(layers.UpSampling2D((2, 1))(x))
    return layers.Conv2DTranspose(1, (2, 3), (3, 2))(x)


def signal_decoder(x):
    x = layers.UpSampling1D()(layers.Conv1D(3, 3, activation="relu")(x))
    return layers.Conv1DTranspose(2, 3, 2, "same")(x)


def any_size(x):
    x = layers.Conv2D(4, 3, 2, "same", activation="relu")(x)
    return layers.Dense(3)(layers.GlobalAveragePooling2D()(x))


def heads(x):
    x = layers.Dense(16, activation="relu")(x)
    return [layers.Dense(3)(x), layers.Dense(2, activation="elu")(x), layers.Dense(5)(x)]


MODELS = {
    mlp: ((4, 5), "float int8 uint8 int16 inside float16 hybrid batch"),
    cnn: ((12, 9, 3), "float int8 batch"),
    branches: ((7, 8, 2), "float int8"),
    signal: ((2, 40), "float int8"),
    dilated: ((17, 2), "float int8"),
    relatives: ((7, 7, 1), "float int8"),
    decoder: ((5,), "float int8"),
    signal_decoder: ((8, 2), "float int8"),
    any_size: ((None, None, 2), "float"),
    heads: ((6,), "float"),
}


def exported(body, shape, form):
    keras.utils.clear_session()
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = keras.Input(shape, batch_size=4 if form == "batch" else None)
    model = keras.Model(x, body(x))
    for weight in model.weights:
        if weight.ndim == 1:  # Biases and statistics start at 0 or 1, which would hide faults.
            weight.assign_add(rng.uniform(-0.1, 0.2, weight.shape))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if form not in ("float", "batch"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form in ("int8", "uint8", "int16", "inside"):
        samples = rng.uniform(-1, 2, (200, 1, 1, *shape)).astype(np.float32)
        converter.representative_dataset = lambda: map(list, samples)
    if form in ("int8", "uint8", "int16"):
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(form)
    if form == "int16":
        sixteen = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [sixteen]
    return converter.convert()


if __name__ == "__main__":
    with zipfile.ZipFile(Path(__file__).with_name("exports.zip"), "w", zipfile.ZIP_LZMA) as archive:
        for body, (shape, forms) in MODELS.items():
            for form in forms.split():
                archive.writestr(f"{body.__name__}-{form}.tflite", exported(body, shape, form))
