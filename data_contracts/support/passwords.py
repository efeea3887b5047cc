"""Takes the passwords out of database URLs, before they are stored or shown."""

import re
from urllib.parse import unquote

_SCHEME = r"\b[a-z][a-z0-9+.-]{0,40}://"
# Other schemes have colons and at signs in their paths, as in s3://bucket/12:00@utc.csv. A URL that
# was made a Path has lost a slash.
_DATABASE_SCHEME = (
    r"\b(?:postgres|mysql|mariadb|mssql|redshift|snowflake|oracle)[a-z0-9+]{0,20}://?"
)
_USER = r"[^\s:/?#]*"
_IS_NO_PORT = r"(?!\d+/[^@\s]*(?:\?\w+=|#))"
# An unescaped password may hold any character, so it runs to the last at sign before the host.
_IN_ONE_WORD = r"\S*?(?=@[^\s@/?#]*(?:[/?#][^\s@]*|/[^\s@]*(?:\?\w+=|#[\w.]*@\w*$)\S*)?(?:\s|$))"
_PAST_SPACES = r"(?!\d+(?:[/?#,\s]|$))(?:(?!://).)*?(?=@[^\s@]*(?:$|[/:?#][^\s@]*\s|\s[^@]*$))"
_IS_NOT_CUT_SHORT = r"(?!@[^\s/:?#]* [^\s/-]*@)"
_IN_AUTHORITY = re.compile(
    rf"(?P<user>{_DATABASE_SCHEME}{_USER}):{_IS_NO_PORT}"
    rf"(?P<password>{_IN_ONE_WORD}{_IS_NOT_CUT_SHORT}|{_PAST_SPACES})@"
    rf"|(?P<other_user>{_SCHEME}{_USER}):[^\s/]*@",
    re.IGNORECASE,
)
_URL = re.compile(rf"(?:{_DATABASE_SCHEME}|{_SCHEME})\S*", re.IGNORECASE)
# A value runs to the next parameter, or else to the #NAME or the quote that ends the URL.
_PARAMETER = re.compile(
    r"(?P<before>[?& ])(?P<name>(?:ssl)?password)=(?P<value>.*?)"
    r"""(?:(?P<after>&)(?=[a-z_]+=)|(?=\#[^#&]*$)|(?=['"][,)\]}]*$)|$)""",
    re.IGNORECASE,
)


def without_password(text: str) -> str:
    """Return the text with every URL's password taken out, from `user:password@` or `?password=`.

    What is left names the same database. Where unescaped characters leave in doubt where a password
    ends, too much is taken out rather than too little.
    """
    text = _URL.sub(lambda url: _split_parameters(url[0])[0], text)
    return _IN_AUTHORITY.sub(lambda found: f"{found['user'] or found['other_user']}@", text)


def split_passwords(url: str) -> tuple[str, dict[str, str]]:
    """Return a text that is one URL without its passwords, and those by their parameters' names."""
    url, passwords = _split_parameters(url)
    if (found := _IN_AUTHORITY.match(url)) and found["password"]:
        passwords.setdefault("password", unquote(found["password"]))
    return without_password(url), passwords


def _split_parameters(url: str) -> tuple[str, dict[str, str]]:
    passwords = {}
    while found := _PARAMETER.search(url):
        passwords[found["name"].lower()] = unquote(found["value"])
        separator = found["before"] if found["after"] else ""
        url = url[: found.start()] + separator + url[found.end() :]
    return url, passwords
