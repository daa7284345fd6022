"""Writes small grid files, and reads their results."""

import json


def write_grid(directory, lines, dataset=""):
    """Writes a grid file and the file that it includes, with a Windows BOM and line endings."""
    shared_lines = [
        f"train.dataset = {str(dataset)!r}",
        "train.encoder = 'mlp'",
        "train.batch_size = 8",
        "train.num_updates = 5",
        "train.pretrain_updates = 5",
        "train.eval_episodes = 0",
    ]
    path = directory / "my grïd.gin"
    (directory / "shared.gin").write_text("\n".join(shared_lines), "utf-8-sig", newline="\r\n")
    path.write_text("\n".join(["include 'shared.gin'", *lines]), "utf-8-sig", newline="\r\n")
    return path


def read_results(output_directory):
    """Returns the weight hash and returns of each finished cell, by the cell's name."""
    return {
        path.parent.name: {
            key: json.loads(path.read_text())[key] for key in ("weights_sha256", "returns")
        }
        for path in output_directory.glob("runs/*/result.json")
    }
