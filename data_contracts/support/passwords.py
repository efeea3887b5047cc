"""Takes the passwords out of database URLs, before they are stored or shown."""

import re

_SCHEME = r"\b[a-z][a-z0-9+.-]{0,40}://"
# Other schemes have colons and at signs in their paths, as in s3://bucket/12:00@utc.csv.
_DATABASE_SCHEME = r"\b(?:postgres|mysql|mariadb|mssql|redshift|snowflake|oracle)[a-z0-9+]{0,20}://"
_USER = r"[^\s:/?#]*"
# An unescaped password may hold any character, so it runs to the last at sign before the next URL.
_UP_TO_LAST_AT = r"\S*@(?![^\s/:?#]* [^\s/-]*@)"
_UP_TO_AT_PAST_SPACES = (
    r"(?!\d+(?:[/?#,\s]|$))(?:(?!://).)*?@(?=[^\s@]*(?:$|[/:?#][^\s@]*(?:\s|$)|\s[^@]*$))"
)
_IN_AUTHORITY = re.compile(
    rf"({_DATABASE_SCHEME}{_USER}):(?:{_UP_TO_LAST_AT}|{_UP_TO_AT_PAST_SPACES})"
    rf"|({_SCHEME}{_USER}):[^\s/]*@",
    re.IGNORECASE,
)
_URL = re.compile(rf"{_SCHEME}\S*", re.IGNORECASE)
# A value runs to the next parameter, or else to the #NAME or the quote that ends the URL.
_PARAMETER = re.compile(
    r"""([?&])(?:ssl)?password=.*?(?:(&)(?=[a-z_]+=)|(?=\#[^#&]*$)|(?=['"][,)\]}]*$)|$)""",
    re.IGNORECASE,
)


def without_password(text: str) -> str:
    """Return the text with every URL's password taken out, from `user:password@` or `?password=`.

    What is left names the same database. Where unescaped characters leave in doubt where a password
    ends, too much is taken out rather than too little.
    """
    text = _URL.sub(lambda url: _without_parameter(url[0]), text)
    return _IN_AUTHORITY.sub(lambda found: f"{found[1] or found[2]}@", text)


def _without_parameter(url: str) -> str:
    while found := _PARAMETER.search(url):
        separator = found[1] if found[2] else ""
        url = url[: found.start()] + separator + url[found.end() :]
    return url
