"""Counter-based randomness: keys and hashes. See docs/internals/specification.md."""

from enum import IntEnum

import numpy as np

STEP_64 = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_STEP_32 = np.uint32(0x9E3779B9)
_CANDIDATE_STEP = np.uint32(0x85EBCA6B)
_CUT_STEP = np.uint32(0xC2B2AE35)
_TABLE_SIZE = 2**14  # permuting this many numbers costs about as much as the calls that do it
_SALTS = np.array([0x243F6A88, 0x13198A2E, 0xA4093822], np.uint32)  # one for each round


def mix64(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser, on uint64."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def mix32(x: np.ndarray) -> np.ndarray:
    """The MurmurHash3 finaliser, on uint32."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def hash64(key: np.ndarray | np.uint64, number: np.ndarray) -> np.ndarray:
    """Hash `number` of the stream that `key` names. All are uint64."""
    return mix64(key + (number + 1) * STEP_64)


def below(hashed: np.ndarray, bound: int | np.ndarray) -> np.ndarray:
    """The high 64 bits of `hashed * bound`: a number in [0, bound), for a bound below 2**32."""
    return ((hashed >> 32) * bound + (((hashed & 0xFFFFFFFF) * bound) >> 32)) >> 32


def root_keys(tree_keys: np.ndarray) -> np.ndarray:
    """The uint32 node key of each tree's root."""
    return mix64(tree_keys).astype(np.uint32)


def child_keys(keys: np.ndarray, side: int) -> np.ndarray:
    """The keys of the left (0) or right (1) children."""
    return mix32(keys + _STEP_32 + np.uint32(side))


def draw_features(keys: np.ndarray, places: np.ndarray, n_features: int) -> np.ndarray:
    """The column at `places` in the random order that each node key gives the columns.

    `keys` and `places` are uint32, and places are below `n_features`. They broadcast together, with
    the keys along the last axes.

    Keyed rounds permute the numbers below a power of two, and repeat until they land on a
    column. A last rotation makes every column equally likely at every place.
    """
    n_bits, mask, fold = _cipher_sizes(n_features)

    def permute(x: np.ndarray, round_keys: np.ndarray) -> np.ndarray:
        for key, multiplier in zip(round_keys, (round_keys >> 15) | 1, strict=True):
            x = x + key
            x *= multiplier
            x &= mask
            folded = x >> fold
            folded *= key
            folded >>= 32 - fold
            x ^= folded
        return x

    round_keys = mix32(np.bitwise_xor.outer(_SALTS, keys))
    column = permute(places, round_keys)
    if keys.size > 1 and column.shape[-keys.ndim :] != keys.shape:
        raise ValueError("the keys must fill the last axes")
    cells = column.reshape(-1)
    outside = np.flatnonzero(cells >= n_features)
    round_keys = round_keys.reshape(3, -1)
    while len(outside) << n_bits > _TABLE_SIZE:
        again = permute(cells[outside], round_keys.take(outside % keys.size, axis=1))
        cells[outside] = again
        outside = outside.compress(again >= n_features)
    if len(outside):  # for the last few, one table of their whole permutations saves many calls
        numbers, walks = np.arange(2**n_bits, dtype=np.uint32), np.arange(len(outside))
        table = permute(numbers[:, None], round_keys.take(outside % keys.size, axis=1))
        table[:n_features] = numbers[:n_features, None]
        walked = cells[outside]
        while walked.max() >= n_features:
            walked = table[walked, walks]
        cells[outside] = walked
    column += ((keys.astype(np.uint64) * n_features) >> 32).astype(np.uint32)
    return np.minimum(column, column - np.uint32(n_features))  # the difference wraps if negative


def place_features(
    keys: np.ndarray, nodes: np.ndarray, columns: np.ndarray, n_features: int
) -> np.ndarray:
    """The inverse of `draw_features`: each column's place in the order of `keys[nodes]`."""
    _, mask, fold = _cipher_sizes(n_features)
    round_keys = mix32(np.bitwise_xor.outer(_SALTS[::-1], keys))
    inverses = multipliers = (round_keys >> 15) | 1
    for _ in range(4):  # Newton's method doubles the bits that are right
        inverses = inverses * (2 - multipliers * inverses)

    def unpermute(x: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        for own_keys, own_inverses in zip(round_keys, inverses, strict=True):
            key = own_keys.take(nodes)
            x = ((x ^ ((x >> fold) * key >> 32 - fold)) * own_inverses.take(nodes) - key) & mask
        return x

    turns = (keys.astype(np.int64) * n_features) >> 32
    places = unpermute(((columns - turns.take(nodes)) % n_features).astype(np.uint32), nodes)
    outside = np.arange(len(places))
    while len(outside := outside.compress(places.take(outside) >= n_features)):
        places[outside] = unpermute(places.take(outside), nodes.take(outside))
    return places


def _cipher_sizes(n_features: int) -> tuple[int, np.uint32, int]:
    """The bits that are permuted, their mask, and how many low ones the high ones alter."""
    n_bits = max((n_features - 1).bit_length(), 4)
    return n_bits, np.uint32(2**n_bits - 1), (n_bits + 1) // 2


def draw_terms(
    keys: np.ndarray, places: np.ndarray, n_terms: int, n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """The columns and float32 weights (n_terms, ...) of nodes' oblique candidates at `places`."""
    first = draw_features(keys, places % np.uint32(n_features), n_features)
    n_bits = (n_features - 1).bit_length()
    candidate_keys = mix32(keys + (places + 1) * _CANDIDATE_STEP) >> (n_bits + 1) << n_bits | first
    terms = np.arange(n_terms, dtype=np.uint32).reshape(-1, *[1] * candidate_keys.ndim)
    steps = mix32(candidate_keys + (terms + 1) * _STEP_32) >> 16
    weights = (steps.astype(np.float32) - 32767.5) / 32768
    others = draw_features(mix32(candidate_keys), terms[:-1], n_features - 1)
    return np.concatenate([first[None], others + (others >= first)]), weights


def cut_fractions(keys: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How far across the range of nodes' candidates at `places` an extra-tree cuts."""
    return mix32(keys + (places + 1) * _CUT_STEP) / 2.0**32


def gap_fractions(tree_keys: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """How far across their gaps the thresholds of extra-trees' splits lie. Both are uint64."""
    return (hash64(mix64(tree_keys), splits) >> 11) / 2.0**53


class Stream(IntEnum):
    """A choice that a tree makes once, apart from its bag."""

    SUBSPACE = 0
    CLASS = 1
    LEVELS = 2
    BALANCE = 3
    REDRAW = 4


def stream_keys(keys: np.ndarray, stream: Stream) -> np.ndarray:
    """Each tree's uint64 key for one choice."""
    return hash64(~keys, np.array([stream], np.uint64))
