"""Runs libFuzzer on every parser that Kindred implements.

A run fails on a crash, leak, timeout or excessive allocation. Runs are short and seeded unless KINDRED_FUZZ_SECONDS
sets their duration.
"""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import image_samples
import pytest
import samples
from support import BUILD_DIRECTORY

MEMBER_SEPARATOR = b"\xfe\xfd\xfc"


def generate_array_targets():
    yield "input.npy", "info|FILE", ["x.npy", "rdms.npy", "dict.npy"]
    yield "input.npy", "eval triplets|FILE x.npy --items=x.ids.txt --folds=1", ["indices.npy"]
    yield "input.npy", "eval rsa|FILE x.npy --items=x.ids.txt", ["rdms.npy"]
    yield "input.npz", "info|FILE", ["several.npz", "sparse.npz", "objects.npz"]
    yield "input.zip", "unpack|", ["several.npz"]


def generate_safetensors_targets():
    yield "input.safetensors", "info|FILE", ["plain.safetensors", "model.safetensors", "sae.safetensors"]
    yield "input.safetensors", "project|FILE x.npy", ["model.safetensors"]
    yield "input.safetensors", "eval icl|FILE many.npy --tasks=sparse.npz --items=many.ids.txt", ["model.safetensors"]
    yield "pixels/model.safetensors", "convert|x.npy --encoder=pixels --pool=mean", ["pixels/model.safetensors"]


def generate_pickle_targets():
    yield "input.pt", "info|FILE", ["view.pt", "legacy.pt", "prisma.pt"]
    yield "input.pkl", "eval triplets|FILE x.npy --folds=1", ["levels.pkl"]
    yield "input.pt", "convert|FILE", ["nested.pt", "legacy.pt"]
    yield "input.pkl", "convert|FILE", ["protocol2.pkl", "protocol5.pkl"]
    yield "input.pkl", "eval rsa|FILE x.npy", ["rdms.pkl"]


def generate_table_targets():
    for name, job_spec in samples.TABLE_JOBS.items():
        samples.make_tables()[name].to_csv(f"{name}.txt", sep=";", decimal=",", quoting=2, index_label=False)
        yield "input.csv", job_spec, [f"{name}.csv", f"{name}.txt"]
    yield "input.csv", "convert|FILE reordered.csv", ["margins.csv"]
    yield "input.csv", "eval rsa|FILE x.npy", ["rdm.csv"]
    yield "input.txt", "convert|plain.safetensors --items=FILE", ["x.ids.txt"]


def generate_brain_image_targets():
    responses_job = "eval rsa|FILE x.npy --trials=trials.csv"
    yield "input.nii", responses_job, ["betas.dscalar.nii", "betas.ptseries.nii", "betas/beta_0.nii"]
    yield "input.gii", responses_job, ["betas.func.gii"]
    atlas_job = "eval rsa|betas.dscalar.nii x.npy --trials=trials.csv --roi=FILE"
    yield "input.nii", atlas_job, ["atlas.dlabel.nii"]
    yield "input.gii", atlas_job, ["atlas.label.gii"]


def generate_config_targets():
    for family in samples.save_encoders():
        for path in sorted(Path(family).glob("*.json")):
            encoder_copy = shutil.copytree(family, f"{family}-{path.stem}")
            yield f"{encoder_copy}/{path.name}", f"convert|x.npy --encoder={encoder_copy} --pool=mean", [path]
    yield "bare/config.json", "sae encode|bare x.npy", ["bare/config.json"]


def generate_image_targets():
    paths = image_samples.save_image_samples("images")
    for extension in ("bmp", "pnm", "gif"):
        yield f"input.{extension}", "info|FILE", [path for path in paths if path.suffix == f".{extension}"]


def generate_study_targets():
    study_text = "images: {set: [pictures]}\nencoders: {e: {encoder: pixels, pool: mean}}\ncontrols: yes\n"
    study_text += (
        "training: {images: pictures, validation: set}\ntasks: {a: {from: e, dense: yes}, b: {sae: prisma.pt}}\n"
    )
    study_text += "learners: {l: {tasks: a, encoders: [e]}, m: {model: model.safetensors}}\n"
    study_text += (
        "evaluations:\n  b: {measure: brain, data: betas.npy, images: set}\n  i: {measure: icl, learners: [l]}\n"
    )
    Path("more.yaml").write_text(study_text)
    yield "input.yaml", "run|FILE --dry-run", ["study.yaml", "more.yaml"]


def read_seed(path):
    if not zipfile.is_zipfile(path):
        return Path(path).read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(MEMBER_SEPARATOR + name.encode() + b"\n" + archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    "generate_targets",
    [
        generate_array_targets,
        generate_safetensors_targets,
        generate_pickle_targets,
        generate_table_targets,
        generate_brain_image_targets,
        generate_config_targets,
        generate_image_targets,
        generate_study_targets,
    ],
)
def test_parsers_survive_fuzzing(release_command, generate_targets):
    samples.save_all_samples(release_command)
    corpus, lines = Path(".corpus"), []
    corpus.mkdir()
    for target_index, (path, job_spec, seeds) in enumerate(generate_targets()):
        lines.append(f"{path}\t{samples.format_harness_line(job_spec.replace('FILE', path))}")
        for seed_index, seed in enumerate(seeds):
            (corpus / f"{target_index}-{seed_index}").write_bytes(bytes([target_index]) + read_seed(seed))
    seconds = os.environ.get("KINDRED_FUZZ_SECONDS")
    run_limit_options = [f"-max_total_time={seconds}"] if seconds else ["-seed=1", "-runs=2500"]
    result = subprocess.run(
        [
            BUILD_DIRECTORY / "fuzz/tests/fuzz",
            *run_limit_options,
            "-timeout=10",
            "-malloc_limit_mb=256",
            "-max_len=16384",
            corpus,
        ],
        env=os.environ | {"KINDRED_FUZZ": "\n".join(lines), "HF_HUB_OFFLINE": "1"},
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    print(*result.stderr.splitlines()[-2:], sep="\n")
    assert result.returncode == 0, result.stderr[-6000:]
