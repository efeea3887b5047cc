"""From click logs with late conversions to a forecast, and a model that stays fresh."""

from typing import TYPE_CHECKING

from gdfm.data_contracts.support.lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.pipelines.notebook.log import Log

__all__ = ["Log"]
__getattr__ = lazy_exports(__name__, {"Log": "pipelines.notebook.log"})
