"""Serve a dataset through Reverb, on every network interface and with no authentication."""

import sys

from absl import flags

from offline_rep.cli import options
from offline_rep.data.options import RldsFields

ARGUMENTS = ("DATASET",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("port", None, "The port to listen on. Required.", flag_values=values)
    options.require_flag(values, "port")
    flags.DEFINE_integer(
        "window", 5, "The maximum transitions in a client's window.", flag_values=values
    )
    flags.DEFINE_integer(
        "dataset_size", None, "Serve a random subset of this many transitions.", flag_values=values
    )
    options.define_fields(values, RldsFields)
    options.define_gin(values)


def run(values: flags.FlagValues, dataset_name: str) -> None:
    from offline_rep.data.loading import open_dataset
    from offline_rep.data.reverb.server import serve

    options.apply_gin(values)
    fields = RldsFields(**options.get_passed_fields(values, RldsFields))
    dataset = open_dataset(dataset_name, values.dataset_size, fields)
    print(
        "Reverb listens on every network interface, with no authentication: "
        f"anyone who can reach port {values.port} can read and change this data.",
        file=sys.stderr,
    )
    server = serve(dataset, values.port, values.window)
    print(f"Ready. Train with --reverb=HOST:{values.port}, and stop with Ctrl-C.", flush=True)
    server.wait()
