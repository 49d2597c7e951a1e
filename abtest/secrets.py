"""Telling secrets from settings, and keeping them out of whatever is stored."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

REDACTED = "<redacted>"

# "token" and "key" count only as the last word: HF_TOKEN is a secret, max-num-batched-tokens is not.
_SECRET_NAME = re.compile(
    r"(?:^|[-_.])(?:token|key|apikey|auth|authorization|cookie|pass)$|secret|passw(?:or)?d|credential", re.I
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]{1,2000}(?=@)")
# Anything shorter is a setting, such as FUSION_PASS=0, which has to be pinned.
_SHORTEST_SECRET = 6


def is_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name) is not None


def redacted(value: Any) -> Any:
    """A copy of nested settings, without secret values or the credentials inside URLs."""
    if isinstance(value, Mapping):
        return {name: REDACTED if is_secret(name, item) else redacted(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return _URL_CREDENTIALS.sub(REDACTED, value) if isinstance(value, str) else value


def secret_values(settings: Mapping[str, Any]) -> list[str]:
    found = []
    for name, value in settings.items():
        if isinstance(value, Mapping):
            found += secret_values(value)
        elif is_secret(name, value):
            found.append(value)
    return found


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, REDACTED)
    return _URL_CREDENTIALS.sub(REDACTED, text)


def without_credentials(url: str) -> str:
    """Without its user, password and query."""
    return re.sub(r"(?<=://)[^/]*@", "", url).partition("?")[0]
