"""Bounds the false-positive rate and the power of the default tests, on few stimuli and unbalanced designs.

Each draw has new images, participants and representations. Two representations with the same noise are equally good.
"""

from functools import partial

import kindred as kd
import numpy as np
import pytest
from scipy import stats
from simulations import add_noise, draw_images, simulate_anchor, simulate_category, simulate_reward, simulate_triplets

NULL_DRAW_COUNT = 100
POWER_DRAW_COUNT = 25
MAX_ERROR_COUNT = stats.binom.isf(0.01, NULL_DRAW_COUNT, 0.05)


def simulate_shared_triplets(rng, features):
    return simulate_triplets(rng, features, [150] * 6, images=np.tile(draw_images(rng, len(features), 150), (6, 1)))


def simulate_study_phase(rng, features):
    """Each participant's first 12 trials have feedback and no choice."""
    table = simulate_category(rng, features, [30] * 12).astype({"choice": object})
    return table.assign(choice=table.choice.where(table.index % 30 >= 12))


# name: (evaluation, image count, simulation, minimum power)
DESIGNS = {
    "triplets of 24 images": ("triplets", 24, partial(simulate_triplets, trial_counts=[60] * 12), 0.8),
    "unequal participants": ("triplets", 50, partial(simulate_triplets, trial_counts=[400, 200] + [3, 40] * 8), 0.8),
    "one participant": ("triplets", 40, partial(simulate_triplets, trial_counts=[800]), 0.8),
    "shared triplets": ("triplets", 60, simulate_shared_triplets, 0.7),
    "anchor": ("anchor", 40, partial(simulate_anchor, trial_counts=[30, 150] * 5), 0.8),
    "category": ("category", 40, partial(simulate_category, trial_counts=[15, 40] * 6), 0.6),
    "category with a study phase": ("category", 60, simulate_study_phase, 0.6),
    "reward": ("reward", 40, partial(simulate_reward, trial_counts=[8, 20] * 10), 0.6),
}


def count_significant_differences(rng, design, noise, draw_count):
    """Returns the numbers of draws in which the second representation is better, and worse, in R2 and in accuracy."""
    name, image_count, simulate, _ = DESIGNS[design]
    counts = np.zeros((2, 2), int)
    for _ in range(draw_count):
        features = rng.normal(size=(image_count, 4))
        representations = add_noise(rng, features, 0.9), add_noise(rng, features, noise)
        result = getattr(kd.eval, name)(simulate(rng, features), *representations, index_base=0, quiet=True, threads=1)
        (comparison,) = result["comparisons"]
        intervals = np.array([comparison["r2_difference_interval"], comparison["accuracy_difference_interval"]])
        assert (comparison["p"] < 0.05) == (intervals[0].prod() > 0)
        counts += intervals * [1, -1] > 0
    return counts


@pytest.mark.parametrize("design", DESIGNS)
def test_choice_comparisons_are_calibrated_and_powerful(design):
    rng = np.random.default_rng(0)
    error_counts = count_significant_differences(rng, design, 0.9, NULL_DRAW_COUNT).sum(1)
    power = count_significant_differences(rng, design, 0.15, POWER_DRAW_COUNT)[0, 0] / POWER_DRAW_COUNT
    print(design, "false positives in R2 and accuracy:", error_counts, "power:", power)
    assert error_counts.max() <= MAX_ERROR_COUNT
    assert power >= DESIGNS[design][-1]


def test_cka_comparisons_are_calibrated_and_powerful():
    rng = np.random.default_rng(0)

    def is_significant(noise):
        features = rng.normal(size=(40, 4))
        representations = add_noise(rng, features, 0.9), add_noise(rng, features, noise)
        return (
            kd.eval.geometry(*representations, reference=features, quiet=True, threads=1)["comparisons"][0]["p"] < 0.05
        )

    assert sum(is_significant(0.9) for _ in range(NULL_DRAW_COUNT)) <= MAX_ERROR_COUNT
    assert np.mean([is_significant(0.15) for _ in range(POWER_DRAW_COUNT)]) >= 0.8
