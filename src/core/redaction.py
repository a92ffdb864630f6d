"""Finding the secrets in a backend's options, and keeping them out of text."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"

# How the last word of a secret's name ends, as in `hf_token`, `apikey` and `session.authToken`.
_SECRET_NAME = re.compile(
    r"""(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookies?
        |(^|_|api|access|secret|private|licen[cs]e|auth)_?key
        |(^|_)(o?auth|bearer|creds|jwt|pat|pw|pwd))
    (_?(\d+|value|string|b64|base64|hex|json))?$""",
    re.VERBOSE,
)
_HARMLESS_NAME = re.compile(r"(^|_)((cache|sort|public)_key|(bos|eos|pad|unk|per)_token)$")
_SIGNATURE = re.compile(r"(?i)[?&](?:[\w-]+-)?sig(?:nature)?=([^\s&#]+)")  # of a signed URL
_USER = re.compile(r"://([^/\s]+)@")
_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([^\s\"',;]+)")
_PAIR = re.compile(  # as in a query, a connection string, a header or JSON
    r"""(?<![\w.-])([\w.-]+)(?:=|:\ +|["']\ *:\ *)
    (?=(?:"([^"]+)|'([^']+)|(?:(?:Bearer|Basic)\ +)?([^\s&;,"']+)))""",
    re.VERBOSE,
)
_SHORTEST = 4  # characters; a shorter value would match the numbers of any message
_DISTINCT = 8  # from this length on, a match is no accident

_hidden: set[str] = set()


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _secret_spans(text: str) -> list[tuple[int, int]]:
    spans = [
        found.span(1) for rule in (_USER, _SIGNATURE, _SCHEME) for found in rule.finditer(text)
    ]
    pairs = (found for found in _PAIR.finditer(text) if is_secret_name(found[1]))
    return spans + [found.span(found.lastindex or 0) for found in pairs]


def masked(text: str) -> str:
    """Return text without the credentials of its URLs, or any value after a secret's name."""
    parts, done = [], 0
    for start, end in sorted(_secret_spans(text)):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def secrets_of(options: Mapping[str, str]) -> frozenset[str]:
    """Return the secret values and parts of values, in each form that a message may give them."""
    found = {value for name, value in options.items() if is_secret_name(name)}
    found |= {value[start:end] for value in options.values() for start, end in _secret_spans(value)}
    found |= {part for whole in found for part in (*whole.splitlines(), whole.partition(":")[2])}
    forms = set(found)
    for text in found:
        forms |= {unquote(text), repr(text)[1:-1], ascii(text)[1:-1]}
        with suppress(UnicodeError):
            forms.add(quote(text, safe=""))
    return frozenset(form for form in forms if len(form.strip()) >= _SHORTEST)


def masked_options(options: Mapping[str, str]) -> dict[str, str]:
    """Return the options as they may be shown, which is the same whatever their secrets are."""
    repeated = [secret for secret in secrets_of(options) if len(secret) >= _DISTINCT]
    return {
        name: MASK if is_secret_name(name) else scrubbed(masked(value), repeated)
        for name, value in options.items()
    }


def variable_of(option: str) -> str:
    """Return the environment variable that holds the value of a masked option."""
    return "KERNELPROOF_" + re.sub(r"\W", "_", option, flags=re.ASCII).upper()


def why_unset(option: str) -> str:
    return f"the option {option} holds a secret; set {variable_of(option)} to its whole value"


def hide(secrets: Iterable[str]) -> None:
    """Have `scrubbed` remove these by default, in the process that runs their backend."""
    _hidden.update(secrets)


def scrubbed(text: str, secrets: Collection[str] = _hidden) -> str:
    """Return text with these secrets masked. It may be the end of a longer text."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) < _DISTINCT:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
            continue
        if text[:_DISTINCT] in secret:
            tails = (secret[start:] for start in range(len(secret) - _DISTINCT + 1))
            if tail := next(filter(text.startswith, tails), ""):
                text = MASK + text[len(tail) :]
        text = text.replace(secret, MASK)
    return text


def scrubbed_json(value: Any, secrets: Collection[str]) -> Any:
    """Return a JSON value with the secrets masked in each of its strings."""
    if isinstance(value, Mapping):
        return {scrubbed(key, secrets): scrubbed_json(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed_json(item, secrets) for item in value]
    return scrubbed(value, secrets) if isinstance(value, str) else value
