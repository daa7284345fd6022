"""What a run stores: its configuration, manifest, checkpoint and result."""
