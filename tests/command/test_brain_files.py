"""fMRI responses, masks and tables as the field's tools write them. Each must score like the plain matrix."""

import base64
import json
import warnings
from pathlib import Path

import h5py
import kindred as kd
import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io
from nibabel import cifti2, gifti
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from support import make_image_ids, save_features

GRID, AFFINE = (4, 3, 2), np.diag([2.0, 2, 2, 1])
IDS = np.array(make_image_ids(16))
IMAGES = np.concatenate([np.tile(block, 3) for block in np.arange(16).reshape(2, -1)])
TRIALS = pd.DataFrame({"stimulus": IDS[IMAGES], "session": IMAGES // 8})
FEATURES = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
ORDER, VOXEL_ORDER = np.random.default_rng(1).permutation(48), np.random.default_rng(2).permutation(24)
IS_IN_ROI = np.isin(np.arange(24), [0, 1, 2, 5, 7, 11, 12, 16, 22])


def simulate_responses(voxel_count=24):
    rng = np.random.default_rng(3)
    signal = FEATURES @ rng.normal(size=(4, voxel_count)) + rng.normal(size=(16, voxel_count))
    signal -= np.repeat(signal.reshape(2, 8, -1).mean(1), 8, axis=0)
    return (signal[IMAGES] + rng.normal(size=(48, voxel_count))).astype(np.float32)


RESPONSES = simulate_responses()
MEANS = pd.DataFrame(RESPONSES).groupby(IMAGES).mean().to_numpy()
VOLUMES = RESPONSES.T.reshape(*GRID, -1, order="F")


def compute_spearman(responses, images=IMAGES):
    means = pd.DataFrame(responses).groupby(images).mean()
    return pytest.approx(spearmanr(pdist(means, "correlation"), pdist(FEATURES[means.index], "correlation"))[0])


@pytest.fixture(params=["command", "python"])
def evaluate(request, kindred):
    """Returns a function that runs `eval rsa`, or another measure. It raises ValueError with an error's message."""
    save_features("x.npy", FEATURES, IDS)

    def save_input(name, value):
        if isinstance(value, np.ndarray):
            np.save(path := f"{name}.npy", value)
        elif isinstance(value, pd.DataFrame):
            value.to_csv(path := f"{name}.csv", index=value.index.name is not None)
        else:
            path = value
        return path

    def run_command(responses, measure="rsa", **options):
        flags = [
            f"--{name.replace('_', '-')}={save_input(f'given_{name}', value)}"
            for name, value in ({"trials": TRIALS} | options).items()
        ]
        process = kindred.start("eval", measure, save_input("responses", responses), "x.npy", "--json", *flags)
        stdout, stderr = process.communicate()
        assert process.returncode in (0, 1, 2), stderr
        if process.returncode:
            raise ValueError(" ".join(stderr.split()))
        return json.loads(stdout)

    def run_python(responses, measure="rsa", **options):
        with warnings.catch_warnings(action="ignore"):
            return dict(getattr(kd.eval, measure)(responses, "x.npy", **{"trials": TRIALS} | options))

    return run_command if request.param == "command" else run_python


def get_spearman(result):
    return result["representations"][0]["spearman"]


def has_note(result, text):
    return any(text in note for note in result["notes"])


def save_volume(path, values, affine=AFFINE):
    values = np.asarray(values, np.float32)
    nibabel.Nifti1Image(values.T.reshape(GRID + values.shape[:-1], order="F"), affine).to_filename(path)
    return path


def save_gifti(path, arrays, structure="CortexLeft", labels=None, **options):
    metadata = gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
    darrays = [gifti.GiftiDataArray(array, **options) for array in arrays]
    gifti.GiftiImage(darrays=darrays, meta=metadata, labeltable=labels).to_filename(path)
    return path


def make_brain_models(mesh_size=30):
    """Returns 10 vertices of each hemisphere, and 4 voxels."""
    left = cifti2.BrainModelAxis.from_surface(np.arange(10) * 2, mesh_size, "cortex_left")
    right = cifti2.BrainModelAxis.from_surface(np.arange(10) * 3, mesh_size, "cortex_right")
    return left + right + cifti2.BrainModelAxis.from_mask(np.arange(24).reshape(GRID) % 7 == 1, "thalamus_left", AFFINE)


def save_cifti(path, values, *axes):
    nibabel.Cifti2Image(values, axes).to_filename(path)
    return path


def test_array_of_volumes_is_masked_in_matlab_and_numpy_order(evaluate):
    scipy.io.savemat("glmsingle.mat", {"modelmd": VOLUMES, "R2": np.ones(GRID), "glmbadness": VOLUMES[..., ::-1]})
    np.save("glmsingle.npy", {"betasmd": np.ascontiguousarray(VOLUMES), "R2": np.ones(GRID)})
    with h5py.File("reversed.hdf5", "w") as file:
        file["betas"] = VOLUMES.T
    mask = save_volume("mask.nii", IS_IN_ROI)
    arrays = np.ascontiguousarray(VOLUMES), np.moveaxis(VOLUMES, -1, 0).copy()
    for responses in ("glmsingle.mat", "glmsingle.npy", "reversed.hdf5", *arrays):
        assert get_spearman(evaluate(responses, mask=mask)) == compute_spearman(RESPONSES[:, IS_IN_ROI])
    surface_mask = save_gifti("mask.shape.gii", [np.float32(IS_IN_ROI)])
    result = evaluate(RESPONSES.T[:, None, None], mask=surface_mask)
    assert get_spearman(result) == compute_spearman(RESPONSES[:, IS_IN_ROI])


def test_unknown_order_of_voxels_is_refused(evaluate):
    with pytest.raises(ValueError, match=r"order of its voxels .* is unknown"):
        evaluate(RESPONSES, mask=save_volume("mask.nii", IS_IN_ROI))
    with pytest.raises(ValueError, match=r"order of the rows .* is unknown"):
        evaluate(VOLUMES, voxels=pd.DataFrame({"roi": ["V1"] * 24}))
    with pytest.raises(ValueError, match=r"shape \[48, 2, 12\]"):
        evaluate(RESPONSES.reshape(48, 2, 12))


def test_masks_and_roi_images_have_the_same_background(evaluate):
    image = save_volume("roi.nii.gz", np.where(IS_IN_ROI, 1, np.resize([0, -1, np.nan], 24)))
    flags = pd.DataFrame({"general": np.where(IS_IN_ROI, 1, np.resize([0, -1, np.nan], 24))}).assign(row=range(24))
    betas = save_volume("betas.nii", RESPONSES)
    for result in (
        evaluate(betas, mask=image),
        evaluate(betas, roi=f"FFA={image}"),
        evaluate(RESPONSES, voxels=flags, roi="general"),
    ):
        assert get_spearman(result) == compute_spearman(RESPONSES[:, IS_IN_ROI])


def test_directory_of_betas(evaluate):
    Path("spm").mkdir()
    for trial, values in enumerate(RESPONSES, 1):
        save_volume(f"spm/beta_{trial}.nii{'.gz' * (trial % 2)}", values)
    for name in ("mask", "ResMS", "con_0001", "anatomy"):
        save_volume(f"spm/{name}.nii", np.ones(24))
    assert get_spearman(evaluate("spm")) == compute_spearman(RESPONSES)
    save_volume("spm/beta_49.nii", np.ones(24))
    with pytest.raises(ValueError, match=r"49 volumes, but .* 48 trials\. If some are nuisance"):
        evaluate("spm")
    result = evaluate("spm", trials=TRIALS.assign(file=[f"beta_{i}.nii" for i in range(1, 49)]).iloc[ORDER])
    assert (get_spearman(result), result["left_out"]["unlisted_trials"]) == (compute_spearman(RESPONSES), 1)
    Path("spm/beta_48.nii").unlink()
    assert has_note(evaluate("spm"), 'gap between "beta_47" and "beta_49"')
    save_volume("spm/beta_49.nii", np.ones(24), np.diag([-2.0, 2, 2, 1]))
    with pytest.raises(ValueError, match=r"beta_49\.nii: its shape or its affine"):
        evaluate("spm")
    save_volume("spm/beta_49.nii.gz", np.ones(24))
    with pytest.raises(ValueError, match="may be the same response"):
        evaluate("spm")


def test_directory_of_named_images_or_of_runs(evaluate):
    for directory in ("named", "runs"):
        Path(directory).mkdir()
    for name, values in zip(IDS, MEANS, strict=True):
        save_volume(f"named/{name}.nii", values)
    result = evaluate("named", trials=pd.DataFrame({"stimulus": np.roll(IDS, 5)}))
    assert get_spearman(result) == compute_spearman(RESPONSES)
    save_volume("runs/run9.nii", RESPONSES[:20])
    save_volume("runs/run10.nii", RESPONSES[20:])
    assert get_spearman(evaluate("runs")) == compute_spearman(RESPONSES)
    Path("runs/run9.nii").rename("runs/start.nii")
    with pytest.raises(ValueError, match=r"run10\.nii and runs/start\.nii are not in one numbered series"):
        evaluate("runs")


def test_cifti_masks_and_labels_are_matched_by_vertex(evaluate):
    models = make_brain_models()
    series = save_cifti("betas.dtseries.nii", RESPONSES, cifti2.SeriesAxis(0, 1, 48), models)
    mask = save_cifti("mask.dscalar.nii", np.float32([IS_IN_ROI[::-1]]), cifti2.ScalarAxis(["mask"]), models[::-1])
    assert get_spearman(evaluate(series, mask=mask)) == compute_spearman(RESPONSES[:, IS_IN_ROI])
    right = save_gifti("right.shape.gii", [np.float32(np.arange(30) < 15)], "CortexRight")
    assert get_spearman(evaluate(series, roi=right)) == compute_spearman(RESPONSES[:, 10:15])
    with pytest.raises(ValueError, match=r"\(31 points\) is not that of .* \(30 points\)"):
        evaluate(series, mask=save_gifti("other.shape.gii", [np.ones(31, np.float32)]))

    names = {key: (name, (0, 0, 0, 1)) for key, name in enumerate(["???", "L_V1", "R_V1", "MT"])}
    keys = np.repeat([1, 0, 2, 3], [6, 4, 7, 3])
    atlas = save_cifti("atlas.dlabel.nii", np.float32([keys]), cifti2.LabelAxis(["atlas"], names), models[:20])
    voxels = pd.DataFrame({"roi": [names[key][0] if key else "NA" for key in keys] + ["NA"] * 4, "row": range(24)})
    actual, expected = evaluate(series, "brain", roi=atlas), evaluate(RESPONSES, "brain", voxels=voxels)
    assert actual["representations"][0]["rois"] == pytest.approx(expected["representations"][0]["rois"])
    assert set(actual["representations"][0]["rois"]) == {"V1", "MT"}


def test_cifti_names_scaling_and_parcels(evaluate):
    models, order = make_brain_models(), np.roll(np.arange(16), 3)
    scaled = nibabel.Cifti2Image(MEANS[order], (cifti2.ScalarAxis(IDS[order]), models), dtype=np.int16)
    scaled.to_filename("scaled.dscalar.nii")
    result = evaluate("scaled.dscalar.nii", trials=pd.DataFrame({"stimulus": IDS}))
    assert get_spearman(result) == compute_spearman(nibabel.load("scaled.dscalar.nii").get_fdata(), order)
    parcels = cifti2.ParcelsAxis.from_brain_models([(f"parcel {i}", models[i : i + 1]) for i in range(24)])
    path = save_cifti("betas.ptseries.nii", RESPONSES, cifti2.SeriesAxis(0, 1, 48), parcels)
    voxels = pd.DataFrame({"parcel": parcels.name, "roi": np.where(IS_IN_ROI, "A", "B")}).iloc[VOXEL_ORDER]
    assert get_spearman(evaluate(path, voxels=voxels, roi="A")) == compute_spearman(RESPONSES[:, IS_IN_ROI])
    with pytest.raises(ValueError, match="connectivity"):
        evaluate(save_cifti("graph.dconn.nii", RESPONSES[:24], models, models))


@pytest.mark.parametrize("encoding", ["ASCII", "B64BIN", "B64GZ"])
def test_gifti_encodings_and_layouts(evaluate, encoding):
    labels = gifti.GiftiLabelTable()
    labels.labels = [gifti.GiftiLabel(key) for key in (1, 2)]
    labels.labels[0].label, labels.labels[1].label = "FFA", "PPA"
    atlas = save_gifti("atlas.label.gii", [np.int32(2 - IS_IN_ROI)], labels=labels, encoding=encoding)
    maps = save_gifti("maps.func.gii", RESPONSES, encoding=encoding)
    expected = evaluate(RESPONSES[:, IS_IN_ROI], "brain")["representations"][0]["score"]
    assert evaluate(maps, "brain", roi=atlas)["representations"][0]["rois"]["FFA"] == pytest.approx(expected, abs=1e-4)
    mask = save_gifti("mask.shape.gii", [np.uint8(IS_IN_ROI)], encoding=encoding)
    for matrix, ordering in (RESPONSES.T, "F"), (RESPONSES, "C"):
        path = save_gifti("matrix.func.gii", [matrix], encoding=encoding, ordering=ordering)
        assert get_spearman(evaluate(path, mask=mask)) == compute_spearman(RESPONSES[:, IS_IN_ROI])
    text = Path(maps).read_text()
    end = text.index("</Data>")
    Path(maps).write_text(text[: end - 24] + text[end:])
    with pytest.raises(ValueError, match="corrupt, or its data do not have the shape"):
        evaluate(maps)


def test_gifti_with_external_big_endian_and_sparse_data(evaluate):
    Path("betas.dat").write_bytes(b"head" + RESPONSES.T.astype(">f4").tobytes())
    indices = base64.b64encode(VOXEL_ORDER.astype("<i4").tobytes()).decode()
    Path("betas.gii").write_text(
        '<GIFTI><DataArray Intent="NIFTI_INTENT_NODE_INDEX" DataType="NIFTI_TYPE_INT32" Dimensionality="1" Dim0="24" '
        f'Encoding="Base64Binary"><Data>{indices}</Data></DataArray>'
        '<DataArray DataType="NIFTI_TYPE_FLOAT32" Dimensionality="2" Dim0="24" Dim1="48" Endian="BigEndian" '
        'Encoding="ExternalFileBinary" ExternalFileName="betas.dat" ExternalFileOffset="4"><Data/></DataArray></GIFTI>'
    )
    result = evaluate("betas.gii", mask=save_gifti("mask.shape.gii", [np.float32(IS_IN_ROI)]))
    assert get_spearman(result) == compute_spearman(RESPONSES[:, IS_IN_ROI[VOXEL_ORDER]])
    Path("betas.dat").write_bytes(RESPONSES.tobytes())
    with pytest.raises(ValueError, match=r"betas\.dat: the file is too short"):
        evaluate("betas.gii")


def test_map_with_long_axis_is_nifti_2(kindred):
    save_features("x.npy", FEATURES, IDS)
    TRIALS.to_csv("trials.csv", index=False)
    volumes = np.zeros((32768, 1, 1, 48), np.float32)
    volumes[-24:, 0, 0] = RESPONSES.T
    nibabel.Nifti2Image(volumes, AFFINE).to_filename("betas.nii")
    for output in ("map.nii", "scores.csv"):
        kindred("eval", "brain", "betas.nii", "x.npy", "-o", output)
    written = nibabel.load("map.nii")
    assert written.get_fdata().ravel()[-24:] == pytest.approx(pd.read_csv("scores.csv").score, abs=1e-5, nan_ok=True)
    assert np.array_equal(written.affine, AFFINE)


def test_nifti_2_header_with_invalid_rank_is_refused(kindred):
    contents = nibabel.Nifti2Image(VOLUMES, AFFINE).to_bytes()
    Path("betas.nii").write_bytes(contents[:16] + (9 << 16).to_bytes(8, "little") + contents[24:])
    kindred.assert_fails("info", "betas.nii", expected_messages=["corrupt"])


def test_map_of_an_array_takes_the_grid_of_the_mask(kindred):
    save_features("x.npy", FEATURES, IDS)
    TRIALS.to_csv("trials.csv", index=False)
    np.save("betas.npy", np.ascontiguousarray(VOLUMES))
    for name in ("betas.npy", save_volume("betas.nii", RESPONSES)):
        kindred("eval", "brain", name, "x.npy", "--mask", save_volume("mask.nii", IS_IN_ROI), "-o", f"{name}.map.nii")
    assert Path("betas.npy.map.nii").read_bytes() == Path("betas.nii.map.nii").read_bytes()
    assert get_spearman(kindred.json("eval", "rsa", "betas.nii", "x.npy")) == compute_spearman(RESPONSES)
    assert kindred.json("info", "betas.nii") == {"kind": "brain image", "maps": 48, "locations": 24}


def test_ids_of_trials_are_joined_or_checked(evaluate):
    order, table = np.roll(np.arange(16), 3), pd.DataFrame({"stimulus": IDS})
    frame = pd.DataFrame(MEANS, pd.Index(IDS, name="image")).add_prefix("v").iloc[order]
    assert get_spearman(evaluate(frame, trials=table)) == compute_spearman(RESPONSES)
    numbered = pd.DataFrame(RESPONSES).add_prefix("v").assign(trial_id=100 + 2 * np.arange(48)).iloc[ORDER]
    numbered = numbered.reset_index(drop=True)
    result = evaluate(numbered, trials=TRIALS.assign(trial_id=100 + 2 * np.arange(48)))
    assert get_spearman(result) == compute_spearman(RESPONSES)
    with pytest.raises(ValueError, match="no column has the ids of the trials"):
        evaluate(numbered)
    with pytest.raises(ValueError, match='"image013" is not among the ids'):
        evaluate(frame.rename(index={"image013": "other"}), trials=table)
    filtered = pd.DataFrame(RESPONSES, pd.Index(2 * np.arange(48), name="id")).add_prefix("v")
    result = evaluate(filtered, trials=pd.DataFrame({"image": IMAGES}), items="x.ids.txt")
    assert get_spearman(result) == compute_spearman(RESPONSES)
    np.savez("repeats.npz", betas=RESPONSES, ids=IDS[IMAGES])
    assert get_spearman(evaluate("repeats.npz")) == compute_spearman(RESPONSES)
    np.save("beside.npy", RESPONSES)
    Path("beside.ids.txt").write_text("\n".join(IDS[IMAGES]))
    for path in ("repeats.npz", "beside.npy"):
        with pytest.raises(ValueError, match="The ids repeat"):
            evaluate(path, trials=TRIALS.iloc[ORDER])


def test_ids_of_voxels_are_joined(evaluate):
    names = [f"v{100 + 7 * i}" for i in range(24)]
    voxels = pd.DataFrame({"voxel_id": names, "roi": np.where(IS_IN_ROI, "A", "B")}).iloc[VOXEL_ORDER]
    frame = pd.DataFrame(RESPONSES, columns=names)
    for responses in (frame, frame.T.rename_axis("voxel_id").add_prefix("trial")):
        assert get_spearman(evaluate(responses, voxels=voxels, roi="A")) == compute_spearman(RESPONSES[:, IS_IN_ROI])
    result = evaluate(frame, voxels=voxels[voxels.roi == "A"])
    assert (get_spearman(result), result["left_out"]["excluded_voxels"]) == (
        compute_spearman(RESPONSES[:, IS_IN_ROI]),
        15,
    )
    with pytest.raises(ValueError, match="no column has the ids of the voxels"):
        evaluate(frame.add_suffix("_left"), voxels=voxels)


def test_index_columns_with_gaps_are_not_ignored_silently(evaluate):
    trials = TRIALS.assign(trial_id=3 * np.arange(48))
    assert has_note(evaluate(RESPONSES, trials=trials), '"trial_id" does not count')
    for table in (trials, TRIALS.assign(trial=np.arange(48))):
        with pytest.raises(ValueError, match=r'order of the rows, or sorted by "trial'):
            evaluate(RESPONSES, trials=table.iloc[ORDER])
    result = evaluate(RESPONSES, trials=trials.assign(row=np.arange(1, 49)).iloc[ORDER])
    assert get_spearman(result) == compute_spearman(RESPONSES)
    with pytest.raises(ValueError, match='"voxel", which has gaps'):
        evaluate(RESPONSES, voxels=pd.DataFrame({"voxel": 3 * VOXEL_ORDER, "roi": "V1"}))


def test_orientation_of_square_matrix_is_not_guessed_silently(evaluate):
    square = simulate_responses(48)
    with h5py.File("square.h5", "w") as file:
        file["betas"] = square
    result = evaluate("square.h5")
    assert (get_spearman(result), has_note(result, "is square")) == (compute_spearman(square), True)
    with pytest.raises(ValueError, match=r"repeats agree better in the transposed array.*trial.axis"):
        evaluate(square.T)
    result = evaluate(square.T, trial_axis="last")
    assert (get_spearman(result), has_note(result, "is square")) == (compute_spearman(square), False)


def test_columns_that_describe_trials_are_not_voxels(evaluate):
    frame = pd.DataFrame(RESPONSES).add_prefix("v").assign(run=IMAGES // 8, onset=4.5 * np.arange(48), code=IMAGES)
    for responses in (frame, np.column_stack([RESPONSES, IMAGES, np.arange(48)])):
        result = evaluate(responses)
        assert (get_spearman(result), result["left_out"]["label_columns"]) == (compute_spearman(RESPONSES), 2)


def test_marked_and_blank_rows_keep_the_alignment(evaluate):
    kinds = np.resize(["picture"] * 9 + ["catch", "picture", "rest"], 48)
    events = pd.DataFrame({"trial_type": kinds, "stim_file": np.where(kinds == "rest", "n/a", "images/" + IDS[IMAGES])})
    events.loc[kinds == "catch", "stim_file"] = "images/target"
    is_used, has_image = kinds == "picture", kinds != "rest"
    for rows in (slice(None), is_used):
        result = evaluate(RESPONSES[rows], trials=events)
        assert get_spearman(result) == compute_spearman(RESPONSES[is_used], IMAGES[is_used])
        assert [result["left_out"][key] for key in ("practice_trials", "blank_trials")] == [4, 4]
    with pytest.raises(ValueError, match="may lack this one or another"):
        evaluate(RESPONSES[has_image], trials=events)
    result = evaluate(RESPONSES, voxels=pd.DataFrame({"roi": "V1", "exclude": ~IS_IN_ROI}))
    assert get_spearman(result) == compute_spearman(RESPONSES[:, IS_IN_ROI])


def test_two_candidates_for_the_images_or_the_table(evaluate, kindred):
    trials = TRIALS.rename(columns={"stimulus": "filename"}).assign(condition=IMAGES % 4)
    assert get_spearman(evaluate(RESPONSES, trials=trials)) == compute_spearman(RESPONSES)
    with pytest.raises(ValueError, match=r'"image" and "filename" differ.*image.column'):
        evaluate(RESPONSES, trials=trials.rename(columns={"condition": "image"}))
    for name in ("trials.csv", "conditions.csv"):
        TRIALS.to_csv(name)
    np.save("betas.npy", RESPONSES)
    kindred.assert_fails("eval", "brain", "betas.npy", "x.npy", expected_messages=["trials.csv and conditions.csv"])
