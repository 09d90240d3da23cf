"""Precomputed RDMs as the field's tools write them. Each file lists the images in another order than the features."""

import kindred as kd
import numpy as np
import pandas as pd
import pytest
import scipy.io
from rsatoolbox.rdm import RDMs
from samples import save_matlab_73
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr
from support import make_image_ids, save_features

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(12, 5)).astype(np.float32)
IDS = np.array(make_image_ids(12))
PATTERNS = FEATURES + 0.5 * RNG.normal(size=(6, 12, 5))  # 6 participants, which is also a possible number of pairs
SCORES = [spearmanr(pdist(patterns), pdist(FEATURES, "correlation"))[0] for patterns in PATTERNS]
ORDER = RNG.permutation(12)
NAMES = IDS[ORDER]
CONDENSED = np.array([pdist(patterns[ORDER]) for patterns in PATTERNS])
SQUARES = np.array([squareform(row) for row in CONDENSED])
TABLE = pd.DataFrame(SQUARES[0], NAMES, NAMES)


def save_rsatoolbox(path, **descriptors):
    rdms = RDMs(CONDENSED, "euclidean", rdm_descriptors=descriptors, pattern_descriptors={"conds": list(NAMES)})
    rdms.save(path, file_type=path.split(".")[1])


def save_meadows(path):
    variables = {}
    for name, patterns in zip("abcdef", PATTERNS, strict=True):
        order = RNG.permutation(12)
        variables |= {f"stimuli_calm_{name}": IDS[order], f"rdmutv_calm_{name}": pdist(patterns[order])[None]}
    scipy.io.savemat(path, variables)


def save_structs(path, name_format="IT | subject {}", shape=(1, 6)):
    structs = np.empty(6, [("RDM", "O"), ("name", "O"), ("color", "O")])
    structs[:] = [(square, name_format.format(i), np.ones(3)) for i, square in enumerate(SQUARES)]
    scipy.io.savemat(path, {"RDMs": structs.reshape(shape), "stimuli": NAMES.astype(object)})


GROUP_WRITERS = {
    "rsatoolbox.hdf5": save_rsatoolbox,
    "rsatoolbox.pkl": save_rsatoolbox,
    "meadows.mat": save_meadows,
    "structs.mat": save_structs,
    "cells73.mat": lambda path: save_matlab_73(path, {"all": list(SQUARES), "ids": list(NAMES)}),
    "people_last.mat": lambda path: scipy.io.savemat(path, {"rdms": CONDENSED.T, "ids": NAMES}),
    "one_time.npz": lambda path: np.savez(path, rdms=SQUARES[:, None], features=FEATURES, ids=NAMES),
}
SINGLE_WRITERS = {
    "net2brain.npz": lambda path: np.savez(path, rdm=CONDENSED[0], stimuli_name=NAMES, layer_name="IT", meta={}),
    "meadows_1D.mat": lambda path: scipy.io.savemat(path, {"stimuli": NAMES, "rdmutv": CONDENSED[:1]}),
    "header.csv": lambda path: TABLE.to_csv(path, index=False),
    "units.csv": lambda path: TABLE.set_axis([NAMES, ["a.u."] * 12], axis=1).to_csv(path, index=False),
    "savetxt.csv": lambda path: np.savetxt(path, SQUARES[0], delimiter=",", header=",".join(NAMES)),
    "sorted_rows.csv": lambda path: TABLE.sort_index().to_csv(path),
    "lower.csv": lambda path: TABLE.where(np.tri(12, k=-1, dtype=bool)).to_csv(path),
    "upper.csv": lambda path: TABLE.where(np.tri(12, k=-1, dtype=bool)).T.to_csv(path),
    "frame.h5": lambda path: TABLE.sort_index(axis=1).to_hdf(path, key="df"),
}


@pytest.mark.parametrize("name", GROUP_WRITERS | SINGLE_WRITERS)
def test_names_in_the_file_order_the_images(kindred, name):
    (GROUP_WRITERS | SINGLE_WRITERS)[name](name)
    save_features("x.npy", FEATURES)
    result = kindred.json("eval", "rsa", name, "x.npy", "--items", "x.ids.txt")
    participant_count = 6 if name in GROUP_WRITERS else 1
    assert result["participants"] == participant_count
    assert result["representations"][0]["spearman"] == pytest.approx(np.mean(SCORES[:participant_count]))


def test_misspelt_header_does_not_yield_to_items(kindred):
    TABLE.rename(columns=str.upper).to_csv("rdm.csv", index=False)
    save_features("x.npy", FEATURES)
    assert "letter case" in kindred("eval", "rsa", "rdm.csv", "x.npy", "--items", "x.ids.txt", exit_code=1).stderr


def test_data_frame_columns_name_the_images():
    for table in TABLE.reset_index(drop=True), TABLE.sort_index():
        result = kd.eval.rsa(table, pd.DataFrame(FEATURES, IDS))
        assert result["representations"][0]["spearman"] == pytest.approx(SCORES[0])


@pytest.mark.parametrize(
    ("name", "write", "expected_message"),
    [
        ("eeg.npy", lambda path: np.save(path, SQUARES[None]), "has 4 axes"),
        ("eeg.npy", lambda path: np.save(path, CONDENSED[None]), "has 3 axes"),
        ("movie.hdf5", lambda path: save_rsatoolbox(path, time=np.arange(6) / 10), "differ in their time"),
        ("regions.mat", lambda path: save_structs(path, "V{} | subject 1"), "differ in their region"),
        ("grid.mat", lambda path: save_structs(path, shape=(2, 3)), "RDMs/2,1/RDM"),
        ("two.npz", lambda path: np.savez(path, V1=CONDENSED[0], IT=CONDENSED), "V1, IT"),
        ("long.npy", lambda path: np.save(path, np.c_[*np.triu_indices(12, 1), CONDENSED[0]]), "indices of pairs"),
    ],
)
def test_other_axes_are_not_participants(kindred, name, write, expected_message):
    write(name)
    save_features("x.npy", FEATURES)
    kindred.assert_fails("eval", "rsa", name, "x.npy", expected_messages=[expected_message])
    with pytest.raises(ValueError, match=expected_message):
        kd.eval.rsa(np.load(name) if name.endswith(".npy") else name, pd.DataFrame(FEATURES, IDS))


def test_similarities_without_a_diagonal_are_reported(kindred):
    np.save("ratings.npy", 9 - CONDENSED)
    np.save("x.npy", FEATURES[ORDER])
    assert "hold similarities" in kindred("eval", "rsa", "ratings.npy", "x.npy").stderr
    with pytest.warns(UserWarning, match="hold similarities"):
        kd.eval.rsa(9 - CONDENSED, FEATURES[ORDER])


def test_info_describes_rdms(kindred):
    for name in "structs.mat", "meadows.mat":
        GROUP_WRITERS[name](name)
        description = kindred.json("info", name)
        assert (description["kind"], description["participants"], description["images"]) == ("rdms", 6, 12)
