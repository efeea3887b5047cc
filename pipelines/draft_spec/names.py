"""What the names of columns, behaviours and files suggest."""

import re
from collections.abc import Iterable

from gdfm.data_contracts.spec.fields import MAX_ACTIONS
from gdfm.data_contracts.spec.roles import is_action_name
from gdfm.data_contracts.support.names import plain_name

BUYS = r"conv|purchas|buy|bought|order|transact|sale|sold"
CONVERTS = rf"{BUYS}|attrib|paid|pay|subscri|install|signup|download|lead|book(ed|ing|$)|won$"
CLICKS = r"^(ad|item|product)?click(ed|s)?$|^pv$|^(page|item|product)?view|visit|detail"
LIKE_CLICKS = r"(?<!re)view(ed)?$|click(ed)?$|clickout|^install$|^appopen|^search"
ARRIVALS = r"^sessionstart|^startsession|^landing"
STEPS = r"cart|basket|checkout|fav|wish|like|^view(item|product)|^(item|product)view|payment"
NOISE = (
    r"impression|scroll|engagement|firstvisit|firstopen|heartbeat|promotion|^(refund|return|cancel)"
)
REPORTED = r"report|receiv|ingest|upload|arriv|process|(?<!down)load|sync|^etl"
DEVICE_CLOCK = r"^(client|dvce|device|original|sent)"
CONVERSION_ID = (
    r"^(ecommerce)?(conv(ersion)?|order|transaction|txn|purchase|booking)(id|number|no)$"
)
BEHAVIOUR = r"event|type|action|behavio|kind|conversionname|goal"
UNDOING = r"remove|cancel|refund|return|chargeback|reject|revers|un(fav|like|sub)"
TAKEN_BACK = r"refund|chargeback|chargedback|cancel|reject|revers|returned"
REFUNDS = rf"^(order|purchase|sale)?({TAKEN_BACK}|return)[a-z]{{0,6}}(order|purchase|sale)?$|refund"
DELAY = r"delay|latency|^lag|lag$|(time|sec|secs|seconds|ms|min|minutes|hours|days)(to|until)"
USER = (
    "user|^uid$",
    "visitor|customer|client|member|kunde|nutzer",
    "deviceid|cookie|anonymous|distinctid|advertisingid|idfa|gaid",
)
ITEM = (
    "(item|product|sku|article|listing|hotel)(id)?$",
    "^(ad|aid|iid|offer)(id)?$",
    "(item|product)name",
)
NOT_AN_ID = (
    r"session|categ|(?<!item)(?<!product)name|type|agent|country|city|region|userpropert|ltv"
)

# These are matched against a name's words.
QUANTITY = (
    r"price|amount|cost|bid|cpc|count|cnt|total|score|rating|depth|position|rank|duration|width"
    r"|height|quantity|qty|age|n|nb|num|distance|length|discount|budget|tenure|past|prior|previous"
    r"|since|elapsed"
    r"|[a-z]{2,}[^sui]s"
)
LABEL = (
    r"id|ids|uid|code|key|hash|type|class|group|cat|category[0-9]*|segment|bucket|version|zip"
    r"|postcode|campaign|app|device|os|channel|brand|country|region|city|site|source|gender"
)
CALENDAR = r"date|day|dt|ds|week|month|year|period"
AFTERWARDS = r"revenue|ltv|clv|lifetime|payout|commission|refund|refunded"
BEFOREHAND = r"past|prior|prev|previous|before|last|avg|average"


def named(names: Iterable[str], *patterns: str, unless: str = "$^") -> str | None:
    """Return the first name that fits the first pattern that any fits. With none, all fit."""
    return next(iter(ranked(names, *patterns, unless=unless)), None)


def ranked(names: Iterable[str], *patterns: str, unless: str = "$^") -> list[str]:
    """Return all the names that fit, those of the first pattern first."""
    plain = {name: re.sub(r"[.{}$]", "", plain_name(name)) for name in names}
    fitting = (
        name
        for pattern in patterns or ("",)
        for name, spelled in plain.items()
        if re.search(pattern, spelled) and not re.search(unless, spelled)
    )
    return list(dict.fromkeys(fitting))


def has_word(name: str, pattern: str) -> bool:
    """Return whether a word of the name fits. `nb_clicks` and `nbClicks` both have two words."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(re.fullmatch(pattern, word) for word in words)


def is_quantity(name: str) -> bool:
    """Return whether a name is like `price` or `nights`, and not like `price_bucket`."""
    return has_word(name.rpartition(".")[2], QUANTITY) and not has_word(
        name.rpartition(".")[2], LABEL
    )


def action_names(wanted: dict[str, str]) -> dict[str, str]:
    names = {re.sub("[^a-z0-9]+", "_", name.lower()).strip("_"): v for name, v in wanted.items()}
    return dict([item for item in names.items() if is_action_name(item[0])][: MAX_ACTIONS - 1])
