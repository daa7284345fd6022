"""Objectives combine in one agent, which does all of the optimisation."""

import ast
from pathlib import Path

import gin
import numpy as np
import pytest
import tensorflow as tf

import offline_rep
from offline_rep.augmentations import AUGMENTATIONS
from offline_rep.nn import optimizer
from offline_rep.objectives import parse_objective_names
from offline_rep.targets import TargetNetwork
from offline_rep.utils.errors import InputError
from tests.support.agents import make_random_dataset, make_small_agent, sample_batch


def compute_encoder_gradient(objective, *bindings):
    """Returns Adam's first moment after one update, which is proportional to the gradient."""
    gin.parse_config(["spr.size = 8", "spr.hidden = (8,)", "inverse.hidden = (8,)", *bindings])
    dataset = make_random_dataset()
    agent = make_small_agent(dataset, learner="bc", objective=objective)
    agent.fit_embedding(sample_batch(dataset, agent.window("encoder")))
    state = agent.encoders["encoder"].optimizer.state
    return np.concatenate(
        [tf.reshape(state[name], [-1]) for name in state if name.endswith("mean")]
    )


def test_encoder_gradient_is_weighted_sum_over_objectives():
    spr, inverse = compute_encoder_gradient("spr"), compute_encoder_gradient("inverse")
    # The large weight makes both terms much larger than the tolerance.
    combined = compute_encoder_gradient("spr,inverse", "spr.weight = 0.5", "inverse.weight = 300")
    assert min(np.abs(0.5 * spr).max(), np.abs(300 * inverse).max()) > 1e-3
    np.testing.assert_allclose(combined, 0.5 * spr + 300 * inverse, atol=1e-5)


def test_objective_names_ignore_order_and_none():
    assert parse_objective_names("spr, none,inverse") == parse_objective_names("inverse,spr")


def test_objective_names_reject_duplicates():
    with pytest.raises(InputError, match=r"listed twice in .*spr,spr.*Set `spr\.weight`"):
        parse_objective_names("spr,spr")


@pytest.mark.parametrize("package", ["learners", "objectives"])
def test_methods_do_not_apply_gradients_or_update_targets(package):
    """Methods may import `nn` and `targets`, so import-linter does not check this."""
    keras_attributes = {"apply_gradients", "minimize", "optimizers", "set_weights"}
    target_updates = {TargetNetwork.soft_update.__name__, TargetNetwork.hard_update.__name__}
    paths = list((Path(offline_rep.__file__).parent / package).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                imported = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                assert optimizer.__name__ not in imported, path
            if isinstance(node, ast.Attribute):
                assert node.attr not in keras_attributes | target_updates, path


@pytest.mark.parametrize("name", ["flip", "resize_and_crop"])
def test_curl_rejects_augmentations_that_give_equal_views(name):
    gin.bind_parameter("flip.images_only", True)
    with pytest.raises(InputError, match="varies each view"):
        make_small_agent(
            make_random_dataset(shape=(8, 8, 3)),
            objective="curl",
            augmentations=[AUGMENTATIONS[name]()],
        )
