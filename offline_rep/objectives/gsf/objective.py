"""Generalised similarity functions (Mazoure et al. 2022)."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offline_rep.core.batch import Batch
from offline_rep.nn.layers import HIDDEN, make_mlp
from offline_rep.nn.method import Features, Loss, MethodSpec, Metric, View
from offline_rep.nn.rng import RandomStream
from offline_rep.objectives.base import OBJECTIVES, Objective
from offline_rep.objectives.common.pairwise import add_log_weights, compute_cosines
from offline_rep.objectives.gsf.labels import RunningQuantiles, compute_exact_labels
from offline_rep.objectives.gsf.task_critics import TaskCritics
from offline_rep.targets import TargetUpdate
from offline_rep.utils.checks import check_choice, check_integer, check_number

LABEL_COLUMN = "gsf_label"  # The key of the quantile labels in `Batch.annotations`.


@OBJECTIVES.register("gsf")
class GeneralizedSimilarity(Objective):
    """Gives similar features to frames whose values are in the same quantile of their levels.

    Args:
        setup: The feature size, action space, number of levels and discount.
        weight: The factor on the loss.
        loss: 'cce' classifies each frame's quantile, 'nce' contrasts frames by quantile, and
            'energy' contrasts them by the distance between their values.
        cumulant: The signal whose discounted sum the task critics predict: 'reward',
            'successor_features', 'termination' or 'action_count'.
        num_bins: The number of quantile bins in each level.
        temperature: Divides the classifier's input for 'cce', and otherwise the cosines.
        hidden: The hidden widths of the classifier for 'cce', or of the projection for 'nce'.
        embedding_size: The size of the projection for 'nce'.
        critic_hidden: The hidden widths of the task critics.
        popart_rate: The moving-average rate of a level's PopArt statistics, which is applied in
            each update whose batch holds the level.
        target_rate: The soft update rate of the task critics' target networks.
    """

    def __init__(
        self,
        setup: MethodSpec,
        weight: float = 0.1,
        loss: str = "cce",
        cumulant: str = "reward",
        num_bins: int = 5,
        temperature: float = 0.1,
        hidden: Sequence[int] = (256,),
        embedding_size: int = 256,
        critic_hidden: Sequence[int] = HIDDEN,
        popart_rate: float = 0.01,
        target_rate: float = 0.005,
    ):
        check_number("gsf.weight", weight, 0.0)
        check_choice("gsf.loss", loss, ("cce", "nce", "energy"))
        check_integer("gsf.num_bins", num_bins, 2, 100)
        check_number("gsf.temperature", temperature, 1e-4)
        check_integer("gsf.embedding_size", embedding_size, 1)
        self.weight, self.loss = weight, loss
        self.num_bins, self.temperature = num_bins, temperature
        self.pretrained_method = TaskCritics(
            setup, cumulant, critic_hidden, popart_rate, TargetUpdate(target_rate)
        )
        # On annotated batches 'cce' never reads the second view, so the graph leaves it out.
        self.views = (View(), self.pretrained_method.current_view)
        self.annotates = loss != "energy"
        if self.annotates:
            self.quantiles = RunningQuantiles(setup.num_levels, num_bins)
        if loss == "cce":
            self.classifier = make_mlp(setup.feature_size, hidden, num_bins)
        if loss == "nce":
            self.projection = make_mlp(setup.feature_size, hidden, embedding_size, output_gain=1.0)

    def compute_annotation_inputs(self, batch: Batch, features: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"score": self.pretrained_method.compute_score(batch, features)}

    def annotate(
        self, inputs: Mapping[str, np.ndarray], level: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {LABEL_COLUMN: compute_exact_labels(inputs["score"], level, self.num_bins)}

    def losses(self, batch: Batch, features: Features, random: RandomStream) -> dict[str, Metric]:
        critics = self.pretrained_method
        anchors = features[View()]
        critic_features = tf.stop_gradient(features[critics.current_view])
        valid = batch.valid[:, 0]
        if self.loss == "energy":
            values = critics.compute_normalized_values(batch, critic_features)
            loss = self._compute_energy_loss(anchors, critic_features, values, valid)
            return {"embedding_loss": Loss(loss, valid)}

        if LABEL_COLUMN in batch.annotations:
            labels = batch.annotations[LABEL_COLUMN]
        else:
            score = critics.compute_score(batch, critic_features)
            labels = self.quantiles(score, batch.level, valid)

        if self.loss == "cce":
            logits, target_probabilities = self.classifier(anchors / self.temperature), labels
            loss = tf.nn.softmax_cross_entropy_with_logits(labels, logits)
        else:
            keys = tf.stop_gradient(self.projection(critic_features))
            cosines = compute_cosines(self.projection(anchors), keys)
            logits = add_log_weights(cosines / self.temperature, valid)
            # The probability, [B, B], that two frames are in the same bin.
            target_probabilities = tf.matmul(labels, labels, transpose_b=True)
            log_terms = add_log_weights(tf.nn.log_softmax(logits), target_probabilities)
            loss = -tf.reduce_logsumexp(log_terms, axis=1)
        accuracy = tf.gather(target_probabilities, tf.argmax(logits, axis=1), batch_dims=1)
        return {"embedding_loss": Loss(loss, valid), "accuracy": Metric(accuracy, valid)}

    def _compute_energy_loss(
        self, anchors: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, valid: tf.Tensor
    ) -> tf.Tensor:
        """Returns the cross-entropy, [B], weighted by the similarity of each pair's values.

        Args:
            anchors: [B, D]; the shared encoder's features.
            keys: [B, D]; the task critics' features.
            values: [B, cumulant_size]; normalised.
            valid: [B].
        """
        similarity = valid * tf.exp(-tf.reduce_mean(tf.abs(values[:, None] - values), axis=2))
        logits = add_log_weights(compute_cosines(anchors, keys) / self.temperature, valid)
        loss_sum = -tf.reduce_sum(similarity * tf.nn.log_softmax(logits), axis=1)
        return loss_sum / tf.maximum(tf.reduce_sum(valid), 1.0)
