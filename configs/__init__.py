"""The shipped gin presets and grids, installed as `offline_rep.configs`."""
