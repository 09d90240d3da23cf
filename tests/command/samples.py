"""Small simulated files in every format that Kindred reads, for the fault, fuzz and malformed-input tests."""

import argparse
import json
import pickle
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import torch
from PIL import Image
from safetensors.numpy import save_file
from support import make_test_pixels, save_features, save_ids, save_pixel_encoder

import encoders

IDS = [f"{name}.jpg" for name in ("otter", "café", "piñata", "a b", "e", "f", "g", "h", "i", "j", "k", "l")]
VALUES = np.random.default_rng(0).integers(-64, 64, size=(12, 4)).astype(np.float32) / 16  # exact in every float type
TINY_TRAINING_OPTIONS = (
    "--allow-small --trials=4 --width=4 --heads=1 --batch=2 --steps=2 --latents=4 --active=1 --epochs=2"
)


def make_tables():
    rng, ids = np.random.default_rng(1), np.array(IDS)
    shown_indices = np.array([rng.permutation(12)[:3] for _ in range(24)])
    participant_columns = pd.DataFrame({"participant": np.repeat([7, 8], 12), "trial": np.tile(range(12), 2)})
    rewards = {"left_reward": rng.random(24).round(4) * 100, "right_reward": rng.integers(2000, size=24)}
    return {
        "triplets": participant_columns.assign(
            **{f"image{i + 1}": ids[shown_indices[:, i]] for i in range(3)}, choice=np.arange(24) % 3 + 1
        ),
        "category": participant_columns.assign(
            image=ids[shown_indices[:, 0]], label=np.arange(24) % 2, choice=rng.integers(2, size=24)
        ),
        "reward": participant_columns.assign(
            left_image=ids[shown_indices[:, 0]],
            right_image=ids[shown_indices[:, 1]],
            choice=shown_indices[:, 2] % 2,
            **rewards,
        ),
        "compare": pd.DataFrame(
            {"participant": range(5), "ours": rng.random(5) * 2000, "theirs": rng.random(5) * 2000}
        ),
        "labels": pd.DataFrame({"image": ids, "label": np.arange(12) % 3}),
        "trials": pd.DataFrame({"row": range(24), "image": np.tile(ids, 2), "session": np.arange(24) % 3}),
        "voxels": pd.DataFrame(
            {"voxel": range(4), "roi": ["V1", "V1", "FFA", "FFA"], "ceiling": [50.5, 60, 70.25, 80]}
        ),
        "features": pd.DataFrame(VALUES).add_prefix("f").assign(id=ids)[["id", "f0", "f1", "f2", "f3"]],
    }


# The job that reads each table from FILE.
TABLE_JOBS = {
    "triplets": "eval triplets|FILE x.npy --folds=2",
    "category": "eval category|FILE x.npy",
    "reward": "eval reward|FILE x.npy",
    "compare": "compare|FILE",
    "labels": "eval geometry|x.npy --labels=FILE",
    "trials": "eval brain|betas.npy x.npy --trials=FILE --voxels=voxels.csv --alphas=1:100:3",
    "voxels": "eval brain|betas.npy x.npy --trials=trials.csv --voxels=FILE --alphas=1:100:3",
    "features": "eval triplets|triplets.csv mine=FILE --folds=2",
}

STUDY = """title: Simulated
seeds: [0]
tasks: {own: {latents: 4, active: 1, epochs: 2}}
training: {images: many.npy, allow-small: yes, trials: 4, width: 4, heads: 1, batch: 2, steps: 2}
learners:
  main: &main {rate: 0.01}
evaluations:
  odd: {measure: triplets, data: triplets.csv, images: x.npy, folds: 2}
"""


def format_harness_line(job_spec):
    """Converts `job_spec`, "JOB|ARGUMENTS", to the tab-separated line that tests/harness/line.h parses."""
    job, arguments = job_spec.split("|")
    return "\t".join([job, *arguments.split()])


def save_tables():
    save_features("x.npy", VALUES, IDS)
    np.save("betas.npy", np.tile(VALUES, (2, 1)) + np.random.default_rng(2).normal(size=(24, 4)))
    for name, table in make_tables().items():
        table.to_csv(f"{name}.csv", index=False)


def save_brain_images():
    """Saves betas.npy in the formats of surfaces and as a directory of volumes, with an atlas for the surfaces."""
    cifti, gifti, betas = nibabel.cifti2, nibabel.gifti, np.load("betas.npy").astype(np.float32)
    surface = cifti.BrainModelAxis.from_surface([0, 2, 3], 4, "cortex_left")
    models = surface + cifti.BrainModelAxis.from_mask(np.ones((1, 1, 1)), "thalamus_left", np.eye(4))
    parcels = cifti.ParcelsAxis.from_brain_models([(f"parcel {i}", models[i : i + 1]) for i in range(4)])
    labels = cifti.LabelAxis(["atlas"], {key: (f"area {key}", (0, 0, 0, 1)) for key in range(3)})
    nibabel.Cifti2Image(betas, (cifti.ScalarAxis(IDS * 2), models)).to_filename("betas.dscalar.nii")
    nibabel.Cifti2Image(betas, (cifti.SeriesAxis(0, 1, 24), parcels)).to_filename("betas.ptseries.nii")
    nibabel.Cifti2Image(np.float32([[1, 1, 2]]), (labels, surface)).to_filename("atlas.dlabel.nii")
    encodings = ("ASCII", "B64BIN", "B64GZ")
    arrays = [gifti.GiftiDataArray(part.T, encoding=encodings[i]) for i, part in enumerate(np.split(betas, 3))]
    gifti.GiftiImage(darrays=arrays).to_filename("betas.func.gii")
    arrays = [gifti.GiftiDataArray(np.int32([2, 0, 3]), "NIFTI_INTENT_NODE_INDEX")]
    arrays += [gifti.GiftiDataArray(np.int32([1, 1, 2]), encoding="ASCII")]
    metadata = gifti.GiftiMetaData(AnatomicalStructurePrimary="CortexLeft")
    gifti.GiftiImage(darrays=arrays, meta=metadata).to_filename("atlas.label.gii")
    Path("betas").mkdir()
    for run, part in enumerate(np.split(betas, 2)):
        nibabel.Nifti1Image(part.T.reshape(2, 2, 1, -1), np.eye(4)).to_filename(f"betas/beta_{run}.nii")
    nibabel.Nifti1Image(np.ones((2, 2, 1)), np.eye(4)).to_filename("betas/mask.nii")


def save_matlab_73(path, variables):
    """Saves matrices, strings, lists as cell arrays and dicts as structs, in the layout of MATLAB's -v7.3."""

    def save_variable(group, name, value):
        if isinstance(value, dict):
            variable, class_name = group.create_group(name), "struct"
            for field, member in value.items():
                save_variable(variable, field, member)
        elif isinstance(value, list):
            targets = file.require_group("#refs#")
            references = [[save_variable(targets, str(len(targets)), cell).ref for cell in value]]
            variable, class_name = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            variable, class_name = group.create_dataset(name, data=np.uint16([[ord(c)] for c in value])), "char"
        else:
            variable, class_name = group.create_dataset(name, data=np.float64(value).T, compression="gzip"), "double"
        variable.attrs["MATLAB_class"] = np.bytes_(class_name)
        return variable

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            save_variable(file, name, value)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_nested_samples():
    rdms = [1 - np.corrcoef(VALUES + noise) for noise in np.random.default_rng(4).normal(size=(2, *VALUES.shape))]
    contents = {"layer": {"x": VALUES, "stimuli": list(np.array(IDS))}}
    for protocol in (2, 5):
        Path(f"protocol{protocol}.pkl").write_bytes(pickle.dumps(contents, protocol))
    Path("rdms.pkl").write_bytes(pickle.dumps({"rdms": rdms, "pattern_descriptors": {"conds": IDS}}))
    np.savez("objects.npz", x=VALUES, ids=np.array(IDS, object), columns=["a", "b", "c", "d"])
    np.save("dict.npy", contents)
    torch.save({"layer": {"x": torch.tensor(VALUES)}, "ids": IDS}, "nested.pt")
    scipy.io.savemat("structs.mat", {"s": {"x": VALUES, "names": IDS}})
    save_matlab_73("cells73.mat", {"rdms": rdms, "ids": IDS})
    frame = pd.DataFrame(VALUES, IDS, ["a", "b", "c", "d"]).assign(label=1)
    frame.reset_index(names="image").to_hdf("frame.h5", key="df", complevel=1)
    pd.concat([frame, frame.sum().to_frame("Total").T]).to_csv("margins.csv")
    frame.iloc[:, ::-1].add_suffix("2", axis=0).to_csv("reordered.csv")
    pd.DataFrame(rdms[0], IDS, IDS).sort_index().to_csv("rdm.csv")


def save_all_samples(command):
    save_tables()
    save_brain_images()
    save_nested_samples()
    rng = np.random.default_rng(3)
    training_features = save_features("many.npy", rng.normal(size=(200, 4)))
    Path("study.yaml").write_text(STUDY)
    np.savez_compressed("several.npz", features=VALUES, other=-VALUES, ids=IDS)
    scipy.io.savemat("cells.mat", {"X": VALUES, "ids": np.array(IDS, object)})
    with h5py.File("strings.h5", "w") as file:
        file["features"], file["ids"] = VALUES, np.array(IDS, h5py.string_dtype())
    with h5py.File("betas.h5", "w") as file:
        file["betas"] = np.load("betas.npy")
    with h5py.File("tasks.h5", "w") as file:
        file["0/indices"], file["0/activations"] = [1, 2], [0.5, 2.0]
    nibabel.save(nibabel.Nifti1Image(np.load("betas.npy").T.reshape(2, 2, 1, 24), np.eye(4)), "betas.nii.gz")
    np.save("rdms.npy", [1 - np.corrcoef(VALUES + rng.normal(size=VALUES.shape)) for _ in range(3)])
    save_ids("rdms.npy", IDS)
    np.save("indices.npy", np.array([rng.permutation(12)[:3] for _ in range(24)]))
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.coo_array(np.maximum(training_features, 0)))
    save_file({"x": VALUES}, "plain.safetensors")
    torch.save({"x": torch.tensor(VALUES.T.copy()).T}, "view.pt")
    torch.save({"x": torch.tensor(VALUES)}, "legacy.pt", _use_new_zipfile_serialization=False)
    settings = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2}, "normalize_activations": "layer_norm"}
    state = {"W_enc": torch.ones(4, 3).cumsum(0).cos().cumprod(1), "b_enc": torch.zeros(3), "b_dec": torch.zeros(4)}
    torch.save({"cfg": argparse.Namespace(**settings), "state_dict": state}, "prisma.pt")
    Path("bare").mkdir()
    torch.save(state, "bare/weights.pt")
    Path("bare/config.json").write_text(json.dumps(settings))
    trials = {
        str(participant): participant_trials.to_dict("records")
        for participant, participant_trials in make_tables()["triplets"].groupby("participant")
    }
    Path("levels.pkl").write_bytes(pickle.dumps(trials))
    Path("pictures").mkdir()
    for i, extension in enumerate(("png", "jpg", "webp", "tif", "gif", "bmp", "ppm")):
        Image.fromarray(make_test_pixels(9, 7, seed=i)).save(f"pictures/{i}.{extension}")
    Image.fromarray(make_test_pixels(9, 7, 4)).save("pictures/transparent.png")
    save_pixel_encoder("pixels", image_size=2)
    command("train", "many.npy", "-o", "model.safetensors", *TINY_TRAINING_OPTIONS.split())
    command("sae", "train", "many.npy", "-o", "sae.safetensors", *TINY_TRAINING_OPTIONS.split()[-3:])


def save_encoders():
    families = ("dinov2_with_registers", "clip", "timm_dinov3", "open_clip", "vit_with_pooler_in_shards")
    for family in families:
        encoders.ENCODER_FACTORIES[family](family)
    return families
