"""Leaves out the orders whose status says that nothing was sold, and points at doubtful ones."""

import polars as pl

from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft, inline
from gdfm.pipelines.draft_spec.names import named, ranked, sql_name
from gdfm.pipelines.draft_spec.sample import Sample

_STATUS = r"status|state$|approval|validation|(payment|transaction|charge)(result|outcome)"
_OF_AN_ORDER = (
    r"^(order|payment|transaction|txn|charge|financial|purchase|sale|conv(ersion)?|booking|action"
    r"|commission|approval|validation|invoice)*(status|state|result|outcome)?$"
)
_VOID = (
    r"reject|cancel|declin|denied|void|fraud|invalid|fail|chargeback|revers|disapprov|refund|return"
    r"|unsuccess|refused"
)
_NO_SALE = (
    r"^(order|payment|transaction|charge|card|wc)?(fail(ed|ure)?|declined|rejected|denied|refused"
    r"|void(ed)?|cancell?ed|disapproved|unsuccessful|fraud(ulent)?|invalid)(by.*|payment|order)?$"
)
_OF_A_SUBSCRIPTION = r"^(in)?active|trial|pastdue|paused|churn"
_FEW_VALUES = 20


def judge_statuses(
    log: Sample, is_conversion: pl.Series, draft: Draft, clicks: Sample | None = None
) -> None:
    """Look at each status of the conversions. `clicks` are those of other files, if any."""
    stated = f"{draft.given.get('where')} {draft.given.get('columns')}".lower()
    field = "columns" if draft.values["shape"] == "clicks" else "where"
    for name in ranked(log.names, _STATUS):
        if name.lower() in stated or name == log.find(draft.behaviour):
            continue
        cells = log.clean(name).str.to_lowercase()
        values = cells.filter(is_conversion).drop_nulls()
        distinct = values.unique().sort().to_list()
        if len(distinct) > _FEW_VALUES or not (void := ranked(distinct, _VOID)):
            continue
        of_clicks = [clicks.clean(name).str.to_lowercase()] if clicks and clicks.find(name) else []
        of_clicks += [cells.filter(~is_conversion)] if draft.values["shape"] == "events" else []
        # `where` would take such clicks out too.
        plain = [
            value
            for value in _plainly_unsold(name, distinct, draft)
            if not any((others == value).any() for others in of_clicks)
        ]
        if draft.given.get(field) == "" or values.is_in(plain).sum() == is_conversion.sum():
            plain = []
        if plain:
            counted = _counted(values, plain, is_conversion)
            if _leave_out(name, plain, f"Guessed: {counted}, and so are no sales.", draft):
                draft.spent[name] = "it is the order's status, which is not known at click time"
                draft.check(
                    f"Check {name}: {counted}, and are left out. To count them, give `{field}` "
                    "as empty."
                )
                void = [value for value in void if value not in plain]
        if void:
            _offer(name, void, _counted(values, void, is_conversion), field, draft)


def _plainly_unsold(name: str, values: list[str], draft: Draft) -> list[str]:
    if not named([name], _OF_AN_ORDER):
        return []
    # A subscription that ends was sold, and a refund's own row or time takes a sale back.
    was_sold = named(values, _OF_A_SUBSCRIPTION) or {"refund", "refund_time"} & draft.values.keys()
    return ranked(values, _NO_SALE, unless=names.TAKEN_BACK if was_sold else "$^")


def _counted(statuses: pl.Series, values: list[str], is_conversion: pl.Series) -> str:
    return (
        f"{statuses.is_in(values).sum():,} of {is_conversion.sum():,} conversions that were read "
        f"are {' or '.join(values)}"
    )


def _is_kept(name: str, values: list[str]) -> str:
    cell = f"lower(trim({sql_name(name)}))"
    return " and ".join(f"{cell} is distinct from {literal(value)}" for value in values)


def _conversion_if(condition: str, draft: Draft) -> tuple[str, str]:
    """Return the conversion's column, and SQL that blanks it, so that the click itself stays."""
    when = draft.values.get("conversion_time") or draft.values["conversion_delay"]
    so_far = (draft.values.get("columns") or {}).get(when, sql_name(when))
    return when, f"case when {condition} then {so_far} end"


def _leave_out(name: str, values: list[str], note: str, draft: Draft) -> bool:
    """Return whether it could be done, which it cannot in a column that the user computes."""
    if draft.values["shape"] != "clicks":
        draft.require(_is_kept(name, values), note)
        return True
    when, sql = _conversion_if(_is_kept(name, values), draft)
    draft.compute(when, sql, note)
    return bool(draft.values["columns"].get(when) == sql)


def _offer(name: str, values: list[str], counted: str, field: str, draft: Draft) -> None:
    is_kept = _is_kept(name, values)
    entry = dict([_conversion_if(is_kept, draft)]) if field == "columns" else is_kept
    how = f"add this to the drafted `{field}`" if field in draft.values else "use this field"
    draft.gap()
    draft.check(f"Check {name}: {counted}, and count like the others. To leave them out, {how}:")
    draft.offer(f"{field}: {inline(entry)}")
