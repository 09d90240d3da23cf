"""Runs examples/paper.yaml end to end, on tiny simulated data in the layouts of the real data sets."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers as tf
from PIL import Image
from support import ROOT_DIRECTORY, create_hub_cache_entry, make_test_pixels

import encoders

CONCEPTS = [f"thing{i}" for i in range(12)]
RNG = np.random.default_rng(0)


def save_named_images(directory, names):
    for name in names:
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_test_pixels(40, 36, seed=RNG.integers(2**30))).save(Path(directory, name), "JPEG")
    return np.array(names)


def sample_distinct_indices(count, size, row_count):
    return np.array([RNG.permutation(count)[:size] for _ in range(row_count)])


def save_models():
    vision_config = encoders.OPEN_CLIP | {"width": 96, "layers": 12}
    encoders.save_open_clip_encoder(
        create_hub_cache_entry("laion/CLIP-ViT-B-32-DataComp.XL-s13B-b90K"), vision_config, {}
    )
    encoders.ENCODER_FACTORIES["timm_dinov3"](create_hub_cache_entry("timm/vit_base_patch16_dinov3.lvd1689m"))
    encoders.ENCODER_FACTORIES["timm_siglip2"](create_hub_cache_entry("timm/vit_base_patch16_siglip_256.v2_webli"))
    mae = tf.ViTModel(tf.ViTConfig(**encoders.VISION_CONFIG | {"hidden_size": 96}, intermediate_size=32, image_size=32))
    processor = encoders.make_resize_processor(tf.ViTImageProcessorPil)
    encoders.save_transformers_encoder(create_hub_cache_entry("facebook/webssl-mae300m-full2b-224"), mae, processor, 1)
    for layer in (11, 6):
        directory = create_hub_cache_entry(f"Prisma-Multimodal/sae-top_k-64-cls_only-layer_{layer}-hook_resid_post")
        directory.mkdir(parents=True)
        state = {"W_enc": torch.randn(96, 128), "b_enc": torch.zeros(128), "b_dec": torch.zeros(96)}
        torch.save(state, directory / "weights.pt")
        config = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 64}, "normalize_activations": "layer_norm"}
        (directory / "config.json").write_text(json.dumps(config))


def save_things():
    names = save_named_images(
        "data/things/images", [f"{name}/{name}_0{i}s.jpg" for name in CONCEPTS for i in range(1, 5)]
    )
    Path("data/things/unique_id.txt").write_text("\n".join(CONCEPTS))
    np.savetxt("data/things/spose_embedding_66d_sorted.txt", RNG.random((12, 66)))
    np.savetxt("data/things/category_mat_manual.tsv", RNG.integers(2, size=(12, 27)), "%d", "\t")
    triplets = pd.DataFrame(sample_distinct_indices(12, 3, 90) + 1, columns=["image1", "image2", "image3"])
    triplets = triplets.assign(choice=RNG.integers(1, 4, 90), RT=900, subject_id=np.repeat(["A1", "B2", "C3"], 30))
    triplets.to_csv("data/things/triplets_large_final_correctednc_correctedorder.csv", sep="\t", index=False)
    return names


def save_learning(names):
    shown_names = np.char.add("stimuli/", names[sample_distinct_indices(48, 32, 3)]).reshape(-1, 2)
    common = pd.DataFrame({"participant": np.repeat(range(3), 16), "trial": np.tile(range(16), 3), "include": 1})
    common["choice"] = RNG.integers(2, size=48)
    Path("data/learning").mkdir()
    common.assign(image=shown_names[:, 0], true_category_binary=np.arange(48) % 2).to_csv(
        "data/learning/category_learning.csv"
    )
    common[["left_image", "right_image"]], common[["left_reward", "right_reward"]] = (
        shown_names,
        RNG.integers(100, size=(48, 2)),
    )
    common.to_csv("data/learning/reward_learning.csv")


def save_levels():
    names = save_named_images("data/levels/images", [f"n0{i // 3}_{i}.JPEG" for i in range(12)])
    triplet_types = ["within_class", "class_border", "between_class"]
    participants = {
        f"participant_{participant}": [
            {f"image{i + 1}Path": f"stimuli/{name}" for i, name in enumerate(shown_names)}
            | {
                "selected_image": str(shown_names[trial_index % 2]),
                "exp_trial_type": "exp_trial",
                "triplet_type": triplet_types[trial_index % 3],
            }
            for trial_index, shown_names in enumerate(names[sample_distinct_indices(12, 3, 30)])
        ]
        for participant in range(3)
    }
    Path("data/levels/pruned_dataset.pkl").write_bytes(pickle.dumps(participants))


def save_fmri(names):
    directory = Path("data/things-fmri/betas_csv")
    directory.mkdir(parents=True)
    trials = {"trial_id": range(48), "session": np.arange(48) % 3 + 1, "stimulus": [Path(name).name for name in names]}
    voxels = {"voxel_id": range(6), "nc_singletrial": 30, "V1": [1, 1, 0, 0, 0, 0], "lFFA": [0, 0, 1, 1, 0, 0]}
    for participant in ("sub-01", "sub-02", "sub-03"):
        responses = pd.DataFrame(RNG.normal(size=(6, 48)), dtype=np.float32)
        responses.to_hdf(directory / f"{participant}_ResponseData.h5", key="ResponseData")
        pd.DataFrame(trials).to_csv(directory / f"{participant}_StimulusMetadata.csv", index=False)
        pd.DataFrame(voxels | {"rFFA": [0, 0, 0, 0, 1, 1]}).to_csv(
            directory / f"{participant}_VoxelMetadata.csv", index=False
        )


def test_paper_study_runs_on_simulated_data(release_command):
    save_models()
    for split_index, (split, count) in enumerate({"train": 80, "val": 20, "test": 20}.items()):
        save_named_images(f"data/coco/{split}2017", [f"{split_index * 100 + i:012}.jpg" for i in range(count)])
    names = save_things()
    save_learning(names)
    save_levels()
    save_fmri(names)
    quick_options = [
        f"--set={setting}" for setting in ("steps=2", "batch=4", "trials=8", "width=64", "validation-episodes=1")
    ]
    study = ROOT_DIRECTORY / "examples/paper.yaml"
    release_command(
        "run",
        study,
        "-o",
        "out",
        "--data",
        "data",
        *quick_options,
        env={"HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "1"},
    )

    results, scores = json.loads(Path("out/results.json").read_text()), pd.read_csv("out/scores.csv")
    assert len(list(Path("out/models").iterdir())) == 44
    assert len({path.read_bytes() for path in Path("out/models").iterdir()}) == 44
    assert {run["result"]["recipe"] for run in results["trainings"]} == {"paper"}
    assert sum("kindred extract" in step["command"] for step in results["steps"]) == 16
    counts = scores[scores.part.isna()].groupby(["evaluation", "metric"]).score.count()
    assert counts.pop(("THINGS-fMRI", "encoding score")) == 4 * 5
    assert len(counts) == 11
    assert (counts == 4 * (1 + 10 + 5)).all()
    assert set(scores.part.dropna()) == {"V1", "FFA", "within_class", "class_border", "between_class"}
    figures = {path.stem for path in Path("out/figures").glob("*.svg")}
    assert figures == {"behaviour", "ablations", "brain", "geometry", "in-context", "training"}
