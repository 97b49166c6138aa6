"""The skeleton of a mask, by the thinning of Guo and Hall (1989).

The result equals scikit-image's `thin`, which is far slower. Here a word packs 64 pixels of a row,
and only the words near the last removals are visited. So the time grows with the mask's area, and
not with its area times its thickness.
"""

import itertools

import numpy as np

_WORD = np.dtype("<u8")
_LAST_BIT = 63
# A pixel's neighbours anticlockwise from the east, as indices in its 3×3 block, column by column.
_NEIGHBOURS = np.array([7, 6, 3, 0, 1, 2, 5, 8])
# The method's two passes are one rule, applied to a full cycle from the east or from the west.
_PASSES = [np.roll(_NEIGHBOURS, -first)[np.arange(9) % 8] for first in (0, 4)]


def compute_skeleton(mask: np.ndarray) -> np.ndarray:
    """The skeleton of a boolean mask [H, W] whose border is empty."""
    height, width = mask.shape
    row_length = -(-width // 64)
    # A spare row keeps every word's neighbours within the array.
    packed = np.zeros((height + 1, row_length * _WORD.itemsize), np.uint8)
    packed[:-1, : -(-width // 8)] = np.packbits(mask, axis=1, bitorder="little")
    words = packed.view(_WORD).ravel()
    block = np.add.outer((-1, 0, 1), (-row_length, 0, row_length))[..., None]
    # A word becomes inactive after both passes have left it and its neighbours unchanged.
    active_until = np.ones(len(words), np.int32)
    for pass_index, order in enumerate(itertools.cycle(_PASSES)):
        active = ((active_until >= pass_index) & (words != 0)).nonzero()[0]
        if not len(active):
            break
        left, middle, right = words.take(active + block)
        west, east = middle << 1 | left >> _LAST_BIT, middle >> 1 | right << _LAST_BIT
        removed = middle[1] & _is_removable(np.concatenate([west, middle, east]).take(order, 0))
        words[active] = middle[1] ^ removed
        active_until[active.compress(removed != 0) + block] = pass_index + len(_PASSES)
    return np.unpackbits(packed[:-1], axis=1, count=width, bitorder="little").view(bool)


def _is_removable(x: np.ndarray) -> np.ndarray:
    """The paper's three conditions, bit by bit, for neighbours [9, n] that end where they start."""
    pairs = x[:-1] | x[1:]
    even_pairs, odd_pairs = pairs[0::2], pairs[1::2]
    a, b, c, d = np.array([~x[:-1:2] & odd_pairs, even_pairs, odd_pairs]).swapaxes(0, 1)
    in_first, in_second = a | b, c | d
    two_or_more = (a & b) | (c & d) | (in_first & in_second)
    one_component = (in_first[0] | in_second[0]) & ~two_or_more[0]
    two_or_three_pairs = two_or_more[1] & two_or_more[2] & ~np.bitwise_and.reduce(pairs)
    on_the_other_side = (odd_pairs[0] | ~x[7]) & x[0]
    return np.asarray(one_component & two_or_three_pairs & ~on_the_other_side)
