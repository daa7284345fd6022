"""The objectives that predict frames, actions or rewards, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from offline_rep.agent.head_trainer import HeadTrainer
from offline_rep.nn.method import MethodSpec, View
from offline_rep.nn.optimizer import Adam
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives import OBJECTIVES
from offline_rep.utils.errors import InputError
from tests.support import objective_references
from tests.support.agents import SPACES, make_method_inputs

SMALL_HEADS = {"size": 5, "hidden": (7,)}
CASES = {
    "atc": ("atc", SMALL_HEADS),
    "curl": ("curl", {"size": 5}),
    "ats": ("ats", SMALL_HEADS),
    "spr": ("spr", SMALL_HEADS | {"num_steps": 3}),
    "spr_gru": ("spr", {"form": "gru_nce", "num_steps": 3}),
    "inverse": ("inverse", {"hidden": (7,)}),
    "icm": ("icm", {"hidden": (7,)}),
    "deepmdp": ("deepmdp", SMALL_HEADS),
    "vpn": ("vpn", SMALL_HEADS | {"num_steps": 3}),
}
ACTION_FREE_CASES = ("atc", "curl", "ats")


def make_case(case, space_name="hybrid", batch_size=48, **options):
    """Returns the objective, with random weights, a batch and its features."""
    name, defaults = CASES[case]
    setup = MethodSpec(SPACES[space_name], feature_size=6, discount=objective_references.DISCOUNT)
    method = OBJECTIVES[name](setup, **defaults | options)
    return method, *make_method_inputs(method, setup, batch_size)


def make_zeros(features):
    return {view: tf.zeros_like(values) for view, values in features.items()}


def compute_gradients(method, batch, features):
    return HeadTrainer("method", method, Adam()).compute_gradients(batch, features, RandomStream(0))


@pytest.mark.parametrize(
    ("case", "space_name"),
    [
        (case, space_name)
        for case in CASES
        for space_name in (["discrete"] if case in ACTION_FREE_CASES else SPACES)
    ],
)
def test_metrics_match_numpy(case, space_name):
    method, batch, features = make_case(case, space_name, batch_size=96, weight=0.5)
    metrics, _, _ = compute_gradients(method, batch, features)
    expected = getattr(objective_references, f"compute_{case}_metrics")(
        method,
        SPACES[space_name],
        tf.nest.map_structure(np.array, batch),
        {view: np.array(values, np.float64) for view, values in features.items()},
    )
    expected["loss"] *= 0.5
    assert {name: float(value) for name, value in metrics.items()} == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize("case", CASES)
def test_gradients_reach_every_head_and_no_target(case):
    method, batch, features = make_case(case)
    _, gradients, feature_gradients = compute_gradients(method, batch, features)
    weights = HeadTrainer("method", method, Adam()).weights
    assert set(gradients) == {path for path in weights if "target" not in path}
    extra_views = {"inverse": {View(3)}, "icm": {View(1)}}.get(case, set())
    assert set(feature_gradients) == {View(0)} | extra_views
    for gradient in (*gradients.values(), *feature_gradients.values()):
        assert np.any(gradient)


def test_icm_forward_loss_has_no_gradient_for_next_features():
    _, _, gradients = compute_gradients(*make_case("icm", forward_share=1.0))
    assert np.any(gradients[View(0)])
    assert not np.any(gradients[View(1)])


@pytest.mark.parametrize("case", CASES)
def test_fully_masked_batch_gives_zero_loss_and_gradients(case):
    method, batch, features = make_case(case)
    batch = batch._replace(valid=0 * batch.valid, observed=0 * batch.observed)
    metrics, gradients, feature_gradients = compute_gradients(method, batch, features)
    assert np.isfinite(list(metrics.values())).all()
    for values in (metrics["loss"], *gradients.values(), *feature_gradients.values()):
        assert not np.any(values)


@pytest.mark.parametrize("case", CASES)
def test_zero_features_give_finite_metrics_and_gradients(case):
    method, batch, features = make_case(case)
    metrics, gradients, feature_gradients = compute_gradients(method, batch, make_zeros(features))
    for values in (*metrics.values(), *gradients.values(), *feature_gradients.values()):
        assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("case", "metric", "maximum"),
    [
        *((case, "key_spread", 1e-5) for case in ("ats", "spr")),
        *((case, "accuracy", 0.1) for case in ("atc", "curl", "spr_gru")),
    ],
)
def test_metrics_reveal_collapsed_features(case, metric, maximum):
    method, batch, features = make_case(case)
    metrics, _, _ = compute_gradients(method, batch, make_zeros(features))
    assert metrics[metric] < maximum


@pytest.mark.parametrize("case", CASES)
def test_metrics_ignore_extra_steps_in_window(case):
    method, batch, features = make_case(case)
    longer_batch = batch._replace(
        **{
            name: tf.concat([values, tf.ones_like(values[:, :1])], axis=1)
            for name, values in batch._asdict().items()
            if name in ("action", "reward", "discount", "valid", "observed")
        }
    )
    assert (
        compute_gradients(method, longer_batch, features)[0]
        == compute_gradients(method, batch, features)[0]
    )


@pytest.mark.parametrize(
    ("case", "parameter", "value"),
    [
        *((case, "weight", -1.0) for case in CASES),
        ("atc", "offset", 0),
        ("spr", "form", "lstm"),
        ("spr", "temperature", 0.0),
        ("inverse", "num_steps", 0),
        ("icm", "forward_share", 1.5),
        ("vpn", "num_steps", 1),
        ("vpn", "value_scale", 0.0),
    ],
)
def test_constructor_rejects_invalid_parameter(case, parameter, value):
    with pytest.raises(InputError, match=f"{CASES[case][0]}.{parameter}"):
        make_case(case, **{parameter: value})


def test_undiscounted_vpn_requires_value_scale():
    setup = MethodSpec(SPACES["discrete"], feature_size=6, discount=1.0)
    with pytest.raises(InputError, match=r"Set `vpn\.value_scale`"):
        OBJECTIVES["vpn"](setup)
    assert OBJECTIVES["vpn"](setup, value_scale=0.1, **SMALL_HEADS).value_scale == 0.1
