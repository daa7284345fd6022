"""The registry of encoder architectures, and the construction of their Keras models."""

from collections.abc import Mapping

import keras
from keras import KerasTensor

from offline_rep.core.specs import Field
from offline_rep.encoders.inputs import apply_encoder
from offline_rep.utils.errors import InputError
from offline_rep.utils.keras_warnings import ignore_input_name_warning
from offline_rep.utils.registry import Registry

# Each entry maps float32 images [B, H, W, C] in [0, 1] to features [B, D]. An entry decorated with
# `reads_fields` takes the dictionary of all fields instead.
ENCODERS: Registry[KerasTensor] = Registry("encoder")


def build_model(name: str, fields: Mapping[str, Field]) -> keras.Model:
    """Builds the encoder that is registered as `name`.

    Args:
        name: A name in `ENCODERS`.
        fields: The observation's fields, after frame stacking and augmentation.

    Returns:
        A model from a dictionary of float32 fields, [B, ...], to features [B, D].

    Raises:
        InputError: If the encoder does not support `fields`.
    """
    architecture = ENCODERS[name]
    has_images = any(field.is_image for field in fields.values())
    if not (has_images or hasattr(architecture, "reads_fields")):
        raise InputError(f"The encoder {name!r} takes images. Use `encoder='mlp'` for vectors.")
    inputs = {key: keras.Input(field.shape) for key, field in sorted(fields.items())}
    features = apply_encoder(architecture, inputs)
    with ignore_input_name_warning():
        return keras.Model(inputs, features)


def check_image_size(encoder_name: str, images: KerasTensor, min_size: int) -> None:
    """Raises `InputError` if a side of `images`, [B, H, W, C], is shorter than `min_size`."""
    height, width = images.shape[1:3]
    if min(height, width) < min_size:
        raise InputError(
            f"The encoder {encoder_name!r} needs images of at least {min_size} pixels a side, "
            f"not {height} by {width}. Choose another `encoder`, or add @resize_and_crop() to "
            "`Agent.augmentations`."
        )
