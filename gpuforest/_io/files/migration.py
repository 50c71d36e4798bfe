"""Turn the header of an older format into today's. See docs/reference/file-format.md."""

import numpy as np

from gpuforest._core.constants import DROP_STEPS
from gpuforest._io.files.fields import Fields


def migrate(header: Fields) -> Fields:
    """It changes `header` in place, and trusts it no more than the readers do."""
    if header.get("format") == 1 and "bags" in header.entries:
        for fit in header.part("bags").parts("fits"):
            _migrate_fit(fit)
    return header


def _migrate_fit(fit: Fields) -> None:
    """Format 1 counts drops in 256ths, and its bags start at the tree's key."""
    if fit.has("draws"):
        draws = fit.part("draws")
        draws.entries |= {"row_drops": None, "seeks_start": False}
        if draws.has("drops"):
            drops = draws.array("drops", np.uint8, (None,))
            draws.entries["drops"] = drops * np.uint16(DROP_STEPS // 256)
    if fit.has("balance"):
        fit.part("balance").entries["rates"] = None
