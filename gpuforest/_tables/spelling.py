"""What texts spell. Only plain numbers, ISO 8601 and quarters are read: the rest needs a locale.

A text's *shape* has 0 for each digit. Patterns see only the shapes, of which a column has few.
"""

import datetime as dt
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from gpuforest._core.random import mix64
from gpuforest._tables.columns import (
    EXACT_LIMIT,
    SECOND,
    TICKS,
    Column,
    Kind,
    exact_numbers,
    list_objects,
)


class Form(IntEnum):
    MISSING = 0  # a blank, or what people and spreadsheets write for one
    NUMBER = 1
    TRUTH = 2
    DATE = 3
    INSTANT = 4
    CLOCK = 5
    OTHER_NUMBER = 6  # with separators, a decimal comma or a unit
    OTHER_SPAN = 7  # a duration or a time of day
    OTHER_DATE = 8
    WORD = 9


_CLOCK = r"00:00(?::00)?"
_FRACTION = r"(?:(?<=:00:00)\.(?P<fraction>0{1,9}))?"
_ISO = rf"(?P<time>0000-00-00(?:(?-i:[T ]){_CLOCK})?|0000-00){_FRACTION}"
_GROUPED = r"0{1,3}(?:(?:\.000)+(?:,0*)?|(?:,00)*(?:,000)+(?:\.0*)?|(?:['\u2019\s]000)+(?:[.,]0*)?)"
_CURRENCY = r"(?:[a-z]{0,2}[$£¥\u20a0-\u20c0]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|rs\.?)"
_BEFORE = rf"(?:[-+\u2212\u2013(\[<>=≤≥~≈±'\"\s]|{_CURRENCY}){{0,5}}"
_UNIT = (
    r"\s?(?:(?:sq|square|cu|cubic|fl|per|deg|degrees)\.? )?(?:[^\s0]{1,12}(?:(?<=m)0)?)?[)\]]?"
    r"|\s?[^\W0]{1,4} ?/ ?0+ ?[^\W0]{1,4}| (?:years|yrs|months) old"
    r"| ?(?:±|\+/-|out of) ?0+(?:[.,]0+)?"
)
_NAMED = r"[^\W0]{1,4}\.? (?=0+[.,]0)"  # only a fraction tells "SEK 1.50" from "Zone 1"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?"
    r"|september|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"00?(?:st|nd|rd|th|\.)?", "(?:00){1,2}"
_OTHER_DATES = [
    rf"00?(?P<mark>[-/.])\s?00?(?P=mark)\s?{_YEAR}",
    r"0000[-/.年]\s?00?[-/.月]\s?00?[.日]?",
    rf"{_DAY}[-/ ]?{_MONTH}(?:[-/, ]*{_YEAR})?",
    rf"{_MONTH}[-/ ]?(?:{_DAY}[-/, ]+)?(?:{_YEAR}|{_DAY})",
    rf"0000[-/ ]{_MONTH}(?:[-/ ]00?)?",
    r"00?\.? (?:de )?[^\W0]{3,10}\.? (?:de )?0000",
    r"00?/0000|0000/00?|0000-w00(?:-0)?|00000000(?=[t_]0000)",
    rf"(?:fy ?)?(?:{_YEAR}[-/ ]?q0|q0[-/' ]*(?:fy ?)?{_YEAR})|0q ?{_YEAR}",
]
_OTHER_SPANS = [
    r"0+:00(?::00)?(?:[.,]0+)?\s?(?:[ap]\.?m\.?)?(?:z|(?:\+|(?<=:00:00)-)00:?00)?",
    r"-?0+ days?(?:,? \+?0+:00.{0,30})?",
    r"(?:0+(?:\.0+)? ?(?:[ywdhms]|(?:yr|year|mo|month|week|day|hr|hour|min|minute|sec|second)s?)"
    r",? ?){2,4}|0+ ?h ?00|p(?:0+[ymwd])*t(?:0+(?:\.0+)?[hms])+",
]
_PATTERNS = {
    Form.MISSING: (
        r"[-\u2013\u2014?.*#]*|n[/.]?a\.?|na[nt]|<na>|\(?(?:null|none|blank)\)?|nil|\\n|missing"
        r"|unknown|#n/?a|#nv|#[^\s!?]+[!?]|err:000"
    ),
    Form.NUMBER: r"[-+]?(?:(?:0+(?:\.0*)?|\.0+)(?:e[-+]?0+)?|(?a:inf|infinity))",
    Form.TRUTH: "(?a:true|false)",
    Form.DATE: rf"{_ISO}|0000-?(?-i:Q)0",
    Form.INSTANT: rf"{_ISO}(?<=.{{16}}) ?(?-i:Z|UTC|(?P<zone>[-+]00(?::?00)?))",
    Form.CLOCK: rf"(?P<time>{_CLOCK}){_FRACTION}",
    Form.OTHER_DATE: (
        rf"['\[]?(?:[a-z]{{3,9}},? )?(?:{'|'.join(_OTHER_DATES)})"
        r"(?:(?:[t,:_ ]+| at | - )0+[-:.0]0.{0,30})?\]?"
    ),
    Form.OTHER_SPAN: "|".join(_OTHER_SPANS),
    Form.OTHER_NUMBER: (
        r"(?!0+(?:[_@.][^\W0]|xx))"  # 12.jpg, 1007_at and 941xx are names
        rf"(?:{_BEFORE}|{_NAMED})(?:{_GROUPED}|0+(?:[.,]0*)?|[.,]0+)(?:e[-+]?0+)?(?:{_UNIT})"
    ),
}
_COMPILED = {form: re.compile(pattern, re.IGNORECASE) for form, pattern in _PATTERNS.items()}
_ZEROS = str.maketrans("123456789", "0" * 9)
_TIME_KINDS = {Form.DATE: Kind.DATES, Form.INSTANT: Kind.INSTANTS, Form.CLOCK: Kind.CLOCK}
HASHED_TEXTS, HASHED_BYTES = 1000, 40  # fewer or longer shapes are listed sooner by a dict
STEP_TEXTS = 2**14  # at a time, which then stay in the cache
MAX_LENGTH = 100  # anything longer is a word


class Texts:
    """Some texts, each with its shape and its form. Spaces at the ends do not count."""

    def __init__(self, texts: np.ndarray) -> None:
        self.texts = texts
        padded, self.shape_of = _list_shapes(texts)
        self.shapes = list(map(str.strip, padded))
        if self.shapes != padded:
            self.texts = np.array(list(map(str.strip, texts)), object)
        self.forms = np.array(list(map(_form_of, self.shapes)), np.int8)[self.shape_of]

    def have_shape(self, pattern: str) -> np.ndarray:
        """A mask of the texts in whose shape the pattern occurs."""
        found = [bool(re.search(pattern, shape)) for shape in self.shapes]
        return np.array(found, bool).take(self.shape_of)

    def numbers(self, chosen: np.ndarray) -> np.ndarray:
        """Those that a mask picks, which must be numbers or truths. Integers stay exact."""
        texts = self.texts if chosen.all() else self.texts[chosen]
        if (is_truth := self.forms[chosen] == Form.TRUTH).any():
            texts = np.where(is_truth, np.isin(texts.astype("U1"), ["t", "T"]), texts)
        floats = texts.astype(np.float64)
        is_whole = self.have_shape(r"^[-+]?0+$")[chosen] | is_truth
        if (is_wide := is_whole & (np.abs(floats) >= EXACT_LIMIT)).any():
            numbers = floats.astype(object)
            numbers[is_wide] = list(map(int, texts[is_wide]))
            return exact_numbers(numbers.tolist())
        return floats.astype(np.int64) if is_whole.all() else floats

    def times(self, form: Form) -> Column:
        """Those of this form. ValueError for a day or an hour that does not exist."""
        chosen = self.forms == form
        ticks = np.zeros((2, len(chosen)), np.int64)
        for number in np.flatnonzero(np.bincount(self.shape_of[chosen])):
            alike, shape = np.flatnonzero(self.shape_of == number), self.shapes[number]
            for start in range(0, len(alike), STEP_TEXTS):
                rows = alike[start : start + STEP_TEXTS]
                ticks[0, rows], ticks[1, rows] = _read_times(self.texts[rows].tolist(), shape, form)
        seconds, nanoseconds = ticks.compress(chosen, axis=1)
        if not nanoseconds.any():
            return Column(_TIME_KINDS[form], seconds, tick=SECOND)
        fits = np.abs(seconds).max() < 2**63 // 10**9
        ticks = (seconds if fits else seconds.astype(object)) * 10**9 + nanoseconds
        return Column(_TIME_KINDS[form], ticks, tick=TICKS["ns"])


def numbers_in(texts: Sequence[str]) -> dict[str, float]:
    """The number that each text spells, for those that spell one."""
    found = Texts(np.array(texts, object))
    chosen = np.isin(found.forms, [Form.NUMBER, Form.TRUTH])
    return dict(zip(np.array(texts, object)[chosen], found.numbers(chosen).tolist(), strict=True))


def form_of(text: str) -> Form:
    return _form_of(text.strip().translate(_ZEROS))


def read_text(text: str) -> tuple[Kind, float]:
    """One number, or a time in attoseconds. ValueError for any other text."""
    form = _form_of(shape := text.translate(_ZEROS))
    if form == Form.NUMBER:
        return Kind.NUMBERS, int(text) if shape.lstrip("+-").isdigit() else float(text)
    if form not in _TIME_KINDS:
        raise ValueError(f"{text!r} is no number or time.")
    seconds, nanoseconds = _read_times([text], shape, form)
    return _TIME_KINDS[form], seconds.item() * SECOND + np.asarray(nanoseconds).item() * TICKS["ns"]


def _list_shapes(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each shape once, and each text's place in that list."""
    if 0 < len(texts) < HASHED_TEXTS:
        return _list_some_shapes(texts.tolist())
    numbers: dict[str, int] = {}
    shape_of = np.empty(len(texts), np.intp)
    for start in range(0, len(texts), STEP_TEXTS):
        shapes, places = _list_some_shapes(texts[start : start + STEP_TEXTS].tolist())
        found = [numbers.setdefault(shape, len(numbers)) for shape in shapes]
        shape_of[start : start + STEP_TEXTS] = np.array(found).take(places)
    return list(numbers), shape_of


def _list_some_shapes(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """Of many texts, it may list a shape more than once."""
    joined = "\0".join(texts).translate(_ZEROS)
    first = texts[0].translate(_ZEROS)
    is_even = len(joined) + 1 == (len(first) + 1) * len(texts) and "\0" not in first
    if is_even and joined == f"{first}\0" * (len(texts) - 1) + first:
        return [first], np.zeros(len(texts), np.intp)
    data = joined.encode(errors="surrogatepass") + bytes(HASHED_BYTES + 8)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)[: 1 - HASHED_BYTES - 8]
    if len(ends) != len(texts):  # some hold that separator
        return list_objects([text.translate(_ZEROS) for text in texts])
    lengths = np.diff(ends, prepend=-1) - 1
    if len(texts) < HASHED_TEXTS or lengths.max() > HASHED_BYTES:
        return list_objects(joined.split("\0"))
    hashes = _hash_bytes(data, ends - lengths, lengths)
    # A row stands for the others in its slot that have its hash. The rest stand for themselves.
    rows, slots, table = np.arange(len(texts)), (hashes >> 48).view(int), np.empty(2**16, int)
    table[slots] = rows
    examples = table.take(slots)
    examples = np.where(hashes.take(examples) == hashes, examples, rows)
    chosen = np.flatnonzero(examples == rows)
    rows[chosen] = np.arange(len(chosen))
    return [texts[i].translate(_ZEROS) for i in chosen.tolist()], rows.take(examples)


def _hash_bytes(data: bytes, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """64 bits for each run of bytes, taken eight at a time. It spares making a string of each."""
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    masks, hashes = np.array([256**n - 1 for n in range(9)], np.uint64), np.zeros(1, np.uint64)
    for offset in range(0, max(lengths.max(), 1), 8):
        word = words[offset:][starts] & masks.take(lengths - offset, mode="clip")
        hashes = mix64(hashes ^ word)
    return hashes


@lru_cache(1024)
def _form_of(shape: str) -> Form:
    if len(shape) > MAX_LENGTH:
        return Form.WORD
    latin = re.sub(r"\d", "0", shape)  # the digits of other scripts are recognised, but not read
    forms = _COMPILED if latin == shape else (Form.OTHER_DATE, Form.OTHER_SPAN, Form.OTHER_NUMBER)
    return next((form for form in forms if _COMPILED[form].fullmatch(latin)), Form.WORD)


def _read_times(texts: list[str], shape: str, form: Form) -> tuple[np.ndarray, np.ndarray | int]:
    """Seconds in UTC and nanoseconds. Texts of one shape have their parts in the same places."""
    parts = _COMPILED[form].fullmatch(shape)
    assert parts is not None
    if "Q" in shape:  # a quarter is its first day, as a period is
        texts = [f"{text[:4]}-{3 * int(text[-1]) - 2:02}" for text in texts]
    # NumPy gets lists, since its cast of an array of strings crashes on a day that does not exist.
    if form == Form.DATE and not parts["fraction"]:
        return np.array(texts, "M8[s]").view(np.int64), 0
    letters = np.frombuffer("".join(texts).encode(), np.uint8).reshape(len(texts), -1)

    def part(name: str) -> np.ndarray:
        return letters[:, slice(*parts.span(name))].view(f"S{len(parts[name])}")[:, 0]

    times = np.strings.add(b"1970-01-01T", part("time")) if form == Form.CLOCK else part("time")
    seconds = np.array(times.tolist(), "M8[s]").view(np.int64)
    if form == Form.INSTANT and parts["zone"]:
        codes = part("zone").astype("S8").view(np.uint64)  # which sort sooner than text
        zones = np.unique(codes)
        given = (f"1970-01-01T00:00{zone.decode()}" for zone in zones.view("S8"))
        shifts = [dt.datetime.fromisoformat(epoch).timestamp() for epoch in given]
        seconds += np.array(shifts, np.int64)[zones.searchsorted(codes)]
    if not parts["fraction"]:
        return seconds, 0
    digits = letters[:, slice(*parts.span("fraction"))] - ord("0")
    return seconds, digits @ 10 ** np.arange(8, 8 - digits.shape[1], -1)
