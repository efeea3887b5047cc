"""What the names of columns, behaviours and files suggest."""

import re
from collections.abc import Iterable

from gdfm.data_contracts.spec.fields import MAX_ACTIONS
from gdfm.data_contracts.spec.roles import is_action_name
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.quoting import identifier

WINS = r"won|conver|purchas|bought|funded|disburs|(became|becamea|lifecyclestage)customer|kauf"
BUYS = r"conv|purchas|buy|bought|order|transact|sale|sold"
PAYS = r"paid|pay|subscri|upgrade|enrol|customer|contract|^signed(at|on|date)|hired"
CONVERTS = rf"{BUYS}|attrib|paid|pay|subscri|install|signup|download|lead|book(ed|ing|$)|won$"
MIDWAY = r"qualif|salesaccepted|^[ms]ql|contact|(demo|call|meeting)"
"""Steps before a sale, whose names may have one of its words."""
CLICKS = r"^(ad|item|product)?click(ed|s)?$|^pv$|^(page|item|product)?view|visit|detail|^page$"
OPENINGS = (
    r"sign(ed)?up|regist|(lead|account|user|deal|opportunity|contact)(created|submitted)|^(lead|mql|user)s?$"
    r"|^(new|created)$|formsubmit|^appl(ied|ication(s|started|submitted)?)$|[ei]nquir",
    r"trialstart|start(ed)?(free)?trial|^trials?$",
)
"""What starts the wait in a log that has no clicks."""
STARTS = (
    r"^(date|lead|deal|opportunity|hs)?(created?|creation|add(ed)?|open(ed)?)(at|on|date|time)?$",
    r"creat|firstcontact|appl(y|ied|ication)|submit|signup|signedup|regist|[ei]nquir|lead|start",
)
LIKE_CLICKS = r"(?<!re)view(ed)?$|click(ed)?$|clickout|^install$|^appopen|^search"
ARRIVALS = r"^sessionstart|^startsession|^landing|^sessions?$|^home(page)?"
STEPS = r"cart|basket|checkout|fav|wish|like|^view(item|product)|^(item|product)view|payment"
NOISE = (
    r"impression|scroll|engagement|firstvisit|firstopen|heartbeat|promotion|^(refund|return|cancel)"
)
REPORTED = r"report|receiv|ingest|upload|arriv|process|(?<!down)load|sync|^etl"
SYNC_TOOL = r"fivetran|airbyte|abcdc|sdc|hevo|peerdb|hoodie|dlt|dbt"
UPDATED = (
    r"^(?!.*(stage|status))(.*(updated|modif|modstamp)|(last|date|row)*(changed|update))",
    rf"^({SYNC_TOOL})|^validfrom|^(snapshot|extract(ed)?|export(ed)?|asof)(at|on|date|time)?$",
)
"""When a row was written: by its own system, and then by a tool that copies it."""
LATEST = (
    r"^(hs|notes|date|mostrecent|recent)?(last|latest|recent)|(stage|status)(change|update|mod)"
)
CLOSING_FIRST = (r"^(hs|deal|opportunity|actual|date)*clos(e|ed|ing)(at|on|date|time)?$",)
CLOSING = (
    r"(?<!dis)clos(e|ing|ure)(?!d?(won|lost))|decision|decided|resol|outcome|abschluss"
    r"|^status(date|at|time)"
)
DEVICE_CLOCK = r"^(client|dvce|device|original|sent)"
CONVERSION_ID = (
    r"^(ecommerce)?(conv(ersion)?|order|transaction|txn|purchase|booking)(id|number|no)$"
)
RECORD_ID = (
    r"^(deal|opportunity|opp|lead|mql|application|loan|applicant|candidate|quote|trial|signup"
    r"|[ei]nquiry|case|contact|prospect)(id|number|no|key)?$"
)
EVENT = r"event|^action|behavio|^activity"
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

# A lead's stage, and its values.
STAGE = (
    r"stage|phase",
    r"status|^(deal|lead)state$",
    r"outcome|result|disposition|decision|^state$",
)
NOT_THE_STAGE = (
    r"^(old|from|prev|prior)|marital|employ|owner|resid|verif|email|clean|forecast|reason|visa"
    r"|(company|funding|growth)stage|^(days|time|hours)"
)
WON = r"won[)!]?$|closedwon|^(closed?)?win$|^won[(:/]|gewonnen|gagn[eé]|gan(ad|h)[oa]"
CONVERTED = r"converted|^(customer|sold|funded|disbursed|purchased|enrolled|hired|closedsale)$"
LIKE_WON = (
    r"^(paid|paying|subscribed|booked|(contract)?signed|sale|success(ful)?|issued|bound)$",
    r"^(approved|accepted|completed?)$",
)
NOT_YET = r"^(not|non|un|pre)|pending|await|tobe"
LOST = (
    r"lost|loss$|verloren|perd(u|id)|(un|dis|not)qualified|(not|un)converted|^dead|junk|spam"
    r"|no(sale|decision|response|show)|notinterested|(bad|nota)fit"
)
GIVEN_UP = r"reject|declin|denied|refused|withdr[ae]w|abandon|expired|cancel|failed|unsuccessful"
OF_THE_PAST = r"prev|prior|past|before|existing|returning"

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
PLANNED = (
    r"(expected|planned|estimated|projected|forecast|scheduled|anticipated|next|birth)[a-z]*|target"
    r"|est|due|deadline|end|ends|expires|expiry|expiration|renewal|dob"
)


def is_plan(name: str) -> bool:
    """Return whether a time's name says that it is set beforehand, and so records no event."""
    return has_word(name, PLANNED)


def sql_name(name: str) -> str:
    """Return a column's name for SQL, in quotes unless it cannot be a keyword."""
    is_plain = re.fullmatch(r"_*[a-z][a-z0-9]*(_[a-z0-9]+)+|status|state|stage", name)
    is_keyword = re.match("(current|session|try|pivot|grouping|export|import)_", name)
    return name if is_plain and not is_keyword else identifier(name)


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


def action_names(wanted: dict[str, str], *, has_lost: bool) -> dict[str, str]:
    names = {re.sub("[^a-z0-9]+", "_", name.lower()).strip("_"): v for name, v in wanted.items()}
    usable = [item for item in names.items() if is_action_name(item[0]) and item[0] != "lost"]
    return dict(usable[: MAX_ACTIONS - 1 - has_lost])
