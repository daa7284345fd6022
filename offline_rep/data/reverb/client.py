"""Samples items from any Reverb server."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from offline_rep.data.reverb.process import SideProcess
from offline_rep.utils.errors import InputError

CONNECT_TIMEOUT_SECONDS = 5


class ReverbClient:
    """Reverb's official client for the server at `address`, given as HOST:PORT."""

    def __init__(self, address: str):
        if ":" not in address or not address.rpartition(":")[2].isdigit():
            raise InputError(f"A Reverb address must be HOST:PORT, not {address!r}.")
        self.address = address
        self._process = SideProcess()

    def list_tables(self) -> dict[str, dict[str, Any]]:
        """Returns each table's `size`, and the `paths` of its signature's columns or None."""
        reply, _ = self._process.send_request(
            "list_tables", address=self.address, timeout_seconds=CONNECT_TIMEOUT_SECONDS
        )
        if reply["tables"] is None:
            raise InputError(f"No Reverb server answers at {self.address}.")
        return reply["tables"]

    def sample_items(
        self,
        table: str,
        count: int,
        timeout_seconds: float = 60.0,
        check_server: Callable[[], object] | None = None,
        prefetch: bool = True,
    ) -> list[np.ndarray]:
        """Returns the lengths [count] of sampled items, then their columns [count, T, ...].

        Args:
            table: The table's name.
            count: The number of items.
            timeout_seconds: How long to wait for them, while the server is reachable.
            check_server: Called each second while waiting. The default checks that it answers.
            prefetch: Whether to start sampling the next call's items.
        """
        deadline = time.monotonic() + timeout_seconds
        request = {"address": self.address, "table": table, "count": count, "prefetch": prefetch}
        while not (columns := self._process.send_request("sample_items", **request)[1]):
            (check_server or self.list_tables)()
            if time.monotonic() > deadline:
                raise InputError(
                    f"The table {table!r} at {self.address} returned no batch within "
                    f"{timeout_seconds:g} seconds. It is empty, or its rate limiter blocks."
                )
        return columns
