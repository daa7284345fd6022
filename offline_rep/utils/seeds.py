"""Seeds that are functions of names."""

import hashlib


def derive_seed(*names: object) -> int:
    """Hashes `names` to a 63-bit seed that is the same in every process."""
    return int.from_bytes(hashlib.sha256("/".join(map(str, names)).encode()).digest()[:8]) >> 1
