"""Telling secrets from settings, and keeping them out of whatever is stored."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

REDACTED = "<redacted>"

# "token" and "key" count only as the last word: HF_TOKEN is a secret, max-num-batched-tokens is not.
_SECRET_NAME = re.compile(
    r"(?:^|[-_.]|(?-i:(?<=[a-z])(?=[A-Z])))(?:token|key|key_id|apikey|auth|authorization|cookie|pass|sig|signature)$"
    r"|secret|passw(?:or)?d|credential",
    re.IGNORECASE,
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]{1,2000}(?=@)")
# A name and its value inside a text: in a URL's query, a list of headers, or JSON.
_NAMED_VALUE = re.compile(r"""(?<![\w.-])([\w.-]{1,100}+)["']? ?[=:] ?["']?(?=([^"'&,;\r\n]{1,8192}))""")
# This mitigation's keys are tools' parameters, which may be called anything.
_TOOL_NAMES = "aliases"
# Anything shorter is a setting, such as FUSION_PASS=0, which has to be pinned.
_SHORTEST_SECRET = 6


def is_secret(name: str, value: object) -> bool:
    # A number under a name such as image_token is a token's id.
    may_be = isinstance(value, str) or (isinstance(value, int) and "pass" in name.lower())
    return may_be and len(str(value)) >= _SHORTEST_SECRET and bool(_SECRET_NAME.search(name))


def redacted(value: Any, name: str = "") -> Any:
    """A copy of nested settings, without their secrets."""
    if isinstance(value, Mapping):
        return {key: item if key == _TOOL_NAMES else redacted(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(*named) for named in _named_items(value, name)]
    if is_secret(name, value):
        return REDACTED
    return scrub(value, secret_values(value)) if isinstance(value, str) else value


def secret_values(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secret_values(item, key)
    elif isinstance(value, list | tuple):
        for named in _named_items(value, name):
            yield from secret_values(*named)
    elif is_secret(name, value):
        yield str(value)
    elif isinstance(value, str):
        yield from (found for key, found in _NAMED_VALUE.findall(value) if is_secret(key, found))


def _named_items(items: Iterable[Any], name: str) -> Iterator[tuple[Any, str]]:
    """In a list of arguments, each is named by the option before it."""
    for before, item in pairwise([name, *items]):
        yield item, before if isinstance(before, str) and before.startswith("--") else name


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    # The longest first, as one secret may begin with another.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, REDACTED)
    return _URL_CREDENTIALS.sub(REDACTED, text)


def without_credentials(url: str) -> str:
    """Without its user, password and query."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]
