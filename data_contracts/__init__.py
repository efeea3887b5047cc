"""What a dataset is: its spec, its columns, its manifest and the rules that it must meet."""

from gdfm.data_contracts.support.errors import GdfmError

__all__ = ["GdfmError"]
