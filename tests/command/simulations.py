"""Simulated choice experiments, as tables whose images are row indices from 0."""

import numpy as np
import pandas as pd
from support import compute_cosine_similarities

IMAGE_COLUMNS = ["image1", "image2", "image3"]


def add_noise(rng, features, deviation):
    return features + deviation * rng.normal(size=features.shape)


def draw_images(rng, image_count, trial_count, images_per_trial=3):
    return rng.random((trial_count, image_count)).argpartition(images_per_trial)[:, :images_per_trial]


def compute_triplet_logits(features, images):
    return compute_cosine_similarities(features)[images[:, [1, 0, 0]], images[:, [2, 2, 1]]]


def draw_choices(rng, logits):
    return (logits + rng.gumbel(size=logits.shape)).argmax(1)


def list_participants(trial_counts):
    return np.repeat(range(len(trial_counts)), trial_counts)


def simulate_triplets(rng, features, trial_counts, betas=4, images=None, biases=0):
    """`betas` and `biases` have one value, or one for each participant."""
    participants = list_participants(trial_counts)
    images = draw_images(rng, len(features), len(participants)) if images is None else images
    logits = np.broadcast_to(betas, len(trial_counts))[participants, None] * compute_triplet_logits(features, images)
    logits += np.broadcast_to(biases, (len(trial_counts), 3))[participants]
    return pd.DataFrame(images, columns=IMAGE_COLUMNS).assign(
        participant=participants, choice=draw_choices(rng, logits)
    )


def simulate_anchor(rng, features, trial_counts):
    images = draw_images(rng, len(features), sum(trial_counts))
    choices = draw_choices(rng, 4 * compute_cosine_similarities(features)[images[:, :1], images[:, 1:]])
    table = pd.DataFrame(images, columns=["anchor", "option_a", "option_b"])
    return table.assign(participant=list_participants(trial_counts), chosen=np.array(["a", "b"])[choices])


def simulate_category(rng, features, trial_counts):
    images = np.concatenate([rng.permutation(len(features))[:count] for count in trial_counts])
    values = features[images, :1]
    table = pd.DataFrame({"participant": list_participants(trial_counts), "image": images, "label": values[:, 0] > 0})
    return table.assign(choice=draw_choices(rng, values * [0, 3]) > 0)


def simulate_reward(rng, features, trial_counts):
    images = np.concatenate([rng.permutation(len(features))[: 2 * count] for count in trial_counts]).reshape(-1, 2)
    table = pd.DataFrame(images, columns=["left_image", "right_image"])
    table[["left_reward", "right_reward"]] = values = features[images, 0]
    return table.assign(participant=list_participants(trial_counts), choice=draw_choices(rng, 3 * values))
