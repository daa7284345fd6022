"""Locates the files of an RLDS dataset without importing TFDS."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import check_format_version, read_json

INFO_FILENAME = "dataset_info.json"
FEATURES_FILENAME = "features.json"
METADATA_FILENAME = "metadata.json"
DEFAULT_SHARD_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"

# A native dataset is one that `write_rlds` wrote.
NATIVE_DATASET_NAME = "offline_rep"
FORMAT_VERSION = 1
HAS_LAST_OBSERVATION = "has_last_observation"

_MAX_SEARCH_DEPTH = 3  # TFDS stores a dataset under NAME/CONFIG/VERSION.


def format_shard_name(
    template: str, dataset_name: str, split: str, shard_index: int, shard_count: int
) -> str:
    """Fills in a TFDS file name template."""
    digit_count = max(5, len(str(shard_count)))
    index, count = f"{shard_index:0{digit_count}}", f"{shard_count:0{digit_count}}"
    return template.format(
        DATASET=dataset_name,
        SPLIT=split,
        FILEFORMAT="tfrecord",
        SHARD_INDEX=index,
        NUM_SHARDS=count,
        SHARD_X_OF_Y=f"{index}-of-{count}",
    )


@dataclasses.dataclass(frozen=True)
class RldsDirectory:
    """One split of a TFDS dataset.

    Attributes:
        path: The directory that holds dataset_info.json.
        name: The dataset's name in TFDS.
        shards: The expected episode count of each shard.
    """

    path: Path
    name: str
    shards: dict[Path, int]

    @classmethod
    def find(cls, path: Path, split: str | None) -> Self:
        """Finds the dataset in `path`, or the only one below it.

        Args:
            path: The directory to search.
            split: The split's name. By default, 'train' or the only split.

        Raises:
            InputError: If there is not exactly one dataset, or its files are incomplete.
        """
        directory = _find_dataset_directory(path.resolve())
        info = read_json(directory / INFO_FILENAME)
        if (file_format := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise InputError(f"{directory} holds {file_format} files; only tfrecord is supported.")
        try:
            splits = {entry["name"]: entry for entry in info["splits"]}
            split = split or (next(iter(splits)) if len(splits) == 1 else "train")
            check_choice("`split`", split, splits)
            lengths = [int(length) for length in splits[split].get("shardLengths", [])]
            template = splits[split].get("filepathTemplate") or DEFAULT_SHARD_TEMPLATE
            *shards, next_shard = (
                directory / format_shard_name(template, info["name"], split, index, len(lengths))
                for index in range(len(lengths) + 1)
            )
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{directory / INFO_FILENAME} is damaged or incomplete: {error!r}."
            ) from None
        if not sum(lengths):
            raise InputError(f"The {split} split of {directory} holds no episodes.")
        for file in (directory / FEATURES_FILENAME, *shards):
            if not file.is_file():
                raise InputError(f"{file} is missing.")
        if next_shard not in shards and next_shard.exists():
            raise InputError(
                f"{next_shard} is not listed in {INFO_FILENAME}, as after a writer crash. "
                "Append its episode count to shardLengths there, or remove the shard."
            )
        return cls(directory, info["name"], dict(zip(shards, lengths, strict=True)))

    @property
    def files(self) -> list[Path]:
        """Every file that affects the split's episodes."""
        json_paths = [
            self.path / name for name in (INFO_FILENAME, FEATURES_FILENAME, METADATA_FILENAME)
        ]
        return [*filter(Path.exists, json_paths), *self.shards]

    def read_native_metadata(self) -> dict[str, Any]:
        """Returns the metadata that `write_rlds` stored; empty for another program's dataset."""
        if self.name != NATIVE_DATASET_NAME:
            return {}
        path = self.path / METADATA_FILENAME
        if not path.exists():
            raise InputError(f"{path} is missing.")
        metadata = read_json(path)
        check_format_version(path, metadata, FORMAT_VERSION)
        del metadata["format_version"]
        return metadata


def _find_dataset_directory(root: Path) -> Path:
    for depth in range(_MAX_SEARCH_DEPTH + 1):
        directories = sorted(
            file.parent
            for file in root.glob("*/" * depth + INFO_FILENAME)
            if not any(part.startswith(".") for part in file.relative_to(root).parts)
        )
        if len(directories) == 1:
            return directories[0]
        if directories:
            names = ", ".join(str(directory.relative_to(root)) for directory in directories[:10])
            raise InputError(f"{root} holds several datasets. Name one of: {names}.")
    raise InputError(
        f"{root} is not an RLDS directory: it has no {INFO_FILENAME}. "
        "`offline-rep import` converts other layouts."
    )
