"""Reads a spec's fields from a command line's `--set FIELD=VALUE`."""

from typing import Any

from gdfm.data_contracts.support.errors import GdfmError


def parse_fields(assignments: list[str]) -> dict[str, Any]:
    """Return the fields. A value is text, or YAML in brackets; `columns.NAME` sets one entry."""
    fields: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise GdfmError(
                f"--set {assignment!r} has no value. Write FIELD=VALUE, as in label_window=30d."
            )
        field, dot, entry = key.partition(".")
        section = fields.setdefault(field, {}) if dot else fields
        if not isinstance(section, dict) or (entry or field) in section:
            raise GdfmError(f"--set gives {key} twice. For a list, write [a, b].")
        is_yaml = text[:1] + text[-1:] in ("[]", "{}") and (not dot or field != "columns")
        section[entry or field] = _parse_yaml(key, text) if is_yaml else text
    return fields


def _parse_yaml(key: str, text: str) -> Any:
    import yaml  # every command imports this module, and few need YAML

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise GdfmError(
            f"--set {key}: write a list as [a, b], and a mapping as {{a: b}}."
        ) from None
