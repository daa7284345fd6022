"""The frame store: the cache that training samples frames from."""
