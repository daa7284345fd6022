"""Batches from the Reverb server that `offline-rep serve` starts."""

import copy
import json
from collections.abc import Callable
from typing import Any

from offline_rep.core.batch import Batch, SequenceSpec
from offline_rep.core.specs import DataSpec
from offline_rep.data.batch_source import BatchSource
from offline_rep.data.reverb import server
from offline_rep.data.reverb.client import ReverbClient
from offline_rep.data.sampler import Annotations
from offline_rep.utils.errors import InputError


class ReverbBatchSource(BatchSource):
    """The server samples the windows, so `seed` and the batch index have no effect."""

    def __init__(self, address: str):
        self._client = ReverbClient(address)
        self._address, self._table = address, server.TRAIN_TABLE
        description = self._fetch_description()
        self._max_length = description["window"]
        self.spec = DataSpec.from_json(description["spec"])
        self.metadata, self.fingerprint = description["metadata"], description["fingerprint"]
        self.levels, self.summary = description["levels"], description["summary"]
        self.dataset = self.held_out = None
        if server.HELD_OUT_TABLE in description["tables"]:
            self.held_out = held_out = copy.copy(self)
            held_out._table = server.HELD_OUT_TABLE

    def _fetch_description(self) -> dict[str, Any]:
        if not self._client.list_tables().get(server.DESCRIPTION_TABLE, {}).get("size"):
            raise InputError(
                f"The Reverb server at {self._address} holds no dataset. "
                "Start it with `offline-rep serve`, and wait until it is ready."
            )
        _, json_bytes = self._client.sample_items(server.DESCRIPTION_TABLE, 1, prefetch=False)
        description = json.loads(json_bytes.tobytes())
        if description["format_version"] != server.PROTOCOL_VERSION:
            raise InputError(f"The server at {self._address} runs another release of offline_rep.")
        return description

    def check_sequence_spec(self, sequence_spec: SequenceSpec) -> None:
        if sequence_spec.auxiliary_specs:
            raise InputError(
                "Reverb does not support the separate sampling of "
                f"{', '.join(sequence_spec.auxiliary_specs)}. Pass `dataset` instead of `reverb`."
            )
        if sequence_spec.frame_stack > 1:
            raise InputError(
                "Reverb does not support frame stacks, and Agent.frame_stack is "
                f"{sequence_spec.frame_stack}. Pass `dataset` instead of `reverb`."
            )
        if sequence_spec.length > self._max_length:
            raise InputError(
                f"This agent needs longer windows than the {self._max_length} transitions that "
                f"{self._address} holds. Serve with `window={sequence_spec.length}`."
            )

    def make_sampler(
        self,
        sequence_spec: SequenceSpec,
        batch_size: int,
        seed: int = 0,
        annotations: Annotations | None = None,
    ) -> Callable[[int], Batch]:
        names, action_width = sorted(self.spec.observation), self.spec.action_space.width

        def sample_batch(_: int) -> Batch:
            _lengths, *frames, packed = self._client.sample_items(
                self._table, batch_size, check_server=self._check_fingerprint
            )
            columns = dict(zip(names, frames, strict=True))
            return Batch(
                observation={
                    offset: {name: column[:, offset] for name, column in columns.items()}
                    for offset in sequence_spec.offsets
                },
                **server.unpack_steps(packed, self._max_length, action_width, sequence_spec.length),
                annotations={},
                auxiliary_batches={},
            )

        return sample_batch

    def _check_fingerprint(self) -> None:
        if self._fetch_description()["fingerprint"] != self.fingerprint:
            raise InputError(f"The Reverb server at {self._address} now holds a different dataset.")
