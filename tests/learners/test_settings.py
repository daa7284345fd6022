import gin
import pytest

from offline_rep.learners import build_learner
from offline_rep.utils.errors import InputError
from tests.support.agents import SPACES
from tests.support.learners import ACTION_KINDS, SUPPORTED_PAIRS, make_method_spec


def build_with_bindings(name, kind, *bindings):
    gin.parse_config([f"{name}.{binding}" for binding in ("hidden = (4,)", *bindings)])
    return build_learner(name, make_method_spec(kind), seed=0)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in ACTION_KINDS for kind in SPACES if kind not in ACTION_KINDS[name]],
)
def test_unsupported_action_kind_error_lists_supported_kinds(name, kind):
    with pytest.raises(
        InputError, match=f"{name}.* {' or '.join(ACTION_KINDS[name])} actions.* {kind}"
    ):
        build_with_bindings(name, kind)


@pytest.mark.parametrize(
    ("name", "kind", "bindings", "message"),
    [
        *((name, "discrete", "hidden = 256", f"{name}.hidden must list") for name in ACTION_KINDS),
        ("bc", "discrete", "hidden = (8, 0)", "width in bc.hidden"),
        ("bc", "discrete", "mixture_components = 3", "needs continuous or hybrid"),
        ("bc", "continuous", "mixture_components = 0", "bc.mixture_components"),
        ("bc", "hybrid", "mse = True", "bc.mse needs"),
        ("bc", "continuous", "mse = True; mixture_components = 2", "bc.mse needs"),
        ("bc", "continuous", "mse = True; action_rule = 'sample'", "bc.mse needs"),
        ("bc", "discrete", "action_rule = 'best'", "Choose from: greedy, sample"),
        ("bcq", "discrete", "threshold = 1.5", "bcq.threshold"),
        ("bcq", "continuous", "max_perturbation = -0.1", "bcq.max_perturbation"),
        ("cql", "discrete", "alpha = -1", "cql.alpha"),
        ("cql", "continuous", "num_samples = 0", "cql.num_samples"),
        ("cql", "continuous", "bilinear = True", "needs discrete actions"),
        ("cql", "discrete", "bilinear = True; hidden = ()", "at least one hidden"),
        ("dqn", "discrete", "target_rate = 2", "target_rate"),
        ("dqn", "discrete", "target_period = 0", "target_period"),
        ("fisher_brc", "discrete", "penalty_weight = -1", "fisher_brc.penalty_weight"),
        ("iql", "discrete", "expectile = 1", "iql.expectile"),
        ("iql", "discrete", "beta = -3", "iql.beta"),
        ("ppo", "discrete", "recurrent_size = 4; cloning_weight = 1.0", "cannot clone"),
        ("sac", "continuous", "initial_temperature = 0", "initial_temperature"),
        ("sac", "continuous", "target_entropy = 2", "target_entropy"),
        ("sac", "discrete", "target_entropy = -1", "target_entropy"),
    ],
)
def test_invalid_setting_raises_input_error(name, kind, bindings, message):
    with pytest.raises(InputError, match=message):
        build_with_bindings(name, kind, *bindings.split("; "))


@pytest.mark.parametrize(("name", "kind"), SUPPORTED_PAIRS)
def test_default_action_rule_depends_on_learner_and_action_kind(name, kind):
    should_sample = name in {"bc", "fisher_brc", "sac"} and kind != "continuous"
    learner = build_with_bindings(name, kind)
    assert learner.action_rule == ("sample" if should_sample else "greedy")
    assert learner.action_rule in learner.action_rules
    if should_sample:
        assert build_with_bindings(name, kind, "action_rule = 'greedy'").action_rule == "greedy"
