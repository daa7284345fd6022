"""A grid of a dataset's frames, for spotting corrupt or misaligned images."""

from pathlib import Path

import numpy as np
from PIL import Image

from offline_rep.data.dataset import Dataset
from offline_rep.utils.checks import check_choice
from offline_rep.utils.errors import InputError
from offline_rep.utils.files import write_atomically

_MAX_ROW_COUNT, _COLUMN_COUNT = 8, 10
_IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Writes a grid for each image field. A row spans one episode, from first frame to last."""
    check_choice("contact sheet type", path.suffix.lower(), _IMAGE_FORMATS)
    names = [name for name, field in dataset.spec.observation.items() if field.is_image]
    if not names:
        raise InputError("The dataset has no images for a contact sheet.")
    episode_count = len(dataset.first_frame)
    row_count = min(episode_count, _MAX_ROW_COUNT)
    episodes = np.linspace(0, episode_count - 1, row_count).round().astype(int)
    times = np.linspace(0, dataset.steps.num_frames[episodes] - 1, _COLUMN_COUNT, axis=1).round()
    frame_rows = (dataset.first_frame[episodes, None] + times.astype(int)).ravel()
    grids = [_tile_frames(dataset.frames[name][frame_rows]) for name in names]
    width = max(grid.shape[1] for grid in grids)
    sheet = np.vstack(
        [np.pad(grid, [(0, 0), (0, width - grid.shape[1]), (0, 0)]) for grid in grids]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        Image.fromarray(sheet).save(file, _IMAGE_FORMATS[path.suffix.lower()])


def _tile_frames(frames: np.ndarray) -> np.ndarray:
    """Tiles frames [rows * _COLUMN_COUNT, H, W, C] of any dtype into one RGB image."""
    frames = frames[..., [0, 1, 2] if frames.shape[-1] >= 3 else [0, 0, 0]]
    if frames.dtype != np.uint8:
        values = frames.astype(np.float64)
        frames = (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)
    tiles = np.pad(frames, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    return np.vstack([np.hstack(row) for row in tiles.reshape(-1, _COLUMN_COUNT, *tiles.shape[1:])])
