"""Benchmark cases: for each feature and size, the command line, the Python call and the peer implementation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kindred as kd
import numpy as np
import pandas as pd
import simulate
import torch
from harness import time_call
from peers import extract as transformers
from peers import learner, learning, measures, recipe


@dataclass
class Case:
    command: str
    python: Callable[[], Any]
    peer: Callable[[], float]  # returns the peer's time in seconds, on in-memory inputs
    imports: str  # the modules that the peer's script would import
    read_inputs: Callable[[], Any] = lambda: np.load("x.npy")
    uses_train_seconds: bool = False  # whether Kindred's time is its `train_seconds`


def make_timer(call: Callable[[], Any], scale: float = 1) -> Callable[[], float]:
    return lambda: time_call(call).seconds * scale


def format_flags(options: dict[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())


def read_trials() -> Any:
    return np.load("x.npy"), pd.read_csv("trials.csv")


def make_train_case(image_count: int, input_width: int, **options: Any) -> Case:
    x = simulate.make_features(image_count, input_width)
    command, fit = f"train x.npy -o m.safetensors {format_flags(options)}", kd.Learner(quiet=True, **options).fit
    return Case(
        command, lambda: fit(x), lambda: recipe.estimate_seconds(torch.tensor(x.to_numpy()), **options), "torch"
    )


def make_steps_case(image_count: int, width: int, batch_size: int, kind: str = "main", **extra_options: Any) -> Case:
    x, latent_count = simulate.make_features(image_count, width), 7000 if image_count > 10**5 else 512
    tasks = kd.Tasks(simulate.make_tasks(image_count, latent_count, latent_count // 110 + 12), x.index)
    kinds: dict[str, dict[str, Any]] = {
        "layers": {"layers": 2},
        "mlp": {"mlp": 4 * width},
        "no-embedding": {"embed": "no"},
    }
    step_count = 50 if kind == "multitask" else max(2048 // batch_size, 1)
    options: dict[str, Any] = {
        "recipe": "paper",
        "batch": batch_size,
        "steps": step_count,
        "validation_episodes": 1,
    } | extra_options
    options |= {"learner": kind} if kind in ("lstm", "multitask") else kinds.get(kind, {})
    return Case(
        f"train x.npy --tasks tasks.npz -o m.safetensors {format_flags(options)}",
        lambda: kd.Learner(quiet=True, **options).fit(x, tasks=tasks),
        lambda: step_count * batch_size / learner.measure_best_rate(width, kind, latent_count, **extra_options),
        "",
        uses_train_seconds=True,
    )


def make_sae_train_case(image_count: int, width: int, latent_count: int, active_count: int) -> Case:
    x, options = (
        simulate.make_features(image_count, width),
        {"latents": latent_count, "active": active_count, "epochs": 4},
    )
    step_count = 4 * (image_count // 512)
    peer = make_timer(
        lambda: recipe.train_sae(torch.tensor(x.to_numpy()[:5120]), latent_count, active_count, 20), step_count / 20
    )
    command, sae = f"sae train x.npy -o s.safetensors {format_flags(options)}", kd.SAE(quiet=True).set_params(**options)
    return Case(command, lambda: sae.fit(x), peer, "torch")


def make_sae_encode_case(image_count: int, width: int, latent_count: int, active_count: int) -> Case:
    sae = kd.SAE(latents=latent_count, active=active_count, epochs=1, quiet=True).fit(
        simulate.make_features(latent_count, width)
    )
    sae.save("s.safetensors")
    x = simulate.make_features(image_count, width)
    tensor = torch.tensor(x.to_numpy())
    peer_model = recipe.train_sae(tensor, latent_count, active_count, 0)
    return Case(
        "sae encode s.safetensors x.npy -o t.npz",
        lambda: sae.encode(x),
        make_timer(lambda: peer_model(tensor)),
        "torch",
    )


def make_extract_case(
    image_count: int, width: int, height: int, model: str = "facebook/dinov2-small", precision: str = "auto"
) -> Case:
    paths = simulate.save_images(image_count, width, height)
    precisions = [torch.float32] + [torch.bfloat16] * (precision != "f32" and learner.has_bf16())
    return Case(
        f"extract . -o x.npy --encoder {model} --precision {precision}",
        lambda: kd.extract(".", model, precision=precision, quiet=True),
        lambda: transformers.estimate_seconds(model, paths, precisions),
        "transformers.models.dinov2.modeling_dinov2",
        lambda: None,
    )


def train_model(width: int) -> kd.Learner:
    model = kd.Learner(steps=1, epochs=1, allow_small=True, quiet=True).fit(simulate.make_features(3000, width))
    model.save("m.safetensors")
    return model


def make_project_case(row_count: int, width: int, rdm: bool = False, as_array: bool = False) -> Case:
    model, x = train_model(width), simulate.make_features(row_count, width)
    values, weight, bias = x.to_numpy(), model.weight, model.bias

    def peer() -> Any:
        projected = values @ weight.T + bias
        unit_vectors = projected / np.linalg.norm(projected, axis=1, keepdims=True) if rdm else projected
        return 1 - unit_vectors @ unit_vectors.T if rdm else projected

    command = "project m.safetensors x.npy -o y.npy" + " --rdm" * rdm
    return Case(
        command,
        (lambda: model.transform(values)) if as_array else lambda: model.transform(x, rdm=rdm),
        make_timer(peer),
        "numpy",
        lambda: np.save("y.npy", np.load("x.npy")[:, :128] if not rdm else peer()),
    )


def make_similar_case(row_count: int, width: int) -> Case:
    model, x = train_model(width), simulate.make_features(row_count, width)

    def peer() -> Any:
        projected = x.to_numpy() @ model.weight.T + model.bias
        return x.index[np.argpartition(projected @ projected[0] / -np.linalg.norm(projected, axis=1), 10)[:10]]

    return Case("similar m.safetensors image0 x.npy", lambda: model.similar("image0", x), make_timer(peer), "pandas")


def make_read_csv_case(row_count: int, width: int) -> Case:
    kd.save(simulate.make_features(row_count, width), "x.csv")
    peer = make_timer(lambda: pd.read_csv("x.csv", index_col=0))
    return Case("convert x.csv -o y.npy", lambda: kd.load("x.csv"), peer, "pandas", lambda: None)


def make_write_csv_case(row_count: int, width: int) -> Case:
    x = simulate.make_features(row_count, width)
    peer = make_timer(lambda: x[: row_count // 10 + 1].to_csv("z.csv"), row_count / (row_count // 10 + 1))
    return Case("convert x.npy -o y.csv", lambda: kd.save(x, "y.csv"), peer, "pandas")


def make_triplets_case(trial_count: int, participant_count: int, image_count: int, width: int) -> Case:
    x = simulate.make_features(image_count, width)
    table, values = simulate.make_triplets(x, trial_count, participant_count), x.to_numpy()
    sampled_trials = table[table.participant < 1000]
    return Case(
        "eval triplets trials.csv x.npy --items x.ids.txt --index-base 0",
        lambda: kd.eval.triplets(table, values, index_base=0, quiet=True),
        make_timer(lambda: measures.compute_triplet_nll(sampled_trials, values), len(table) / len(sampled_trials)),
        "pandas, scipy.optimize",
        read_trials,
    )


def make_learning_case(kind: str, participant_count: int, trial_count: int, width: int) -> Case:
    x = simulate.make_features(max(1854, 2 * trial_count), width)
    table = simulate.make_learning_trials(kind, x, participant_count, trial_count)
    peer = make_timer(lambda: learning.compute_total_nll(kind, table[table.participant < 2], x), participant_count / 2)
    evaluate = getattr(kd.eval, kind)
    return Case(
        f"eval {kind} trials.csv x.npy",
        lambda: evaluate(table, x, quiet=True),
        peer,
        "pandas, sklearn.linear_model",
        read_trials,
    )


def make_brain_case(image_count: int, width: int, voxel_count: int) -> Case:
    x = simulate.make_features(image_count, width)
    betas, trials = simulate.make_brain_data(x, voxel_count)
    return Case(
        "eval brain betas.npy x.npy",
        lambda: kd.eval.brain(betas, x, trials=trials, quiet=True),
        lambda: measures.estimate_ridge_seconds(x.to_numpy(), betas, trials.session.to_numpy()),
        "pandas, sklearn.linear_model",
        lambda: (read_trials(), np.load("betas.npy")),
    )


def make_rsa_case(image_count: int, width: int, participant_count: int) -> Case:
    x = simulate.make_features(image_count, width)
    rdms, values = simulate.make_rdms(x, participant_count), x.to_numpy()
    sampled_count = participant_count if image_count < 500 else 2
    return Case(
        "eval rsa rdms.npy x.npy --items x.ids.txt",
        lambda: kd.eval.rsa(rdms, values, quiet=True),
        make_timer(lambda: measures.compute_rsa(rdms[:sampled_count], values), participant_count / sampled_count),
        "rsatoolbox",
        lambda: (np.load("x.npy"), np.load("rdms.npy")),
    )


def make_cka_case(image_count: int, width: int) -> Case:
    x, y = simulate.make_features(image_count, width), simulate.make_features(image_count, 66, "y")
    peer = make_timer(lambda: measures.bootstrap_cka(x.to_numpy(), y.to_numpy(), 10), 10)
    return Case(
        "eval geometry x.npy --reference y.npy", lambda: kd.eval.geometry(x, reference=y, quiet=True), peer, "numpy"
    )


def make_separation_case(image_count: int, width: int) -> Case:
    x = simulate.make_features(image_count, width)
    labels = pd.Series(np.arange(image_count) % 27, x.index, name="label")
    labels.to_csv("trials.csv", index_label="image")
    peer = make_timer(lambda: measures.bootstrap_separation(x.to_numpy(), labels.to_numpy(), 100))
    return Case(
        "eval geometry x.npy --labels trials.csv",
        lambda: kd.eval.geometry(x, labels=labels, quiet=True),
        peer,
        "pandas",
        read_trials,
    )


def make_icl_case(image_count: int, episode_count: int) -> Case:
    x = simulate.make_features(image_count, 384)
    tasks = kd.Tasks(simulate.make_tasks(image_count, 32, 8), x.index)
    model = kd.Learner(steps=1, trials=120, allow_small=True, quiet=True).fit(x, tasks=tasks)
    model.save("m.safetensors")
    sizes = kd.eval.icl(model, x, tasks=tasks, episodes=episode_count, quiet=True)
    peer_model, tokens = learner.Learner(385, 128, 8, 0, trials=sizes["trials"]), torch.randn(16, sizes["trials"], 385)
    return Case(
        f"eval icl m.safetensors x.npy --tasks tasks.npz --episodes {episode_count}",
        lambda: kd.eval.icl(model, x, tasks=tasks, episodes=episode_count, quiet=True),
        make_timer(torch.inference_mode()(lambda: peer_model(tokens)), 2 * sizes["tasks"] * episode_count / 16),
        "torch",
    )


def make_compare_case(participant_count: int, model_count: int) -> Case:
    nll = simulate.rng.normal(100, 2, size=(participant_count, model_count))
    table = pd.DataFrame(nll).add_prefix("model").reset_index(names="participant")
    table.to_csv("nll.csv", index=False)
    peer = make_timer(lambda: measures.compute_exceedance(nll))
    return Case(
        "compare nll.csv", lambda: kd.eval.compare(table), peer, "pandas, scipy.special", lambda: pd.read_csv("nll.csv")
    )


# Each benchmark has a small size, a typical size, ten times that, and then irregular shapes.
BENCHMARKS: dict[str, tuple[str, dict[str, Callable[[], Case]]]] = {
    "train": ("`train`; PyTorch", {
        "3,000 images": lambda: make_train_case(3000, 384),
        "25,000": lambda: make_train_case(25_000, 384),
        "250,000": lambda: make_train_case(250_000, 384),
        "width 100 to 98, 7 heads, 37 trials": lambda: make_train_case(9000, 100, width=98, heads=7, trials=37),
    }),
    "steps": ("steps of `--recipe paper`; PyTorch", {
        "width 384, 32 of 64 episodes": lambda: make_steps_case(25_000, 384, 64),
        "one of 4,096": lambda: make_steps_case(25_000, 384, 4096),
        "the same at width 768, 118,287 images": lambda: make_steps_case(118_287, 768, 4096),
        "width 98, 7 heads, 37 trials": lambda: make_steps_case(25_000, 98, 1000, heads=7, trials=37),
        "`--layers 2`, two of 1,024": lambda: make_steps_case(25_000, 384, 1024, "layers"),
        "`--mlp 1536`": lambda: make_steps_case(25_000, 384, 1024, "mlp"),
        "`--learner lstm`": lambda: make_steps_case(25_000, 384, 1024, "lstm"),
        "`--embed no`": lambda: make_steps_case(25_000, 384, 1024, "no-embedding"),
        "`--learner multitask`, 50 of 4,096": lambda: make_steps_case(25_000, 384, 4096, "multitask"),
    }),
    "sae-train": ("`sae train`, 4 epochs; PyTorch", {
        "3,000 images": lambda: make_sae_train_case(3000, 384, 192, 12),
        "25,000": lambda: make_sae_train_case(25_000, 384, 512, 16),
        "250,000": lambda: make_sae_train_case(250_000, 384, 512, 16),
        "width 100, 7,001 latents": lambda: make_sae_train_case(25_000, 100, 7001, 37),
    }),
    "sae-encode": ("`sae encode`; PyTorch", {
        "78 images": lambda: make_sae_encode_case(78, 384, 512, 16),
        "25,000": lambda: make_sae_encode_case(25_000, 384, 512, 16),
        "250,000": lambda: make_sae_encode_case(250_000, 384, 512, 16),
        "width 100, 7,001 latents": lambda: make_sae_encode_case(25_000, 100, 7001, 37),
    }),
    "extract": ("`extract`; transformers", {
        "one image": lambda: make_extract_case(1, 256, 256),
        "32": lambda: make_extract_case(32, 256, 256),
        "320": lambda: make_extract_case(320, 256, 256),
        "8 of 12 million pixels": lambda: make_extract_case(8, 4000, 3000),
        "32, both in float32": lambda: make_extract_case(32, 256, 256, precision="f32"),
        "32, int8": lambda: make_extract_case(32, 256, 256, precision="int8"),
        "32, ViT-B/16": lambda: make_extract_case(32, 256, 256, "google/vit-base-patch16-224"),
    }),
    "project": ("`project`; NumPy", {
        "one image, as an array": lambda: make_project_case(1, 384, as_array=True),
        "one image, as a DataFrame": lambda: make_project_case(1, 384),
        "25,000": lambda: make_project_case(25_000, 384),
        "250,000": lambda: make_project_case(250_000, 384),
        "a million of width 100": lambda: make_project_case(10**6, 100),
    }),
    "rdm": ("`project --rdm`; NumPy", {
        "78 images": lambda: make_project_case(78, 384, True),
        "1,854": lambda: make_project_case(1854, 384, True),
        "5,863": lambda: make_project_case(5863, 384, True),
    }),
    "similar": ("`similar`; NumPy", {
        "78 images": lambda: make_similar_case(78, 384),
        "25,000": lambda: make_similar_case(25_000, 384),
        "250,000": lambda: make_similar_case(250_000, 384),
    }),
    "read": ("reading CSV; pandas", {
        "78 x 384": lambda: make_read_csv_case(78, 384),
        "2,500 x 384": lambda: make_read_csv_case(2500, 384),
        "25,000 x 384": lambda: make_read_csv_case(25_000, 384),
        "a million x 7": lambda: make_read_csv_case(10**6, 7),
    }),
    "write": ("writing CSV; pandas", {
        "78 x 384": lambda: make_write_csv_case(78, 384),
        "2,500 x 384": lambda: make_write_csv_case(2500, 384),
        "25,000 x 384": lambda: make_write_csv_case(25_000, 384),
    }),
    "triplets": ("`eval triplets`; SciPy", {
        "2,000 trials": lambda: make_triplets_case(2000, 10, 78, 384),
        "470,000": lambda: make_triplets_case(470_000, 1234, 1854, 384),
        "4.7 million": lambda: make_triplets_case(4_700_000, 12_340, 1854, 384),
        "a million, by one participant, of 100,000 images": lambda: make_triplets_case(10**6, 1, 10**5, 100),
    }),
    "category": ("`eval category`; scikit-learn", {
        "5 participants, 120 trials": lambda: make_learning_case("category", 5, 120, 384),
        "90": lambda: make_learning_case("category", 90, 120, 384),
        "900": lambda: make_learning_case("category", 900, 120, 384),
        "90, 37 trials, width 100": lambda: make_learning_case("category", 90, 37, 100),
        "2, 600 trials": lambda: make_learning_case("category", 2, 600, 384),
    }),
    "reward": ("`eval reward`; scikit-learn", {
        "5 participants, 60 trials": lambda: make_learning_case("reward", 5, 60, 384),
        "90": lambda: make_learning_case("reward", 90, 60, 384),
        "900": lambda: make_learning_case("reward", 900, 60, 384),
        "2, 600 trials, width 100": lambda: make_learning_case("reward", 2, 600, 100),
    }),
    "brain": ("`eval brain`; scikit-learn", {
        "120 images, 100 voxels": lambda: make_brain_case(120, 384, 100),
        "2,400, 2,000 voxels": lambda: make_brain_case(2400, 384, 2000),
        "9,840, 5,000 voxels, width 768": lambda: make_brain_case(9840, 768, 5000),
        "2,400, one voxel, width 100": lambda: make_brain_case(2400, 100, 1),
    }),
    "rsa": ("`eval rsa`, 10 participants; rsatoolbox", {
        "37 images": lambda: make_rsa_case(37, 100, 10),
        "720": lambda: make_rsa_case(720, 384, 10),
        "2,277": lambda: make_rsa_case(2277, 384, 10),
    }),
    "cka": ("CKA, 100 resamples; NumPy", {
        "78 images": lambda: make_cka_case(78, 384),
        "1,854": lambda: make_cka_case(1854, 384),
        "18,540": lambda: make_cka_case(18_540, 384),
        "200,000 of width 100": lambda: make_cka_case(200_000, 100),
    }),
    "separation": ("class separation, 100 resamples; NumPy", {
        "78 images": lambda: make_separation_case(78, 384),
        "25,000": lambda: make_separation_case(25_000, 384),
        "250,000": lambda: make_separation_case(250_000, 384),
    }),
    "icl": ("`eval icl`; PyTorch", {
        "2 episodes a task": lambda: make_icl_case(9000, 2),
        "20": lambda: make_icl_case(9000, 20),
        "200": lambda: make_icl_case(9000, 200),
    }),
    "compare": ("`compare`; SciPy", {
        "30 participants, 3 models": lambda: make_compare_case(30, 3),
        "1,200": lambda: make_compare_case(1200, 3),
        "12,000": lambda: make_compare_case(12_000, 3),
        "1,200, 37 models": lambda: make_compare_case(1200, 37),
    }),
}  # fmt: skip
