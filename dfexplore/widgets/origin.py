"""Where a workload came from. The states that stem from one opening share an `Origin`."""

from __future__ import annotations

import os
import secrets
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dfexplore.storage import Recovery


@dataclass(eq=False)
class Origin:
    """It goes with the state, so an undo past an opening never saves to or trusts another file."""

    key: str = field(default_factory=lambda: f"{notebook_key()}-{secrets.token_hex(4)}")
    path: Path | None = None
    """The .dfx file that it was opened from or last saved to."""
    saved: tuple[Any, ...] = ()
    """The `State.work` that can be had again without a recovery copy."""
    trusted: bool = True
    """Whether its edited kernels may run."""

    @cached_property
    def recovery(self) -> Recovery:
        return Recovery(self.key)


def notebook_key() -> str:
    """The same after a kernel restart, and different for another notebook."""
    return f"{zlib.crc32(os.fsencode(os.environ.get('JPY_SESSION_NAME') or os.getcwd())):08x}"
