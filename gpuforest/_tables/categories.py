"""Categorical columns as level numbers. Levels are matched by value."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import count, repeat
from operator import ne
from typing import Any
from unicodedata import normalize

import numpy as np

from gpuforest._core.constants import MISSING_CODE
from gpuforest._tables.columns import (
    COMMON_ROWS,
    TEXTS,
    Column,
    ColumnError,
    Kind,
    Warn,
    list_objects,
    pick,
)
from gpuforest._tables.export_keys import export_keys, hash_keys
from gpuforest._tables.spelling import numbers_in

MAX_LEVELS = MISSING_CODE
FEW_VALUES = 100  # a column with more may name its rows, so a model spells only its common values
COMMON_SHARE = 0.02  # of the values; with fewer common ones, later rows seldom repeat a rare one
SLIP_RATIO = 10  # a spelling with this many times the rows of the others is the intended one
_TOTALS = {"total", "totals", "total:", "grand total", "subtotal", "sum"}
MAX_DIGITS = 40  # a longer text is no other spelling of a number
_DECIMAL = re.compile(rf"[-+]?[0-9]{{1,{MAX_DIGITS}}}(\.[0-9]*(?:e-[0-9]+)?|e-[0-9]+)?")


@dataclass(frozen=True)
class Levels:
    kind: Kind
    numbers: dict[Any, int]  # from text, a Python number or attoseconds, in sorted order
    n_dropped: int = 0  # rare values that count as missing
    any_spelling: bool = False  # files of format 1 match exactly
    # A digest of the declared levels, if they have an order. `numbers` are then places among them,
    # which the trees take for plain numbers.
    order: str | None = None
    # From the digests of rare levels, which have the numbers that `numbers` leaves out.
    rare: dict[int, int] = field(default_factory=dict)
    hashes: dict[int, int] = field(default_factory=dict)  # from those digests, for ONNX graphs

    def __len__(self) -> int:
        return len(self.numbers) + len(self.rare)

    def __eq__(self, other: object) -> bool:
        """Whether they number the same values alike, whichever of those are rare in each."""
        if not isinstance(other, Levels) or (self.kind, self.order) != (other.kind, other.order):
            return False
        if self.rare or other.rare:
            return self._all_digests() == other._all_digests()
        return self.numbers == other.numbers

    def encode(self, column: Column) -> np.ndarray:
        """Each row's level number, which float32 holds; NaN if it is missing or was not seen."""
        if self.order and self.n_dropped and column.is_ordered and _digest(column) == self.order:
            return column.spread(np.arange(len(column.values), dtype=np.float32))
        if not self.numbers:
            return np.full(len(column), np.nan, np.float32)
        column = with_index(column)
        keys = _keys(column, column.values)
        if self.n_dropped and column.kind == Kind.TEXT and len(keys) > 2 * len(self.numbers):
            return column.spread(self._match_texts(keys))  # most have no exact match
        found = _look_up(self.numbers, keys)
        if self.rare and len(rest := np.isnan(found).nonzero()[0]):
            found[rest] = self._match_rare(_keys(column, column.values[rest]), column.kind)
        if len(rest := np.isnan(found).nonzero()[0]):
            found[rest] = self._match_unseen(_keys(column, column.values[rest]), column.kind)
        return _spread(column, found)

    def has_numbers(self) -> bool:
        """Whether some level of text spells a number."""
        return bool(self._by_number)

    def _all_digests(self) -> set[tuple[int, int]]:
        digests = _digests(_aliases(list(self.numbers)))
        return {*self.rare.items(), *zip(digests, self.numbers.values(), strict=True)}

    def _match_rare(self, keys: list[Any], kind: Kind) -> np.ndarray:
        aliases = _shorten(_letters(keys)) if kind == Kind.TEXT else _aliases(keys)
        found = _look_up(self.rare, _digests(aliases))
        rest = np.flatnonzero(np.isnan(found))
        found[rest] = _look_up(self.rare, _digests(_exactly(keys[i]) for i in rest))
        return found

    def _match_unseen(self, keys: list[Any], kind: Kind) -> np.ndarray:
        """The number of the one level that each of these can mean, or NaN."""
        is_loose = self.any_spelling or {kind, self.kind} == {Kind.TEXT, Kind.NUMBERS}
        if kind == Kind.TEXT:
            return self._match_texts(keys) if is_loose else np.full(len(keys), np.nan)
        found = _look_up(self._by_number if is_loose else {}, keys)
        if fractions := [i for i in np.flatnonzero(np.isnan(found)) if _is_fraction(keys[i])]:
            found[fractions] = self._match_rounded([keys[i] for i in fractions])
        if is_loose and (texts := [i for i, key in enumerate(keys) if isinstance(key, str)]):
            found[texts] = self._match_texts([keys[i] for i in texts])
        return found

    def _match_texts(self, texts: list[str]) -> np.ndarray:
        found = _look_up(self._by_letters, _letters(texts))
        for i in np.flatnonzero(found < 0):  # the case decides
            found[i] = self.numbers.get(texts[i], self.numbers.get(_tidy([texts[i]])[0], np.nan))
        if self.kind != Kind.TEXT:
            spelled = numbers_in(texts)
            found = np.fmax(found, _look_up(self.numbers, map(spelled.get, texts)))
        return found

    def _match_rounded(self, fractions: list[float]) -> list[float]:
        """Level numbers, where either the level or the fraction is the other one as a float32."""
        exact = {key: n for key, n in self.numbers.items() if _is_fraction(key)}
        rounded = {_as_float32(key): n for key, n in exact.items()}
        return [rounded.get(key, exact.get(_as_float32(key), np.nan)) for key in fractions]

    @cached_property
    def _by_letters(self) -> dict[str, float]:
        """-1 for letters that several levels have."""
        texts = _texts(self.numbers)
        return self._by(dict(zip(texts, _letters(texts), strict=True)), -1)

    @cached_property
    def _by_number(self) -> dict[float, float]:
        return self._by(numbers_in(_texts(self.numbers)), np.nan)

    def _by(self, aliases: dict[str, Any], several: float) -> dict[Any, float]:
        numbers: dict[Any, float] = {}
        for text, alias in aliases.items():
            numbers[alias] = several if alias in numbers else self.numbers[text]
        return numbers


def learn_levels(column: Column, warn: Warn, is_declared: bool) -> tuple[Levels, np.ndarray]:
    """The levels, and the column as their numbers. `is_declared`: the user calls it categorical."""
    joined = _join_spellings(with_index(column))
    counts = _count_rows(joined)
    letters = None
    if joined.kind == Kind.TEXT and not column.is_category and len(counts) <= MAX_LEVELS:
        letters, note = _letters(joined.values.tolist()), (lambda _: None) if is_declared else warn
        joined, counts = _mend_slips(joined, counts, letters, note)
    kept, hidden = _keep(counts, counts > 0)
    if (n_kept := np.count_nonzero(kept)) > MAX_LEVELS:
        raise ColumnError(
            f"has {n_kept:,} levels that each occur {COMMON_ROWS} times or more, and the limit is "
            f"{MAX_LEVELS:,}. Group the rarer ones, or drop the column."
        )
    n_dropped = int(np.count_nonzero(counts) - n_kept)
    if n_dropped and counts[~kept].sum() > counts[kept].sum():
        warn(
            f"looks like an identifier, so its {n_dropped:,} values that occur fewer than "
            f"{COMMON_ROWS} times count as missing. Drop the column."
        )
    keys, places, numbers = _sort_values(joined, kept)
    kind = column.kind if keys or n_dropped else Kind.NOTHING  # it held only blanks
    if hidden is None:
        levels = Levels(kind, dict(zip(keys, count())), n_dropped, True)
        return levels, levels.encode(joined) if n_dropped else _spread(joined, numbers)
    is_rare = np.zeros(len(keys), bool)
    is_rare[numbers[hidden].astype(np.intp)] = True
    letters = letters and np.array(letters, object)[places].tolist()
    levels = _hide(Levels(kind, {}, n_dropped, True), keys, np.arange(len(keys)), is_rare, letters)
    return levels, _spread(joined, numbers)


def learn_order(column: Column) -> Levels:
    """For a category that is declared ordered. Levels that no row holds keep their places."""
    if len(column.values) > MAX_LEVELS:
        raise ColumnError(
            f"declares {len(column.values):,} ordered levels, and the limit is {MAX_LEVELS:,}. "
            "Pass its codes, or drop the column."
        )
    kept, hidden = _keep(_count_rows(column), np.ones(len(column.values), bool))
    keys, places, _ = _sort_values(column, kept)
    levels = Levels(column.kind, {}, len(kept) - len(keys), True, _digest(column))
    if hidden is None:
        return replace(levels, numbers=dict(zip(keys, places.tolist(), strict=True)))
    return _hide(levels, keys, places, hidden[places], None)


def with_index(column: Column) -> Column:
    """The same column, with each of its values listed once."""
    values = column.values
    if column.has_repeats:
        return column.listed()
    if values.dtype.kind == "O" and column.index is not None:  # the readers list objects once
        return column
    if column.kind in TEXTS or column.is_category or not len(values):
        return column
    distinct, index = _list_values(values)
    return column.relisted(replace(column, values=distinct, index=index))


def _sort_values(column: Column, kept: np.ndarray) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Sorted keys for a mask of values, where each lies, and each value's rank or else NaN."""
    (places,) = kept.nonzero()
    keys = _keys(column, column.values[places])
    by = [(isinstance(key, str), key) for key in keys] if column.kind == Kind.MIXED else keys
    order = sorted(range(len(keys)), key=by.__getitem__)
    keys, places = list(map(keys.__getitem__, order)), places.take(order)
    numbers = np.full(len(kept), np.nan, np.float32)
    if all(map(ne, keys, keys[1:])):
        numbers[places] = np.arange(len(keys))
        return keys, places, numbers
    last = dict(zip(keys, places, strict=True))  # a decimal and its float have one key
    numbers[places] = _look_up(dict(zip(last, count())), keys)
    return list(last), np.array(list(last.values())), numbers


def _spread(column: Column, numbers: np.ndarray) -> np.ndarray:
    """Each row's number, with no copy if the index holds just those."""
    index, n_moved = column.index, np.count_nonzero(numbers != np.arange(len(numbers)))
    if index is not None and not n_moved and index.min() >= 0:
        return index
    return column.spread(numbers)


def _hide(
    bare: Levels, keys: list[Any], numbers: np.ndarray, is_rare: np.ndarray, letters: Any
) -> Levels:
    """With these keys, and digests for the rare ones. Look-alikes need their exact spelling.

    `letters` are those of the keys, or None if they are not at hand.
    """
    aliases = _aliases(keys) if letters is None else _shorten(letters)
    exact, texts = np.array(keys, object), np.array(aliases, object)
    if len(set(aliases)) < len(aliases):
        places = list_objects(aliases)[1]
        are_alike = np.bincount(places)[places] > 1
        texts[are_alike] = list(map(_exactly, exact[are_alike]))
    digests = _digests(texts[is_rare].tolist())
    hashes = hash_keys(export_keys(bare.kind, exact[is_rare].tolist()))
    return replace(
        bare,
        hashes=dict(zip(digests, hashes, strict=True)),
        numbers=dict(zip(exact[~is_rare], numbers[~is_rare].tolist(), strict=True)),
        rare=dict(zip(digests, numbers[is_rare].tolist(), strict=True)),
    )


def _count_rows(column: Column) -> np.ndarray:
    counts = column.counts()
    if column.values.dtype.kind == "f":
        counts[np.isnan(column.values)] = 0
    return counts


def _keep(counts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Of a mask of values, those that become levels, and any of them that need a digest."""
    if (n_values := np.count_nonzero(values)) <= FEW_VALUES:
        return values, None
    n_common = np.count_nonzero(is_common := counts >= COMMON_ROWS)
    if n_values > MAX_LEVELS or not COMMON_SHARE * n_values <= n_common < n_values:
        return is_common, None
    return values, values & ~is_common


def _join_spellings(column: Column) -> Column:
    """Without spaces at the ends, or blanks. Text that spells one of the numbers is that number."""
    if column.kind not in TEXTS:
        return column
    given = column.values.tolist()
    if column.kind == Kind.TEXT:
        values = _tidy(given)
    else:
        numbers = {str(value): value for value in given if not isinstance(value, str)}
        texts = iter(_tidy(_texts(given)))
        values = [numbers.get(t := next(texts), t) if isinstance(v, str) else v for v in given]
    if values == given:
        if all(values) or "" not in values:
            return column
        distinct, places = column.values, np.arange(len(values))
    else:
        listed, places = list_objects(values)
        distinct = np.array(listed, object)
    places = pick(np.where(distinct == "", -1, np.arange(len(distinct))), places, -1)
    return column.relisted(replace(column, values=distinct, index=places))


def _mend_slips(
    column: Column, counts: np.ndarray, letters: list[str], warn: Warn
) -> tuple[Column, np.ndarray]:
    """Join what differs only by a slip of case, and warn of what only the user can judge."""
    letters = list(map(str.rstrip, letters, repeat(".")))
    if len(distinct := set(letters)) < len(letters):
        column = _join_cases(column)
        counts = column.counts()
        alike = defaultdict(list)
        for place in np.flatnonzero(counts):
            alike[letters[place]].append(column.values[place])
        if twins := min((sorted(texts) for texts in alike.values() if len(texts) > 1), default=[]):
            warn(
                f"holds both {twins[0][:40]!r} and {twins[1][:40]!r}, which are two levels. If "
                "they mean the same, spell them alike. If not, give the column a category dtype."
            )
    for total in sorted(distinct & _TOTALS):
        if counts[is_total := np.equal(letters, total)].sum() == 1:
            text = column.values[is_total][0]
            warn(f"holds {text!r} in one row. If that row sums the others, drop it.")
    return column, counts


def _join_cases(column: Column) -> Column:
    """With each word in its commonest spelling, unless case seems to carry meaning."""
    assert column.index is not None
    texts, alike = column.values.tolist(), defaultdict(list)
    n_rows = np.bincount(column.index[column.index >= 0], minlength=len(texts)).tolist()
    for place, letters in enumerate(_letters(texts)):
        alike[letters].append(place)
    words: list[list[int]] = []
    short: list[list[int]] = []
    n_codes = 0
    for places in (places for places in alike.values() if len(places) > 1):
        places.sort(key=lambda place: (-n_rows[place], texts[place]))
        n_letters = max(map(len, re.findall(r"[^\W\d_]*", texts[places[0]])))
        is_usual = n_rows[places[0]] >= SLIP_RATIO * sum(n_rows[place] for place in places[1:])
        if all(_is_plain_case(texts[place]) for place in places) or (is_usual and n_letters > 3):
            (words if n_letters > 2 else short).append(places)  # "no" follows "yes"; "mg" may not
        else:
            n_codes += 1
    index = np.arange(len(texts))
    for places in words + short if len(words) > n_codes else []:
        index[places] = places[0]
    return column.relisted(replace(column, index=index))


def _is_plain_case(text: str) -> bool:
    """Whether people and spreadsheets write any word so, unlike "mW" or "AaBb"."""
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _list_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value once, perhaps among others, and each row's place in that list."""
    top = np.nan if values.dtype.kind == "O" else float(np.fmax.reduce(values))
    if 0 <= top < len(values):  # the usual codes 0, 1, 2, ... need no sort
        is_missing = values != values
        codes = np.where(is_missing, -1, values) if is_missing.any() else values
        if np.fmin.reduce(values) >= 0:
            index = codes.astype(np.min_scalar_type(-int(top) - 1))
            if (index == codes).all():
                return np.arange(int(top) + 1), index
    return np.unique(values, return_inverse=True)


def _tidy(texts: list[str]) -> list[str]:
    """Without spaces at the ends, and with each accent joined to its letter."""
    texts = list(map(str.strip, texts))
    return texts if "".join(texts).isascii() else [normalize("NFC", text) for text in texts]


def _letters(texts: list[str]) -> list[str]:
    """What is left where case and width do not count either."""
    texts = list(map(str.strip, texts))
    if not (joined := "".join(texts)).isascii():
        return [normalize("NFKC", text).casefold() for text in texts]
    return texts if joined.lower() == joined else list(map(str.lower, texts))


def _look_up(numbers: dict[Any, Any], keys: Iterable[Any]) -> np.ndarray:
    return np.fromiter(map(numbers.get, keys, repeat(np.nan)), np.float32)


def _sorted(keys: Collection[Any]) -> list[Any]:
    """Numbers, then text."""
    if len(set(map(type, keys))) == 1:
        return sorted(keys)
    return [*sorted(key for key in keys if not isinstance(key, str)), *sorted(_texts(keys))]


def _texts(keys: Iterable[Any]) -> list[str]:
    return [key for key in keys if isinstance(key, str)]


def _digest(column: Column) -> str:
    """Of all the declared levels together, so that it gives none of them away."""
    return hashlib.sha256(ascii(_keys(column, column.values)).encode()).hexdigest()


def _digests(texts: Iterable[str]) -> list[int]:
    """64 bits of each, so that no two levels share one."""
    empty, parts = hashlib.blake2s(digest_size=8), []
    for text in texts:
        state = empty.copy()  # which is quicker than a new one
        state.update(text.encode("utf-8", "surrogatepass"))
        parts.append(state.digest())
    return np.frombuffer(b"".join(parts), "<u8").tolist()


def _aliases(keys: list[Any]) -> list[str]:
    """What a level's other spellings share: no case, type, idle zeros or digits past float32."""
    texts = [key if isinstance(key, str) else _spell(key, float) for key in keys]
    return _shorten(_letters(texts))


def _shorten(letters: list[str]) -> list[str]:
    return [
        text if text >= ":" else _shortest(text) for text in letters
    ]  # no number starts so late


def _shortest(text: str) -> str:
    if text.isdigit() and text.isascii() and len(text) <= MAX_DIGITS:
        return text.lstrip("0") or "0"
    found = _DECIMAL.fullmatch(text)
    return _spell(float(text) if found[1] else int(text), np.float32) if found else text


def _exactly(key: Any) -> str:
    """It starts with a space, which no alias does."""
    return " " + (normalize("NFC", key.strip()) if isinstance(key, str) else _spell(key, float))


def _spell(number: Any, precision: type) -> str:
    if isinstance(number, float) and not number.is_integer():
        return str(precision(number))
    return str(int(number))


def _is_fraction(key: Any) -> bool:
    return isinstance(key, float) and key % 1 > 0


def _as_float32(fraction: float) -> float:
    return float(np.float32(fraction))


def _keys(column: Column, values: np.ndarray) -> list[Any]:
    """Python objects that are equal, and hash alike, where the values are equal."""
    if column.kind not in (Kind.NUMBERS, *TEXTS):
        return (values.astype(object) * column.tick).tolist()
    if column.kind == Kind.TEXT or values.dtype.kind != "O":
        return values.tolist()
    return [
        float(v) if isinstance(v, Decimal) and v != v.to_integral_value() else v for v in values
    ]
