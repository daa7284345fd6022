"""The data types that all packages share. Nothing here imports TensorFlow."""
