"""Downloads, imports and caches the Procgen datasets that gen_dgrl published."""

import dataclasses
import os
import sys
from pathlib import Path

from offline_rep.envs.procgen import GAMES
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import get_cache_directory, lock_for_creation, write_atomically
from offline_rep.utils.progress import show_progress

# The directory of each set on the server.
GEN_DGRL_SETS = {
    "1M-expert": "1M/expert",
    "1M-suboptimal": "1M/suboptimal",
    "10M": "10M",
    "25M": "25M",
}

_NAME_PREFIX = "gen_dgrl/"
_BASE_URL = "https://dl.fbaipublicfiles.com/DGRL"
_MIRROR_VARIABLE = "OFFLINE_REP_GEN_DGRL_URL"
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20
_LICENSE = "CC BY-NC 4.0"
_CITATION = (
    "Mediratta, You, Jiang and Raileanu, "
    '"The Generalization Gap in Offline Reinforcement Learning" (2024)'
)


def is_published(name: str) -> bool:
    """Returns whether `name` has the gen_dgrl prefix and is not a local path."""
    return name.lower().startswith(_NAME_PREFIX) and not Path(name).exists()


def parse_published_name(name: str) -> tuple[str, str]:
    """Splits 'gen_dgrl/SET/GAME', in any letter case, into a valid set name and game."""
    set_name, _, game = name.lower().removeprefix(_NAME_PREFIX).rstrip("/").partition("/")
    set_name = {known.lower(): known for known in GEN_DGRL_SETS}.get(set_name, set_name)
    check_choice("gen_dgrl set", set_name, GEN_DGRL_SETS)
    check_choice("game", game, GAMES)
    return set_name, game


def get_nominal_size(set_name: str) -> int:
    """Returns the transition count in a set's name, such as 10,000,000 for '10M'."""
    return int(set_name.partition("M")[0]) * 10**6


def fetch_published_dataset(name: str) -> Path:
    """Returns the RLDS directory of a published dataset, which is downloaded on first use.

    Args:
        name: 'gen_dgrl/SET/GAME', such as 'gen_dgrl/1M-expert/coinrun'.

    Raises:
        InputError: If `name` is unknown, or the download or import fails.
    """
    set_name, game = parse_published_name(name)
    print(f"{name} is under {_LICENSE}: no commercial use. Credit {_CITATION}.", file=sys.stderr)

    directory = get_cache_directory() / "gen_dgrl" / set_name / game
    if directory.exists():
        return directory
    archive = directory.with_suffix(".tar.xz")
    with lock_for_creation(archive, f"fetch {name}"):
        if directory.exists():  # The previous holder of the lock created it.
            return directory
        if not archive.exists():  # An interrupted import keeps its archive.
            base_url = os.environ.get(_MIRROR_VARIABLE, _BASE_URL).rstrip("/")
            _download_file(f"{base_url}/{GEN_DGRL_SETS[set_name]}/{archive.name}", archive)
        try:
            _import_archive(archive, set_name, game, directory)
        except InputError:
            archive.unlink()  # It may be corrupt, so the next attempt downloads it again.
            raise
        archive.unlink()
    return directory


def _download_file(url: str, path: Path) -> None:
    # These are slow to import, and opening a cached dataset does not need them.
    import pooch
    import requests

    try:
        # Pooch sets the real total, but ignores a bar whose initial total is not positive.
        with write_atomically(path) as file, show_progress("Downloading", 1, "bytes") as bar:
            bar.unit_scale = True
            # `pooch.retrieve` would leave a new temporary file each time its process is killed.
            download = pooch.HTTPDownloader(bar, _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
            download(url, file, pooch=None)
    except requests.RequestException as error:
        cause = "the connection failed or was interrupted"
        if error.response is not None:
            cause = f"HTTP {error.response.status_code} {error.response.reason}"
        raise InputError(
            f"Cannot download {url}: {cause}. Retry, or set {_MIRROR_VARIABLE} to a mirror."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot save {path}: {error.strerror}. "
            "Free some space, or set OFFLINE_REP_CACHE to a directory on another disk."
        ) from None


def _import_archive(archive: Path, set_name: str, game: str, output_directory: Path) -> None:
    # These import TensorFlow, which opening a cached dataset does not need.
    from offline_rep.data.importers.detection import Layout, read_layout
    from offline_rep.data.importers.options import ImportOptions
    from offline_rep.data.rlds.writer import write_rlds

    source = read_layout(archive, Layout.TAR, [archive], ImportOptions(env=f"procgen/{game}"))
    metadata = {
        **source.metadata,
        "behavior_policy": _NAME_PREFIX + set_name,
        "license": _LICENSE,
        "credit": _CITATION,
    }
    write_rlds(dataclasses.replace(source, metadata=metadata), output_directory)
