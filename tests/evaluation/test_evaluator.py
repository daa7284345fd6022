import numpy as np
import PIL.Image

from offline_rep import train
from offline_rep.cli.main import main


def test_gif_shows_overridden_environment_settings(fruitbot_dataset, tmp_path):
    train(
        tmp_path, dataset=fruitbot_dataset, encoder="impala_small", num_updates=0, eval_episodes=0
    )
    flags = ["--nobackgrounds", "--single_theme", f"--gif_dir={tmp_path}/gifs"]
    assert main(["evaluate", f"--run_dir={tmp_path}", "--eval_episodes=1", *flags]) == 0
    gif = PIL.Image.open(tmp_path / "gifs" / "test_250.gif")
    assert gif.size == (256, 256) and gif.n_frames > 5
    assert np.mean(np.asarray(gif.convert("L")) == 0) > 0.5  # The removed background is black.
