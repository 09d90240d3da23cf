import pytest

COMMANDS = ["train", "project", "eval triplets", "sae train", "sae encode", "run", "fetch", "info", "demo"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_example_and_common_options(kindred, name):
    text = kindred(*name.split(), "--help").stdout
    assert f"Example:\n  kindred {name}" in text
    assert all(f"--{option}" in text for option in ("seed", "threads", "quiet", "json"))
    assert f"\n  {name} " in kindred("--help").stdout


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("frobnicate", 'unknown command "frobnicate"'),
        ("train photos.npy", "usage: kindred train"),
        ("train photos.npy -o m.safetensors --stesp 3", "unknown option --stesp"),
        ("train photos.npy -o m.safetensors --steps many", "whole number"),
        ("train photos.npy -o m.safetensors --steps 1 --steps 2", "given twice"),
        ("train photos.npy -o m.safetensors --recipe cold", "warm|paper|direct"),
        ("train photos.npy -o m.safetensors --dropout 2", "--dropout must be between"),
        ("train photos.npy -o m.safetensors --width 30", "cannot have 8 heads"),
        ("train photos.npy -o m.safetensors --tasks t.npz --latents 3", "--tasks needs no SAE"),
        ("train photos.npy -o m.txt", ".safetensors"),
    ],
)
def test_invalid_usage_exits_with_code_2(kindred, photo_features, arguments, expected_message):
    kindred.assert_fails(*arguments.split(), expected_messages=[expected_message], exit_code=2)
