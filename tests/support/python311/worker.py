"""Calls the libraries that need Python 3.11, for requests on standard input."""

import os
import sys
import traceback
import types
from pathlib import Path

import numpy as np
import reverb
import rlds
import tensorflow as tf
import tensorflow_datasets as tfds
from tf_agents import specs, trajectories
from tf_agents.replay_buffers import reverb_utils
from tf_agents.utils.example_encoding_dataset import TFRecordObserver

sys.path.append(str(Path(__file__).parents[3] / "offline_rep/data/reverb/python311"))
from messages import read_message, write_message

SERVERS = {}


def write_tf_agents(*columns, path, kind, bounded, observer_options):
    """`columns` are the fields of each time step, the actions, and each next time step's."""

    def pack_record(time_step, action, next_time_step):
        step = (time_step, trajectories.PolicyStep(action), next_time_step)
        if kind == "trajectory":
            return trajectories.from_transition(*step)
        return trajectories.Transition(*step) if kind == "transition" else step

    frames, actions = columns[3:5]
    step_spec = trajectories.time_step_spec(specs.ArraySpec(frames.shape[1:], frames.dtype))
    action_spec = specs.ArraySpec(actions.shape[1:], actions.dtype)
    if bounded:
        bounds = (-1, 1) if action_spec.shape else (0, 14)
        action_spec = specs.BoundedArraySpec(action_spec.shape, actions.dtype, *bounds)
    spec = pack_record(step_spec, action_spec, step_spec)
    observer = TFRecordObserver(path, spec, py_mode=True, **observer_options)
    for row in zip(*columns, strict=True):
        row = list(map(np.asarray, row))
        time_step, next_time_step = trajectories.TimeStep(*row[:4]), trajectories.TimeStep(*row[5:])
        observer(pack_record(time_step, row[4], next_time_step))
    observer.close()


def convert_d4rl(*columns, names, path, use_trajectories):
    sys.modules["d4rl"] = types.ModuleType("d4rl")  # The converter imports it, and never uses it.
    from tf_agents.examples.cql_sac.kumar20.dataset import dataset_utils, file_utils

    table = dataset_utils.create_episode_dataset(dict(zip(names, columns, strict=True)), False)
    spec = dataset_utils.create_collect_data_spec(table, use_trajectories)
    file_utils.write_samples_to_tfrecord(table, spec, path, 0, 3, use_trajectories)


def transform_with_rlds(path):
    """Returns each episode's row count, reward sum and count of two-row windows."""
    results = []
    for episode in tfds.builder_from_directory(path).as_dataset("train"):
        steps = episode[rlds.STEPS]
        windows = rlds.transformations.batch(steps, size=2, shift=1, drop_remainder=True)
        results.append(
            [
                int(rlds.transformations.episode_length(steps)),
                float(rlds.transformations.sum_dataset(steps, lambda step: step[rlds.REWARD])),
                sum(1 for _ in windows),
            ]
        )
    return results


def serve_trajectories(*columns, item_length, has_signature=True, is_nested=False):
    """Fills the table 'rows' through TF-Agents' observers. With no length, items are episodes."""
    step_type, observation, action, *other_columns = columns
    policy_info = {"level": 0 * step_type} if is_nested else ()
    observation = {"position": observation} if is_nested else observation
    rows = trajectories.Trajectory(step_type, observation, action, policy_info, *other_columns)
    signature = tf.nest.map_structure(
        lambda column: tf.TensorSpec([None, *column.shape[1:]], column.dtype), rows
    )
    table = reverb.Table(
        "rows",
        reverb.selectors.Uniform(),
        reverb.selectors.Fifo(),
        1000,
        reverb.rate_limiters.MinSize(1),
        signature=signature if has_signature else None,
    )
    server = reverb.Server([table])
    client = server.localhost_client()
    if item_length:
        observer = reverb_utils.ReverbAddTrajectoryObserver(client, "rows", item_length)
    else:
        observer = reverb_utils.ReverbAddEpisodeObserver(client, "rows", 1000)
    for index in range(len(step_type)):
        observer(tf.nest.map_structure(lambda column, index=index: column[index], rows))
    observer.flush()
    SERVERS[server.port] = server
    return server.port


def stop_server(port):
    SERVERS.pop(port).stop()


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        request, arrays = read_message(sys.stdin.buffer)
        try:
            reply = {"result": globals()[request.pop("function")](*arrays, **request)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        write_message(replies, reply)
    os._exit(0)
