"""Small learners with random weights, and their inputs."""

from offline_rep.learners import LEARNERS
from offline_rep.nn.method import MethodSpec
from tests.support.agents import SPACES, make_method_inputs

ACTION_KINDS = {
    "bc": ("discrete", "branched", "continuous", "hybrid"),
    "bcq": ("discrete", "continuous"),
    "cql": ("discrete", "branched", "continuous"),
    "dqn": ("discrete", "branched"),
    "fisher_brc": ("discrete", "continuous"),
    "iql": ("discrete", "branched", "continuous"),
    "sac": ("discrete", "continuous"),
}
SUPPORTED_PAIRS = [(name, kind) for name, kinds in ACTION_KINDS.items() for kind in kinds]

DISCOUNT, N_STEP, NUM_VIEWS, BATCH_SIZE = 0.9, 3, 2, 64


def make_method_spec(kind):
    return MethodSpec(
        SPACES[kind], feature_size=6, discount=DISCOUNT, n_step=N_STEP, num_augmentations=NUM_VIEWS
    )


def make_random_learner(name, kind, **settings):
    """Returns a learner with random weights, a batch, and random features for its views."""
    setup = make_method_spec(kind)
    learner = LEARNERS[name](setup, **{"hidden": (8,)} | settings)
    if learner.pretrained_method:
        make_method_inputs(learner.pretrained_method, setup, seed=1)  # Randomises its weights.
    return learner, *make_method_inputs(learner, setup, BATCH_SIZE)
