"""Where the engine keeps what is slow to work out. All of it is safe to delete."""

import hashlib
import os
from pathlib import Path


def path(kind: str, key: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "radioar-engine", f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:32]}")


def prune(kind: str, keep: int) -> None:
    """Delete all but the newest files of a kind."""
    files = path(kind, "").parent.glob(f"{kind}-*")
    for old in sorted(files, key=os.path.getmtime, reverse=True)[keep:]:
        old.unlink()
