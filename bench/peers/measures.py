"""The evaluations with NumPy, SciPy, pandas, scikit-learn and rsatoolbox. Each function imports what it needs."""

import time
from typing import Any

import numpy as np
import pandas as pd

FOLD_COUNT = 5


def _compute_nll(log_temperature: float, logit_differences: Any) -> float:
    """logit_differences: [2, trials], the logits of the rejected options minus that of the chosen one."""
    weights = np.exp(logit_differences * np.exp(-log_temperature))
    return float(np.log1p(weights[0] + weights[1]).sum())


def compute_triplet_nll(table: pd.DataFrame, x: Any) -> float:
    """The total held-out NLL, with a temperature for each participant."""
    from scipy.optimize import minimize_scalar

    unit_vectors = x / np.linalg.norm(x, axis=1, keepdims=True)
    order = (table["choice"].to_numpy()[:, None] + np.arange(3)) % 3
    odd, a, b = np.take_along_axis(table[["image1", "image2", "image3"]].to_numpy(), order, axis=1).T
    if len(x) ** 2 < 100 * len(table):
        similarity = unit_vectors @ unit_vectors.T
        cosines = [similarity[i, j] for i, j in ((odd, a), (odd, b), (a, b))]
    else:
        cosines = [np.einsum("ij,ij->i", unit_vectors[i], unit_vectors[j]) for i, j in ((odd, a), (odd, b), (a, b))]
    logit_differences, total, rng = (np.stack(cosines[:2]) - cosines[2]).astype(float), 0.0, np.random.default_rng(0)
    for rows in table.groupby("participant").indices.values():
        folds = (
            np.array_split(logit_differences[:, rng.permutation(rows)], FOLD_COUNT, axis=1)
            if len(rows) >= FOLD_COUNT
            else []
        )
        for fold_index, held_out in enumerate(folds):
            training = np.hstack(folds[:fold_index] + folds[fold_index + 1 :])
            total += _compute_nll(minimize_scalar(_compute_nll, args=(training,), bounds=(-4.6, 4.6)).x, held_out)
    return total


def estimate_ridge_seconds(x: Any, y: Any, sessions: Any) -> float:
    """Estimates the time for 100 penalties on 12 folds, by timing the first fold with 2 and with 6 penalties."""
    from sklearn.linear_model import RidgeCV

    test, seconds = sessions == 0, []
    for penalty_count in (2, 6):
        start_time = time.perf_counter()
        RidgeCV(np.logspace(-2, 7, penalty_count), alpha_per_target=True).fit(x[~test], y[~test]).predict(x[test])
        seconds.append(time.perf_counter() - start_time)
    return 12 * (seconds[0] + max(seconds[1] - seconds[0], 0) * 98 / 4)


def compute_rsa(rdms: Any, x: Any) -> float:
    from rsatoolbox.data.dataset import Dataset
    from rsatoolbox.inference.noise_ceiling import boot_noise_ceiling
    from rsatoolbox.rdm.calc import calc_rdm
    from rsatoolbox.rdm.compare import compare
    from rsatoolbox.rdm.rdms import RDMs

    participant_rdms, model = RDMs(rdms), calc_rdm(Dataset(x), method="correlation")
    assert isinstance(model, RDMs)
    boot_noise_ceiling(participant_rdms, method="spearman")
    return float(compare(model, participant_rdms, method="spearman").mean())


def compute_cka(x: Any, y: Any) -> float:
    """Computes linear CKA from Gram or covariance matrices, whichever are smaller."""
    x, y = x - x.mean(0), y - y.mean(0)
    if len(x) < x.shape[1]:
        x, y = x @ x.T, y @ y.T
        return float(np.vdot(x, y) / np.linalg.norm(x) / np.linalg.norm(y))
    return float(np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y))


def bootstrap_cka(x: Any, y: Any, resample_count: int) -> list[float]:
    return [
        compute_cka(x[rows], y[rows])
        for rows in np.random.default_rng(0).integers(len(x), size=(resample_count, len(x)))
    ]


def bootstrap_separation(x: Any, labels: Any, resample_count: int) -> Any:
    """Returns 1 - within-class variance / total variance of the normalised rows, for each resample."""
    unit_vectors, row_count, rng = x / np.linalg.norm(x, axis=1, keepdims=True), len(x), np.random.default_rng(0)
    weights = np.array(
        [np.bincount(rng.integers(row_count, size=row_count), minlength=row_count) for _ in range(resample_count)], "f4"
    )
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    sums = np.array([weights[:, class_rows] @ unit_vectors[class_rows] for class_rows in classes])
    sizes = np.array([weights[:, class_rows].sum(1).clip(1) for class_rows in classes])
    return 1 - (row_count - ((sums**2).sum(2) / sizes).sum(0)) / (row_count - (sums.sum(0) ** 2).sum(1) / row_count)


def compute_exceedance(nll: Any) -> Any:
    """Variational model selection, with exceedance probabilities from 100,000 draws."""
    from scipy.special import digamma, softmax

    counts = np.ones(nll.shape[1])
    for _ in range(1000):
        previous_counts, counts = counts, 1 + softmax(digamma(counts) - nll, axis=1).sum(0)
        if np.abs(counts - previous_counts).max() < 1e-6:
            break
    return np.bincount(np.random.default_rng(0).dirichlet(counts, 100_000).argmax(1)) / 100_000
