"""Ids that stand for none, and so must join nothing."""

import polars as pl

from gdfm.data_contracts.spec.model import Spec

ZERO_UUIDS = ["00000000-0000-0000-0000-000000000000", "0" * 32]
"""What a phone that refuses tracking sends."""
_NO_ACCOUNTS = ["0", "-1", "anonymous", "guest", "unknown", "false", "(none)", "-"]
"""What sites log for a visitor who is not signed in."""


def is_no_account(aliases: pl.Series, spec: Spec) -> pl.Series:
    """Say which values of the spec's `user_alias` stand for none."""
    is_usual = aliases.cast(pl.String).str.to_lowercase().is_in(_NO_ACCOUNTS).fill_null(True)
    return is_usual | is_placeholder(aliases, spec)


def is_placeholder(ids: pl.Series, spec: Spec) -> pl.Series:
    """A blank is one too, wherever the spec lets it get this far."""
    if ids.dtype != pl.String:
        base = 16 if ids.dtype == pl.UInt32 else 10
        given = pl.Series(spec.blank_ids, dtype=pl.String).str.to_integer(base=base, strict=False)
        return ids.cast(pl.Int64).is_in(given.drop_nulls().implode()).fill_null(True)
    if spec.blank_ids:
        ids = ids.str.to_lowercase()
    return ids.is_in([*ZERO_UUIDS, *map(str.lower, spec.blank_ids)]).fill_null(True)
