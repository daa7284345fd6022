"""Scores how well ridge regression predicts actions, rewards, returns and levels from features."""

import numpy as np
import scipy.signal
from sklearn import linear_model, metrics, model_selection, preprocessing

from offline_rep import actions
from offline_rep.data.dataset import Dataset

TEST_FRACTION = 0.2
_PENALTIES_PER_ROW = np.logspace(-4, 2, 7)


def fit_linear_probes(
    features: np.ndarray, dataset: Dataset, rows: np.ndarray, discount: float
) -> dict[str, float]:
    """Fits the probes, and scores them on held-out levels, or else on held-out episodes.

    Args:
        features: The features of the transitions' first observations, [N, D].
        dataset: The source of the regression targets.
        rows: The transitions' indices in `dataset`, [N].
        discount: The discount of the return-to-go.

    Returns:
        The score of each probe that the data supports, by its key in probes.json.
    """
    steps, space = dataset.steps, dataset.action_space
    episode = steps.episode[rows]
    level = steps.level_index[episode]
    groups = level if level.any() else episode
    if len(np.unique(groups)) < 3:
        return {}
    features = preprocessing.scale(features.astype(np.float64))
    ridge = _GroupedRidge(features, groups)
    test_rows, action = ridge.test_rows, steps.action[rows]
    scores = {}
    if space.branches:
        action_scores = ridge.predict_test_rows(np.hstack(actions.to_one_hots(space, action)))
        predicted = actions.select_greedy(space, action_scores).numpy()
        is_correct = predicted == action[test_rows, space.num_continuous :]
        scores["action_accuracy"] = float(np.mean(is_correct))
    targets = {
        "reward_r2": steps.reward[rows],
        "return_r2": _compute_returns_to_go(dataset, discount)[rows],
    }
    if space.low:
        targets["action_r2"] = action[:, : space.num_continuous]
    for name, target in targets.items():
        if np.ptp(target[test_rows]):  # R² is undefined for a constant target.
            scores[name] = float(
                metrics.r2_score(target[test_rows], ridge.predict_test_rows(target))
            )
    if (level_accuracy := _compute_level_accuracy(features, level, episode)) is not None:
        scores["level_accuracy"] = level_accuracy
    return scores


class _GroupedRidge:
    """Ridge regression whose test set and cross-validation folds consist of entire groups.

    Neighbouring frames are nearly identical, so a split by row would reward memorisation.
    """

    def __init__(self, features: np.ndarray, groups: np.ndarray):
        self._features = features
        splitter = model_selection.GroupShuffleSplit(1, test_size=TEST_FRACTION, random_state=0)
        ((train_rows, self.test_rows),) = splitter.split(features, groups=groups)
        self._train_rows = train_rows
        k_fold = model_selection.GroupKFold(min(3, len(np.unique(groups[train_rows]))))
        self._folds = [
            (train_rows[fit_indices], train_rows[validation_indices])
            for fit_indices, validation_indices in k_fold.split(
                train_rows, groups=groups[train_rows]
            )
        ]

    def predict_test_rows(self, target: np.ndarray) -> np.ndarray:
        """Fits `target`, [N] or [N, K], with the best penalty, and predicts [test rows, K]."""
        target = target.reshape(len(target), -1)
        validation_errors = np.zeros(len(_PENALTIES_PER_ROW))
        for fit_rows, validation_rows in self._folds:
            predictions = self._predict_per_penalty(target, fit_rows, validation_rows)
            validation_errors += np.square(predictions - target[validation_rows]).mean(axis=(1, 2))
        predictions = self._predict_per_penalty(target, self._train_rows, self.test_rows)
        return predictions[np.argmin(validation_errors)]

    def _predict_per_penalty(
        self, target: np.ndarray, fit_rows: np.ndarray, query_rows: np.ndarray
    ) -> np.ndarray:
        """Returns [penalties, query rows, K] from one fit; RidgeCV would refit for each penalty."""
        penalties = _PENALTIES_PER_ROW * len(self._train_rows)
        model = linear_model.Ridge(np.repeat(penalties, target.shape[1]))
        model.fit(self._features[fit_rows], np.tile(target[fit_rows], len(penalties)))
        return np.stack(np.hsplit(model.predict(self._features[query_rows]), len(penalties)))


def _compute_level_accuracy(
    features: np.ndarray, level: np.ndarray, episode: np.ndarray
) -> float | None:
    """Tests a level classifier on each level's last episode, after fitting it on the others."""
    last_episode = np.zeros(level.max() + 1, int)
    np.maximum.at(last_episode, level, episode)
    is_train = episode != last_episode[level]
    is_test = ~is_train & np.isin(level, level[is_train])
    if len(np.unique(level[is_test])) < 2:
        return None
    model = linear_model.RidgeClassifier().fit(features[is_train], level[is_train])
    return float(model.score(features[is_test], level[is_test]))


def _compute_returns_to_go(dataset: Dataset, discount: float) -> np.ndarray:
    """Returns the discounted return from every transition to the end of its episode."""
    episode_rewards = np.split(dataset.steps.reward, dataset.steps.first_step[1:])
    return np.concatenate(
        [
            scipy.signal.lfilter([1], [1, -discount], rewards[::-1])[::-1]
            for rewards in episode_rewards
        ]
    )
