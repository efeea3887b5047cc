"""What the names of columns, behaviours and files suggest."""

import re
from collections.abc import Iterable

from gdfm.data_contracts.spec.fields import MAX_ACTIONS
from gdfm.data_contracts.spec.roles import is_action_name
from gdfm.data_contracts.support.names import plain_name

BUYS = r"conv|purchas|buy|bought|order|transact|sale|sold"
CONVERTS = rf"{BUYS}|attrib|paid|pay|subscri|install|signup|download|lead"
CLICKS = r"^(ad|item|product)?click(ed|s)?$|^pv$|^(page|item|product)?view|visit|detail"
REPORTED = r"report|receiv|ingest|upload|arriv|process|(?<!down)load|sync"
CONVERSION_ID = r"^(conv(ersion)?|order|transaction|txn|purchase)(id|number|no)$"
BEHAVIOUR = r"event|type|action|behavio|kind"
UNDOING = r"remove|cancel|refund|return|un(fav|like|sub)"
USER = ("user|^uid$", "visitor|customer|client|member", "deviceid|cookie")
ITEM = ("item|product|sku|article", "^(ad|iid|offer)(id)?$", "campaign")
NOT_AN_ID = r"session|categ|name|type|agent"


def named(names: Iterable[str], *patterns: str, unless: str = "$^") -> str | None:
    """The first name that fits the first pattern that any fits. With no pattern, any name fits."""
    plain = {name: plain_name(name).replace(".", "") for name in names}
    for pattern in patterns or ("",):
        for name, spelled in plain.items():
            if re.search(pattern, spelled) and not re.search(unless, spelled):
                return name
    return None


def action_names(wanted: dict[str, str]) -> dict[str, str]:
    names = {re.sub("[^a-z0-9]+", "_", name.lower()).strip("_"): v for name, v in wanted.items()}
    return dict([item for item in names.items() if is_action_name(item[0])][: MAX_ACTIONS - 1])
