"""Category or reward learning with scikit-learn. The logistic fits use its default tolerance and warm starts."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.linear_model import BayesianRidge, LogisticRegression, LogisticRegressionCV
from threadpoolctl import threadpool_limits

Array = NDArray[np.float64]


def compute_category_logits(x: Array, labels: Array) -> Array:
    strength = np.ravel(LogisticRegressionCV(Cs=10, cv=5, scoring="accuracy").fit(x, labels).C_)[0]
    model, logits = LogisticRegression(C=strength, warm_start=True), np.zeros(len(x))
    for t in range(2, len(x)):
        if labels[:t].min() != labels[:t].max():
            logits[t] = model.fit(x[:t], labels[:t]).decision_function(x[t : t + 1])[0]
    return logits


def compute_reward_logits(x: Array, rewards: Array) -> Array:
    values = [BayesianRidge().fit(x[:n], rewards[:n]).predict(x[n : n + 2]) for n in range(2, len(x), 2)]
    return np.append(0, np.diff(values))


@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator,misc,unused-ignore]  # more threads are slower here
def compute_total_nll(kind: str, trials: pd.DataFrame, features: pd.DataFrame) -> float:
    total = 0.0
    for _, participant_trials in trials.groupby("participant"):
        images = (
            participant_trials[["image"] if kind == "category" else ["left_image", "right_image"]].to_numpy().ravel()
        )
        x = features.loc[images].to_numpy(float)
        if kind == "category":
            logits = compute_category_logits(x, participant_trials.label.to_numpy())
        else:
            logits = compute_reward_logits(x, participant_trials[["left_reward", "right_reward"]].to_numpy().ravel())
        logit_differences = np.where(participant_trials.choice, -logits, logits)
        total += minimize_scalar(
            lambda t, g: np.logaddexp(0, g / np.exp(t)).sum(), None, (-4.6, 4.6), (logit_differences,)
        ).fun
    return float(total)
