"""NumPy references for the objectives that predict frames, actions or rewards.

Each `compute_*_metrics` function takes an objective with default hyperparameters, other than
`num_steps=3` for SPR and VPN, and returns its metrics for `weight=1`. Invalid rows are dropped
here, whereas the objectives mask them.
"""

import numpy as np
from scipy.special import expit, log_softmax

from offline_rep.nn.method import View
from offline_rep.targets import TargetUpdate
from tests.support.agents import apply_numpy_mlp

DISCOUNT = 0.9


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def apply_swish_mlp(model, values):
    weights = model.get_weights()
    for index in range(0, len(weights), 2):
        if index:
            values = values * expit(values)
        values = values @ weights[index] + weights[index + 1]
    return values


def encode_actions(space, action):
    """Scales the continuous part to [-1, 1], and one-hot encodes each branch."""
    low, high = np.array(space.low), np.array(space.high)
    parts = [2 * (action[:, : len(low)] - low) / (high - low) - 1]
    for indices, size in zip(action[:, len(low) :].T, space.branches, strict=True):
        parts.append(np.eye(size)[indices.astype(int)])
    return np.hstack(parts)


def compute_info_nce(*steps):
    """Each of `steps` is a tuple of queries, keys and a mask."""
    losses, is_correct = [], []
    for queries, keys, mask in steps:
        for row, logits in enumerate(queries[mask > 0] @ keys[mask > 0].T):
            losses.append(-log_softmax(logits)[row])
            is_correct.append(logits.argmax() == row)
    loss = np.mean(losses)
    return {"contrastive_loss": loss, "accuracy": np.mean(is_correct), "loss": loss}


def compute_cosine_loss(*steps):
    """Each of `steps` is a tuple of predictions, keys and a mask."""
    losses, distances = [], []
    for predictions, keys, mask in steps:
        predictions, keys = normalize_rows(predictions[mask > 0]), normalize_rows(keys[mask > 0])
        losses.extend(np.sum((predictions - keys) ** 2, axis=1))
        distances.extend(np.linalg.norm(keys - keys.mean(axis=0), axis=1))
    loss = np.mean(losses)
    return {"cosine_loss": loss, "key_spread": np.mean(distances), "loss": len(steps) * loss}


def compute_inverse_loss(space, outputs, action):
    target, start = encode_actions(space, action), space.num_continuous
    loss = np.sum((outputs - target)[:, :start] ** 2, axis=1)
    entropy, is_correct = 0.0, []
    for size in space.branches:
        log_probs = log_softmax(outputs[:, start : start + size], axis=1)
        labels = target[:, start : start + size].argmax(axis=1)
        loss -= log_probs[np.arange(len(labels)), labels]
        entropy -= np.sum(np.exp(log_probs) * log_probs, axis=1)
        is_correct.append(log_probs.argmax(axis=1) == labels)
        start += size
    metrics = {"inverse_loss": loss.mean()}
    if space.branches:
        metrics |= {
            "entropy": np.mean(entropy),
            "perplexity": np.mean(np.exp(entropy)),
            "accuracy": np.mean(is_correct),
        }
    return metrics


def project_frame_pair(objective, features, key_view):
    anchors = apply_numpy_mlp(objective.projection.online, features[View()])
    return anchors, apply_numpy_mlp(objective.projection.target.model, features[key_view])


def concat_action(objective, space, latent, action):
    embedding = apply_swish_mlp(objective.embedding.action, encode_actions(space, action))
    return np.hstack([latent, embedding])


def compute_atc_metrics(atc, space, batch, features):
    anchors, keys = project_frame_pair(atc, features, View(3, target=TargetUpdate(0.01)))
    queries = (anchors + apply_numpy_mlp(atc.predictor, anchors)) @ atc.bilinear.numpy()
    return compute_info_nce((queries, keys, batch.observed[:, 3]))


def compute_curl_metrics(curl, space, batch, features):
    anchors, keys = project_frame_pair(curl, features, View(0, crop=1, target=TargetUpdate(0.05)))
    return compute_info_nce((anchors @ curl.bilinear.numpy(), keys, batch.observed[:, 0]))


def compute_ats_metrics(ats, space, batch, features):
    anchors, keys = project_frame_pair(ats, features, View(3, target=TargetUpdate(0.01)))
    predictions = apply_numpy_mlp(ats.predictor, anchors)
    metrics = compute_cosine_loss((predictions, keys, batch.observed[:, 3]))
    return metrics | {"feature_std": features[View()].std(axis=0).mean()}


def compute_spr_metrics(spr, space, batch, features):
    def rescale_rows(rows):
        return np.array([(row - row.min()) / (np.ptp(row) or 1) for row in rows])

    model, latent, steps = spr.model, rescale_rows(features[View()]), []
    for step in (1, 2, 3):
        inputs = np.hstack([latent, encode_actions(space, batch.action[:, step - 1])])
        latent = rescale_rows(apply_numpy_mlp(model.transition, inputs).clip(min=0))
        projection = apply_numpy_mlp(model.projection.online, latent)
        target_features = rescale_rows(features[View(step, target=TargetUpdate(0.01))])
        keys = apply_numpy_mlp(model.projection.target.model, target_features)
        steps.append((apply_numpy_mlp(model.predictor, projection), keys, batch.observed[:, step]))
    return compute_cosine_loss(*steps)


def compute_spr_gru_metrics(spr, space, batch, features):
    kernel, recurrent_kernel, bias = spr.model.transition.get_weights()
    latent, steps = features[View()], []
    for step in (1, 2, 3):
        inputs = np.hstack([latent, encode_actions(space, batch.action[:, step - 1])])
        input_update, input_reset, input_candidate = np.split(inputs @ kernel + bias[0], 3, axis=1)
        state_update, state_reset, state_candidate = np.split(
            latent @ recurrent_kernel + bias[1], 3, axis=1
        )
        update_gate = expit(input_update + state_update)
        candidate = np.tanh(input_candidate + expit(input_reset + state_reset) * state_candidate)
        latent = update_gate * latent + (1 - update_gate) * candidate
        keys = normalize_rows(features[View(step, target=TargetUpdate(0.01))])
        steps.append((normalize_rows(latent) / 0.1, keys, batch.observed[:, step]))
    return compute_info_nce(*steps)


def compute_inverse_metrics(inverse, space, batch, features):
    mask = batch.observed[:, 3] > 0
    inputs = np.hstack([features[View(0)], features[View(3)]])[mask]
    outputs = np.vstack(np.split(apply_numpy_mlp(inverse.network, inputs), 3, axis=1))
    action = np.vstack([batch.action[mask, step] for step in range(3)])
    metrics = compute_inverse_loss(space, outputs, action)
    return metrics | {"loss": metrics["inverse_loss"] - 0.01 * metrics.get("entropy", 0)}


def compute_icm_metrics(icm, space, batch, features):
    mask = batch.observed[:, 1] > 0
    current_features, next_features = features[View(0)][mask], features[View(1)][mask]
    action = batch.action[mask, 0]
    forward_inputs = np.hstack([current_features, encode_actions(space, action)])
    forward_loss = np.mean((apply_numpy_mlp(icm.forward, forward_inputs) - next_features) ** 2) / 2
    outputs = apply_numpy_mlp(icm.inverse, np.hstack([current_features, next_features]))
    metrics = compute_inverse_loss(space, outputs, action)
    loss = 0.2 * forward_loss + 0.8 * metrics["inverse_loss"]
    return metrics | {"forward_loss": forward_loss, "loss": loss}


def compute_deepmdp_metrics(deepmdp, space, batch, features):
    latent, next_latent = (
        apply_swish_mlp(deepmdp.embedding.state, features[View(step)]) for step in (0, 1)
    )
    inputs = concat_action(deepmdp, space, latent, batch.action[:, 0])
    reward_loss = np.mean((apply_swish_mlp(deepmdp.reward, inputs)[:, 0] - batch.reward[:, 0]) ** 2)
    mean, raw_log_variance = np.split(apply_swish_mlp(deepmdp.transition, inputs), 2, axis=1)
    variance = np.exp(raw_log_variance) + np.exp(-4)
    density = np.exp(-((next_latent - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    forward_loss = -np.log(density[batch.observed[:, 1] > 0]).mean()
    loss = reward_loss + forward_loss
    return {"reward_loss": reward_loss, "forward_loss": forward_loss, "loss": loss}


def compute_vpn_metrics(vpn, space, batch, features):
    latent, outcomes, values = apply_swish_mlp(vpn.embedding.state, features[View()]), [], []
    for step in range(3):
        inputs = concat_action(vpn, space, latent, batch.action[:, step])
        outcomes.append(apply_swish_mlp(vpn.outcome, inputs))
        values.append(apply_swish_mlp(vpn.value, latent)[:, 0])
        latent = latent + apply_swish_mlp(vpn.transition, inputs)
    last_features = features[View(3, target=TargetUpdate())]
    last_latent = apply_swish_mlp(vpn.target_embedding.model, last_features)
    bootstrap_values = apply_swish_mlp(vpn.target_value.model, last_latent)[:, 0] / (1 - DISCOUNT)
    errors, episode_ends = {"reward_loss": [], "discount_loss": [], "value_loss": []}, set()
    for row, value_target in enumerate(bootstrap_values):
        length = int(batch.valid[row].sum())
        if length < 3:
            episode_ends.add((batch.discount[row, length - 1], batch.observed[row, length]))
        for step in reversed(range(length)):
            reward, discount = batch.reward[row, step], batch.discount[row, step]
            errors["reward_loss"].append(outcomes[step][row, 0] - reward)
            errors["discount_loss"].append(outcomes[step][row, 1] - discount)
            if discount == 0 or batch.observed[row, step + 1]:
                value_target = reward + DISCOUNT * discount * value_target
                errors["value_loss"].append(values[step][row] - (1 - DISCOUNT) * value_target)
    # The batch must hold terminations and truncations, each with and without a last frame.
    assert episode_ends == {(0, 0), (0, 1), (1, 0), (1, 1)}
    metrics = {name: np.mean(np.square(error)) for name, error in errors.items()}
    return metrics | {"loss": sum(metrics.values())}
