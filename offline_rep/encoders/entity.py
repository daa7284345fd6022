"""Masked self-attention over a set of entities (after Baker et al. 2020)."""

import math

from keras import KerasTensor, layers, ops

from offline_rep.encoders.base import ENCODERS
from offline_rep.encoders.inputs import Inputs, flatten_fields, reads_fields
from offline_rep.nn.layers import make_dense
from offline_rep.utils.checks import check_integer
from offline_rep.utils.errors import InputError


@ENCODERS.register("entity")
@reads_fields(padded=True)
def entity(
    fields: Inputs, mask_field: str = "mask", feature_size: int = 64, num_heads: int = 4
) -> KerasTensor:
    """Permutation-invariant self-attention over a padded set of entities.

    Args:
        fields: Those of shape [B, N, F] describe the entities. The others describe the agent, and
            their embedding is added to each entity's.
        mask_field: The field, [B, N], that is 1 for an entity and 0 for padding; '' if there is no
            padding.
        feature_size: The size of each entity's embedding, and of the output.
        num_heads: The number of attention heads, which must divide `feature_size`.
    """
    check_integer("entity.num_heads", num_heads, 1)
    if feature_size % num_heads:
        raise InputError(
            f"`entity.num_heads = {num_heads}` must divide `entity.feature_size = {feature_size}`."
        )
    entities, agent_fields, mask = _split_fields(fields, mask_field)
    # Padding may hold any value, even one large enough to overflow.
    embedded = make_dense(feature_size)(ops.where(mask[:, :, None] > 0, entities, 0.0))
    if agent_fields:
        embedded += make_dense(feature_size)(flatten_fields(agent_fields))[:, None]
    embedded = layers.LayerNormalization(epsilon=1e-5)(layers.ReLU()(embedded))  # [B, N, E]

    split_heads = layers.Reshape((entities.shape[1], num_heads, -1))
    query, key, value = (
        split_heads(make_dense(feature_size, gain=1.0)(embedded)) for _ in range(3)
    )
    logits = ops.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(feature_size)
    attention = ops.softmax(ops.where(mask[:, None, None, :] > 0, logits, -1e6))
    attended = layers.Reshape(embedded.shape[1:])(ops.einsum("bhqk,bkhd->bqhd", attention, value))
    outputs = embedded + make_dense(feature_size, gain=1.0)(attended)
    masked_sum = ops.einsum("bn,bne->be", mask, layers.LayerNormalization(epsilon=1e-5)(outputs))
    return masked_sum / ops.maximum(ops.sum(mask, axis=1, keepdims=True), 1.0)


def _split_fields(
    fields: Inputs, mask_field: str
) -> tuple[KerasTensor, list[KerasTensor], KerasTensor]:
    """Returns the entities [B, N, F], the fields that describe the agent, and the mask [B, N]."""
    feature_fields = [values for name, values in fields.items() if name != mask_field]
    entity_fields = [values for values in feature_fields if values.ndim == 3]
    agent_fields = [values for values in feature_fields if values.ndim != 3]
    if len({values.shape[1] for values in entity_fields}) != 1:
        shapes = {name: values.shape[1:] for name, values in fields.items()}
        raise InputError(
            "The encoder 'entity' needs fields of shape [N, features], all with the same N. "
            f"The observation's shapes are {shapes}."
        )
    entities = ops.concatenate(entity_fields, axis=-1)
    entity_count = entities.shape[1]
    mask = fields.get(mask_field) if mask_field else ops.ones_like(entities[:, :, 0])
    if mask is None or mask.ndim != 2 or mask.shape[1] % entity_count:
        raise InputError(
            f"The encoder 'entity' needs a padding mask {mask_field!r} of shape [{entity_count}]. "
            "Set `entity.mask_field` to the mask's name, or to '' if there is no padding."
        )
    # In a frame stack, the newest frame's mask comes last.
    return entities, agent_fields, mask[:, -entity_count:]
