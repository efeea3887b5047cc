"""Sorts by several integer columns, faster than comparing them one by one.

The columns' leading bits and the row number are packed into one word, which NumPy sorts with
vector instructions. Only rows that those bits leave tied are compared in full.
"""

import numpy as np
import polars as pl


def sort_order(keys: pl.DataFrame) -> pl.Series:
    """The row numbers in the order of all the columns, which have no nulls. Ties keep theirs."""
    row_bits = len(keys).bit_length()
    packed, room, is_whole = np.zeros(len(keys), np.uint64), 64 - row_bits, True
    for column in keys.iter_columns() if len(keys) else ():
        values = column.to_numpy()
        offsets = np.subtract(values, values.min(), dtype=np.uint64, casting="unsafe")
        bits = int(offsets.max()).bit_length()
        if bits > room:
            offsets, bits, is_whole = offsets >> (bits - room), room, False
        packed <<= bits
        packed |= offsets
        room -= bits
        if not is_whole:
            break
    packed <<= row_bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = (packed & (2**row_bits - 1)).astype(np.uint32)
    if not is_whole:
        is_like_next = np.diff(packed >> row_bits) == 0
        tied = np.flatnonzero(np.append(is_like_next, False) | np.append(False, is_like_next))
        among_them = keys[order[tied]].select(pl.arg_sort_by(keys.columns, maintain_order=True))
        order[tied] = order[tied][among_them.to_series().to_numpy()]
    return pl.Series(order)


def in_order(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    is_sorted = all(column.is_sorted() for column in keys.iter_columns())
    return rows if is_sorted else rows[sort_order(keys)]
