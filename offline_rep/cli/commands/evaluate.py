"""Score a run's latest checkpoint on training, validation and test levels.

The environment's settings default to the run's.
"""

import json

from absl import flags

from offline_rep.cli import options, tables
from offline_rep.runs.settings import RunSettings


def define_flags(values: flags.FlagValues) -> None:
    options.define_required_string(values, "run_dir", "The run directory, which is not modified.")
    flags.DEFINE_integer(
        "eval_episodes", RunSettings.eval_episodes, "Episodes on each split.", flag_values=values
    )
    options.define_action_rule(values)
    flags.DEFINE_string("difficulty", None, "For Procgen: easy or hard.", flag_values=values)
    flags.DEFINE_boolean("backgrounds", None, "Render Procgen's backgrounds.", flag_values=values)
    flags.DEFINE_boolean("single_theme", None, "Render one theme in Procgen.", flag_values=values)
    flags.DEFINE_string(
        "gif_dir", None, "Save GIFs of three levels of each split here.", flag_values=values
    )
    flags.DEFINE_boolean("json", False, "Print every episode, as JSON.", flag_values=values)


def run(values: flags.FlagValues) -> None:
    from offline_rep.evaluation.evaluator import evaluate

    result = evaluate(**options.get_passed_flags(values, set(values) - {"json"}))
    if values.json:
        print(json.dumps(result))
    else:
        tables.print_result(result)
