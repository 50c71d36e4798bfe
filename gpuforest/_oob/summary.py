"""A forest and its out-of-bag errors, as text."""

import numpy as np

from gpuforest._oob.scores import ClassErrors, OutOfBag
from gpuforest._tables.targets import Classes

MOST_CLASSES = 30  # in a printed confusion matrix


class Summary(str):
    """Text that also shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarize(kind: str, n_candidates: int, results: OutOfBag, classes: Classes | None) -> Summary:
    error = results.error_curve[-1]
    facts = {
        "Forest": kind,
        "Trees": f"{len(results.error_curve):,}",
        "Columns tried per split": f"{n_candidates:,}",
        "Rows scored out of bag": f"{results.n_scored:,} of {len(results.predictions):,}",
    }
    if classes is None:
        facts["Out-of-bag mean squared error"] = f"{error:.6g}"
        facts["Variance explained"] = f"{results.explained:.2%}"
    else:
        facts["Out-of-bag error" + " in any output" * isinstance(classes, list)] = f"{error:.2%}"
    width = max(map(len, facts))
    lines = [f"{name:>{width}}: {value}" for name, value in facts.items()]
    if isinstance(classes, np.ndarray) and results.by_class is not None:
        lines += ["", *_confusion_lines(results.by_class, classes)]
    return Summary("\n".join(lines))


def _confusion_lines(errors: ClassErrors, classes: np.ndarray) -> list[str]:
    if len(classes) > MOST_CLASSES:
        return [f"For the {len(classes):,} classes, see oob_confusion_ and oob_class_error_curve_."]
    names = list(map(str, classes))
    form = "d" if errors.confusion.dtype.kind == "i" else ".1f"
    cells = [["", *names, "class error"]]
    for name, row, error in zip(names, errors.confusion, errors.curve[-1], strict=True):
        cells.append([name, *(format(count, form) for count in row), f"{error:.4f}"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for name, *rest in cells
    ]
    return ["Confusion matrix (rows are the truth):", *lines]
