"""The replay buffer of online runs."""
