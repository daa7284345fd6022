"""Computes cache keys from what a function computes: its graph, its variables and its data.

A list of the relevant settings could miss one, above all in a user's method. A hash of the traced
graph cannot. This is the only module that depends on the details of tracing.
"""

import hashlib
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offline_rep import __version__


class TracedFunction:
    """A `tf.function`, traced for one input signature.

    Attributes:
        variables: Every variable that it reads or writes, keyed by its index among the captures.
    """

    def __init__(self, function: Any, *arguments: Any, state: Iterable[tf.Variable] = ()):
        """Traces `function`.

        Args:
            function: A `tf.function`.
            *arguments: Its arguments, or their specs.
            state: Any variables that it accesses through raw operations, which tracing omits.
        """
        self._traced = traced = function.get_concrete_function(*arguments)
        by_handle = {id(variable.handle): variable for variable in (*traced.variables, *state)}
        self._captures = [by_handle.get(id(tensor), tensor) for tensor in traced.captured_inputs]
        self.variables = {
            str(index): capture
            for index, capture in enumerate(self._captures)
            if isinstance(capture, tf.Variable)
        }

    def compute_cache_key(
        self, *data: object, columns: Mapping[str, np.ndarray] | None = None
    ) -> str:
        """Returns a hash of the graph, the current variable values, `data` and `columns`.

        If the graph calls Python or captures an unreadable resource, the key is random, so that it
        never matches.
        """
        graph = self._traced.graph.as_graph_def()
        library = {function.signature.name: function for function in graph.library.function}
        inputs = [tensor.op.name for tensor in self._traced.inputs]
        outputs = [tensor.name for tensor in self._traced.outputs]
        structure = _canonicalize_graph(graph.node, inputs, outputs, library)
        digest = hashlib.sha256(repr([__version__, tf.__version__, structure, data]).encode())
        for values in (*self._captures, *(columns or {}).values()):
            is_opaque = isinstance(values, tf.Tensor) and values.dtype in (tf.resource, tf.variant)
            digest.update(uuid.uuid4().bytes if is_opaque else np.asarray(values).tobytes())
        return digest.hexdigest()[:32]


def _canonicalize_graph(
    nodes: Sequence[Any], inputs: Sequence[str], outputs: Sequence[str], library: Mapping[str, Any]
) -> list[Any]:
    """Replaces node names by indices, since names depend on what else the process has traced."""
    indices = {name: index for index, name in enumerate([*inputs, *(node.name for node in nodes)])}

    def canonicalize_tensor(name: str) -> tuple[int, str]:
        node_name, _, output = name.partition(":")
        return indices[node_name], output

    def canonicalize_attribute(value: Any) -> Any:
        if not value.HasField("func"):
            return value.SerializeToString(deterministic=True)
        function = library[value.func.name]
        arguments = [argument.name for argument in function.signature.input_arg]
        results = [function.ret[result.name] for result in function.signature.output_arg]
        return _canonicalize_graph(function.node_def, arguments, results, library)

    def canonicalize_node(node: Any) -> tuple[Any, ...]:
        data_inputs = [name for name in node.input if not name.startswith("^")]
        public_keys = [key for key in sorted(node.attr) if not key.startswith("_")]
        return (
            uuid.uuid4() if "PyFunc" in node.op else node.op,  # The graph lacks its Python code.
            [canonicalize_tensor(name) for name in data_inputs],
            [(key, canonicalize_attribute(node.attr[key])) for key in public_keys],
        )

    return [
        [canonicalize_node(node) for node in nodes],
        [indices[name] for name in inputs],
        [canonicalize_tensor(name) for name in outputs],
    ]
