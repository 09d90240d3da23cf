"""Add the profile and the signature of its training features to a model, without changing its weights.

    python models/add_training_summary.py build/kindred photos.mean.npy models/default.safetensors

Training the model again would add them too, but its weights depend on the CPU.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file, save

SUMMARY_PREFIX = "training."


def read_metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return dict(file.metadata())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("kindred", "features", "model"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    metadata = read_metadata(arguments.model)
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory) / "source.safetensors"
        command = [arguments.kindred.resolve(), "train", arguments.features, "--recipe", "direct", "-o", source]
        subprocess.run(command, check=True)
        if json.loads(read_metadata(source)["record"])["features"] != json.loads(metadata["record"])["features"]:
            parser.error(f"{arguments.model} was not trained on {arguments.features}")
        summary = {name: tensor for name, tensor in load_file(source).items() if name.startswith(SUMMARY_PREFIX)}
    arguments.model.write_bytes(save(load_file(arguments.model) | summary, metadata))


if __name__ == "__main__":
    main()
