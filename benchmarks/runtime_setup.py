"""Importing this applies the command line's runtime settings. Import it before TensorFlow."""

import offline_rep

offline_rep.configure_runtime()
