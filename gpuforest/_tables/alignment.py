"""Notice pandas inputs whose rows would pair differently by label than by position."""

import sys
import warnings
from typing import Any


def warn_of_reordered_rows(stacklevel: int = 2, **inputs: Any) -> None:
    """Compare the indexes of the pandas objects in `inputs`. `stacklevel` is the caller's own."""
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
            warnings.warn(
                f"The indexes of {first_name} and {name} hold the same labels in another order. "
                "Their rows are paired by position, as in scikit-learn. To pair them by label, "
                f"pass {name}.loc[{first_name}.index]; if the positions are right, pass "
                f"{name}.to_numpy().",
                UserWarning,
                stacklevel=stacklevel + 1,
            )
