"""The learner interface, its registry, and the argument checks that learners share."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from offline_rep.nn.method import Method, MethodSpec
from offline_rep.nn.rng import RandomStream, seed_initializers
from offline_rep.utils.checks import check_choice, check_integer
from offline_rep.utils.errors import InputError
from offline_rep.utils.registry import Registry

DEMONSTRATIONS = "demonstrations"  # A key of `Batch.auxiliary_batches`.
MAX_LAYER_WIDTH = 16_384


class PolicyOutput(NamedTuple):
    """The result of one policy step in B episodes.

    Attributes:
        action: [B, width].
        recurrent_state: [B, recurrent_state_size] for the next step, or None if there is none.
        extras: Tensors [B, ...], such as `log_prob`, that training gets as `Batch.annotations`.
    """

    action: tf.Tensor
    recurrent_state: tf.Tensor | None
    extras: dict[str, tf.Tensor]


class Learner(Method):
    """A method that also chooses actions. A subclass implements `losses` and `act`.

    Attributes:
        action_rules: The supported rules: 'greedy', 'sample' or both.
        action_rule: The rule that evaluation uses by default.
        on_policy: Whether it can train only on rollouts of its current policy.
        recurrent_state_size: The size of its recurrent state, which each episode starts at zero.
    """

    action_rules: tuple[str, ...] = ("greedy", "sample")
    action_rule: str = "greedy"
    on_policy: bool = False
    recurrent_state_size: int = 0

    def act(self, features: tf.Tensor, random: RandomStream, greedy: bool) -> tf.Tensor:
        """Chooses an action for each state.

        Args:
            features: [B, feature_size]. B may be unknown while tracing.
            random: The random numbers of this step.
            greedy: Whether the action rule is 'greedy' instead of 'sample'.

        Returns:
            Actions, [B, width].
        """
        raise NotImplementedError

    def compute_policy_output(
        self,
        features: tf.Tensor,
        recurrent_state: tf.Tensor | None,
        random: RandomStream,
        greedy: bool,
    ) -> PolicyOutput:
        """Override instead of `act` to return a recurrent state or extras such as `log_prob`.

        `recurrent_state` is [B, recurrent_state_size], or None if that size is 0.
        """
        return PolicyOutput(self.act(features, random, greedy), None, {})

    def get_transferable_heads(self) -> dict[str, keras.layers.Layer]:
        """Returns the heads that a warm start can copy between learners, by role.

        The first must be the head that chooses actions.
        """
        return {}


class OnPolicyLearner(Learner):
    """A learner that trains on its latest rollout, with advantages that the loop computes.

    Its `compute_policy_output` must return the state's value, [B], as the extra `VALUE_KEY`.

    Attributes:
        gae_lambda: The lambda of generalised advantage estimation.
        unroll_length: A batch's rows form sequences of this many consecutive steps.
        cloning_weight: If positive, batches have the auxiliary batch `DEMONSTRATIONS`.
    """

    VALUE_KEY = "value"

    on_policy = True
    gae_lambda: float
    unroll_length: int = 1
    cloning_weight: float = 0.0


LEARNERS: Registry[Learner] = Registry("learner")


def build_learner(name: str, setup: MethodSpec, seed: int) -> Learner:
    """Builds the learner registered as `name`, with initial weights determined by `seed`."""
    with seed_initializers(seed, name):
        return LEARNERS[name](setup)


def check_action_kind(learner_name: str, setup: MethodSpec, *kinds: str) -> None:
    """Raises `InputError` unless the action space is of one of `kinds`."""
    if setup.action_space.kind not in kinds:
        raise InputError(
            f"The learner {learner_name!r} takes {' or '.join(kinds)} actions, but the action "
            f"space is {setup.action_space.kind}. 'bc' takes every kind."
        )


def check_hidden_widths(learner_name: str, hidden: Sequence[int]) -> None:
    """Raises `InputError` unless `hidden` is a list or tuple of valid layer widths."""
    if not isinstance(hidden, list | tuple):
        raise InputError(
            f"{learner_name}.hidden must list layer widths, as in (256, 256), not {hidden!r}."
        )
    for width in hidden:
        check_integer(f"Each width in {learner_name}.hidden", width, 1, MAX_LAYER_WIDTH)


def resolve_action_rule(learner_name: str, setup: MethodSpec, action_rule: str | None) -> str:
    """Validates `action_rule`. None selects 'sample' if there are discrete branches, else 'greedy'.

    Where several discrete actions have the same effect, the likeliest action need not have the
    likeliest effect. A greedy policy can also loop forever in a deterministic environment.
    """
    if action_rule is None:
        return "sample" if setup.action_space.branches else "greedy"
    check_choice(f"{learner_name}.action_rule", action_rule, Learner.action_rules)
    return action_rule
