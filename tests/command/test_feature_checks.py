"""Training on flawed collections, projecting the wrong features, and evaluating on training images."""

import shutil
import warnings
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from support import SMALL_LEARNER_OPTIONS, make_image_ids, save_features

SETTINGS = {"recipe": "direct", "allow_small": True, "trials": 16, "latents": 24, "active": 2, "epochs": 4}
SETTINGS |= {"threads": 1}
SAE_OPTIONS = ("--latents", 24, "--active", 2, "--epochs", 4)
TRAINING_OPTIONS = ("--recipe", "direct", "--allow-small", "--trials", 16, *SAE_OPTIONS)


def simulate_features(count, seed, *, width=48, encoder=0, category_count=12, token_count=1, noise=1.0):
    """Returns the means of `token_count` tokens after a layer norm, for images of `category_count` categories."""
    weights, rng = np.random.default_rng(encoder), np.random.default_rng([encoder, seed])
    gain, bias = weights.uniform(0.5, 2, width), weights.normal(0, 0.3, width)
    mixing = np.linalg.qr(weights.normal(size=(width, width)))[0] / np.arange(1, width + 1)[:, None] ** 0.5
    images = weights.normal(size=(category_count, width))[rng.integers(category_count, size=count)]
    tokens = (images + rng.normal(0, noise * np.sqrt(token_count), (token_count, count, width))) @ mixing
    tokens = (tokens - tokens.mean(2, keepdims=True)) / tokens.std(2, keepdims=True)
    return (tokens * gain + bias).mean(0).astype(np.float32)


def round_to_bfloat16(values):
    return ((values.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def load_weight(path):
    return load_file(path)["embed.weight"]


PHOTOS, STIMULI = simulate_features(600, 1), simulate_features(100, 2)
MIXED = np.vstack([PHOTOS[:30], STIMULI[:70]])


@pytest.fixture(scope="module")
def learner():
    return kd.Learner(**SETTINGS).fit(PHOTOS)


@pytest.fixture
def saved_model(kindred, learner):
    learner.save("model.safetensors")
    return "model.safetensors"


@pytest.mark.parametrize(
    ("features", "expected_cause"),
    [
        (simulate_features(100, 2, encoder=1), "another encoder"),
        (simulate_features(100, 2, token_count=4), "another pooling"),
        (STIMULI[:, ::-1], "reordered by column"),
        (STIMULI / np.linalg.norm(STIMULI, axis=1, keepdims=True), "unit norm"),
        (STIMULI - STIMULI.mean(0), "were centred"),
        ((STIMULI - STIMULI.mean(0)) / STIMULI.std(0), "z-scored"),
        (3 * STIMULI[:1], "scaled by about 3"),
        (np.vstack([STIMULI, 3 * STIMULI[:40]]), "unlike"),
    ],
)
def test_unlike_features_are_refused(learner, features, expected_cause):
    with pytest.raises(ValueError, match=f"(?s){expected_cause}.*allow_mismatch=True"):
        learner.transform(features)
    with pytest.warns(UserWarning, match=expected_cause):
        projected = learner.transform(features, allow_mismatch=True)
    np.testing.assert_allclose(projected, features @ learner.weight.T + learner.bias, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("token_count", [1, 4])
def test_valid_features_pass_silently(token_count):
    learner = kd.Learner(**SETTINGS).fit(simulate_features(600, 1, token_count=token_count))
    unseen = simulate_features(200, 2, token_count=token_count, category_count=100)
    one_category = simulate_features(200, 3, token_count=token_count, category_count=1)
    for features in (unseen, one_category, unseen.astype(np.float16), round_to_bfloat16(unseen), *unseen[:, None]):
        learner.transform(features)
    learner.transform(round_to_bfloat16(unseen[:1]).repeat(50, 0))


def test_command_refuses_projected_features(kindred, saved_model, learner):
    save_features("twice.npy", learner.transform(STIMULI))
    arguments = ("project", saved_model, "twice.npy", "-o", "out.npy")
    kindred.assert_fails(*arguments, expected_messages=["already projected", "--allow-mismatch"])
    assert "unlike" in kindred(*arguments, "--allow-mismatch").stderr


def test_matching_origin_is_trusted():
    origin = {"encoder": "a/b", "fingerprint": "1", "pool": "cls", "layer": None, "plain_pixels": False}
    photos, other = pd.DataFrame(PHOTOS), pd.DataFrame(simulate_features(100, 2, encoder=1))
    photos.attrs = other.attrs = {"kindred_origin": origin}
    learner = kd.Learner(**SETTINGS).fit(photos)
    with warnings.catch_warnings(action="error"):
        learner.transform(other)
    with pytest.warns(UserWarning, match="scaled by about 10"):
        learner.transform(photos * 10)


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("training.profile_vectors", lambda tensor: tensor[:2]),
        ("training.profile_vectors", lambda tensor: tensor[:, 1:]),
        ("training.profile_scalars", lambda tensor: -tensor),
        ("training.signature_scales", lambda tensor: 0 * tensor),
        ("training.signature_keys", lambda tensor: tensor[::-1]),
        ("training.signature_keys", lambda tensor: tensor[:, :4]),
    ],
)
def test_corrupt_summary_is_refused(saved_model, name, corrupt):
    tensors = load_file(saved_model)
    save_file(tensors | {name: np.ascontiguousarray(corrupt(tensors[name]))}, "corrupt.safetensors")
    with pytest.raises(ValueError, match=f'"{name}" is corrupt'):
        kd.Learner.load("corrupt.safetensors")


def make_flawed_rows():
    """Returns rows to append to PHOTOS, and the messages about them."""
    near_copies = PHOTOS[:50] + np.random.default_rng(0).normal(0, 0.03, PHOTOS[:50].shape)
    parts = [PHOTOS[:1].repeat(100, 0), near_copies, 0 * STIMULI[:5], 1e3 * STIMULI[:3], 1e-3 * STIMULI[:2]]
    messages = ["150 of 764 rows as duplicates", "5 of 764 rows as outliers: all zero"]
    messages += ["3 of 764 rows as outliers: far larger", "2 of 764 rows as outliers: far smaller"]
    return np.vstack([*parts, simulate_features(4, 3, encoder=1)]), [*messages, "4 of 764 rows as outliers: unlike"]


def test_flawed_collection_gives_the_clean_model(kindred):
    flawed_rows, expected_messages = make_flawed_rows()
    ids = [f"{index:04}" for index in range(764)]
    save_features("clean.npy", PHOTOS, ids[:600])
    save_features("flawed.npy", np.vstack([PHOTOS, flawed_rows])[::-1], ids[::-1])
    assert kindred("train", "clean.npy", *TRAINING_OPTIONS, "-o", "clean.safetensors", "--quiet").stderr == ""
    messages = kindred("train", "flawed.npy", *TRAINING_OPTIONS, "-o", "flawed.safetensors").stderr
    assert [message for message in expected_messages if message not in messages] == []
    assert np.array_equal(load_weight("flawed.safetensors"), load_weight("clean.safetensors"))
    assert kd.info("flawed.safetensors")["excluded_images"] == {"duplicates": 150, "outliers": 14}


@pytest.mark.filterwarnings("ignore")
def test_screening_covers_every_task_source():
    flawed = np.vstack([PHOTOS, make_flawed_rows()[0]])
    sae_settings = {name: SETTINGS[name] for name in ("latents", "active", "epochs")}
    sae = kd.SAE(**sae_settings).fit(flawed)
    assert sae.file_ == kd.SAE(**sae_settings).fit(PHOTOS).file_
    learner = kd.Learner(recipe="direct", allow_small=True, trials=16)
    expected = learner.fit(PHOTOS, tasks=sae.encode(PHOTOS)).weight
    assert np.array_equal(learner.fit(flawed, tasks=sae.encode(flawed)).weight, expected)

    task_features = simulate_features(600, 1, encoder=1)
    expected = kd.Learner(**SETTINGS).fit(PHOTOS[2:], tasks_from=task_features[2:]).weight
    task_features[:2] *= 1000
    assert np.array_equal(kd.Learner(**SETTINGS).fit(PHOTOS, tasks_from=task_features).weight, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{"keep_all_rows": True}, {"recipe": "paper", "steps": 0}])
def test_screening_can_be_disabled(settings):
    record = kd.Learner(**SETTINGS | settings).fit(np.vstack([PHOTOS, PHOTOS])).record_
    assert (record["training_images"], record["excluded_images"]) == (1200, None)


def test_in_context_evaluation_repeats_the_screening(release_command):
    ids = [f"{index:04}" for index in range(764)]
    save_features("clean.npy", PHOTOS, ids[:600])
    save_features("flawed.npy", np.vstack([PHOTOS, make_flawed_rows()[0]]), ids)
    for name in ("clean", "flawed"):
        model = f"{name}.safetensors"
        release_command("train", f"{name}.npy", *SMALL_LEARNER_OPTIONS, *SAE_OPTIONS, "--steps", 2, "-o", model)
        release_command("eval", "icl", model, f"{name}.npy", "--episodes", 2, "-o", f"{name}.csv")
    assert Path("flawed.csv").read_text() == Path("clean.csv").read_text()


def test_too_few_distinct_images_are_refused(kindred):
    save_features("copies.npy", PHOTOS[:100].repeat(32, 0))
    messages = kindred("train", "copies.npy", "-o", "model.safetensors", exit_code=1).stderr
    assert "too few distinct images" in messages and "100 remain without 3,100 duplicates" in messages


def test_narrow_collection_is_refused():
    learner = kd.Learner(recipe="direct", latents=128, active=16, epochs=1, trials=16, threads=1, quiet=True)
    varied = simulate_features(3000, 1, width=272, category_count=200, noise=0.5)
    with warnings.catch_warnings(action="ignore"):
        assert learner.fit(varied).record_["training_images"] == 3000
    narrow = simulate_features(3000, 1, width=272, category_count=1)
    with pytest.raises(ValueError, match="(?s)too narrow.*allow_narrow=True"):
        learner.fit(narrow)
    with pytest.warns(UserWarning, match="collection is narrow"):
        learner.set_params(allow_narrow=True).fit(narrow)


@pytest.mark.parametrize("convert", [np.float32, np.float16, round_to_bfloat16])
def test_training_rows_are_counted(learner, convert):
    with pytest.warns(UserWarning, match="30 of 100 rows were among the training images"):
        learner.transform(convert(MIXED))


def make_trials():
    """Returns odd-one-out trials on images 20 to 59, of which the first 10 are training images in MIXED."""
    rng, ids = np.random.default_rng(0), np.array(make_image_ids(100))
    images = ids[20 + rng.random((300, 40)).argsort(1)[:, :3]]
    return pd.DataFrame(images, columns=["image1", "image2", "image3"]).assign(choice=rng.integers(3, size=300))


def list_overlap_notes(notes):
    return [note.split(",")[0] for note in notes if note.startswith("Training overlap")]


EXPECTED_NOTE = "Training overlap: 10 of the 40 stimuli were among the training images of the model behind mine"


def test_evaluation_notes_training_images_in_a_file(kindred, saved_model):
    save_features("base.npy", MIXED)
    make_trials().to_csv("trials.csv", index=False)
    arguments = ("eval", "triplets", "trials.csv", "base.npy", "mine.npy")
    assert "30 of 100 rows" in kindred("project", saved_model, "base.npy", "-o", "mine.npy").stderr
    assert list_overlap_notes(kindred.json(*arguments)["notes"]) == [EXPECTED_NOTE]
    shutil.copy("base.npy", "mine.npy")  # the sidecar is now stale
    assert list_overlap_notes(kindred.json(*arguments)["notes"]) == []


def test_study_notes_training_images(release_command, saved_model):
    save_features("base.npy", MIXED)
    make_trials().to_csv("trials.csv", index=False)
    evaluation = "{measure: triplets, data: trials.csv, images: base.npy}"
    Path("study.yaml").write_text(f"learners: {{mine: {{model: {saved_model}}}}}\nevaluations: {{a: {evaluation}}}\n")
    release_command("run", "study.yaml", "-o", "out")
    assert EXPECTED_NOTE in Path("out/report.html").read_text()


@pytest.mark.filterwarnings("ignore")
def test_evaluation_notes_training_images_in_memory(learner):
    base = pd.DataFrame(MIXED, make_image_ids(100))
    mine = pd.DataFrame(learner.transform(MIXED).astype(np.float64), base.index).iloc[::-1]
    result = kd.eval.triplets(make_trials(), {"base": base, "mine": mine})
    assert list_overlap_notes(result["notes"]) == [EXPECTED_NOTE]
