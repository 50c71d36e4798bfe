"""Notice pandas inputs whose rows would pair differently by label than by position."""

import sys
from typing import Any

from gpuforest._core.warn import warn_caller


def warn_of_reordered_rows(**inputs: Any) -> None:
    """Compare the indexes of the pandas objects in `inputs`."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    labelled = pandas.Series, pandas.DataFrame
    indexes = [(name, rows.index) for name, rows in inputs.items() if isinstance(rows, labelled)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if index.equals(first) or (len(index), index.nlevels) != (len(first), first.nlevels):
            continue
        labels, others = first.unique(), index.unique()
        if len(labels) == len(others) and labels.get_indexer_for(others).min() >= 0:
            warn_caller(
                f"The indexes of {first_name} and {name} hold the same labels in another order. "
                "Their rows are paired by position, as in scikit-learn. To pair them by label, "
                f"pass {name}.loc[{first_name}.index]; if the positions are right, pass "
                f"{name}.to_numpy()."
            )
