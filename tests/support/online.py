"""Small online runs."""

from offline_rep.runs.directory import RunDirectory
from offline_rep.runs.online_settings import OnlineSettings
from offline_rep.training.online.trainer import OnlineTrainer

COMMON_OPTIONS = {"encoder": "mlp", "num_envs": 4, "rollout_length": 8, "eval_episodes": 2}
_OFF_POLICY_OPTIONS = COMMON_OPTIONS | {"warmup_steps": 0, "batch_size": 8}
LEARNER_OPTIONS = {
    "ppo": COMMON_OPTIONS | {"learner": "ppo", "env": "gym/CartPole-v1", "minibatches": 2},
    "dqn": _OFF_POLICY_OPTIONS | {"learner": "dqn", "env": "gym/CartPole-v1"},
    "sac": _OFF_POLICY_OPTIONS | {"learner": "sac", "env": "gym/Pendulum-v1"},
}


def make_trainer(run_directory, learner="ppo", **options):
    settings = OnlineSettings.from_options(LEARNER_OPTIONS[learner] | options)
    return OnlineTrainer(RunDirectory(run_directory), settings)
