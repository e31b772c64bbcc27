"""Masks the secrets in the parameters of built-in actions and in text, and puts them back after an edit."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from tick.errors import Invalid

MASK = "***"

_SHOWN_PARAMS = frozenset(
    "command cwd env_file stdin mailto run_env method body expect timeout sql values transaction".split()  # noqa: SIM905
)
"""Any other parameter is masked: a misspelt `header` in a row written by SQL holds a secret as well."""

_BY_NAME = ("env", "headers")
_SECRET_NAME = "(?i)pass|pwd|secret|token|key|auth|sig|cred|cookie|session|jwt|^(code|pw|sid)$"
_RANDOM = r"(?i)(?<![a-z0-9])(?=[a-z]*[0-9])(?=[0-9]*[a-z])[a-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SHORTEST_SECRET = 4  # anything shorter is found by chance in any text


# URLs


def _login(url: str) -> tuple[int, int]:
    """Where a URL's login begins and where its host does. They are equal if it has no login."""
    scheme = re.match(r"\s*[\w+.-]*:?/+", url)
    start = scheme.end() if scheme else 0
    authority = re.split("[/?#]", url[start:], maxsplit=1)[0]
    rest, host = url[start + len(authority) :], authority.rpartition("@")[2]
    address = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+)(:[0-9]{1,5})?", host)
    # A raw password may hold a slash, so that a later @ ends the login. An address such as host:8080/@me looks alike.
    explained = "@" not in re.sub(r"/@|[?&][^=&@]*=[^&]*", "", rest)
    numeric = re.fullmatch(r"(?i)(localhost|[0-9]+(\.[0-9]+){3}|\[.*\])(:[0-9]+)?", host)
    sure = address and (explained or numeric or (authority == host == address[1] and "." in host))
    return start, max(start, start + authority.rfind("@") + 1 if sure else url.rfind("@") + 1)


def _secret_spans(url: str) -> Iterator[tuple[str, int, int]]:
    """The place of each secret, under a label that it keeps when other parts of the URL are edited."""
    start, host = _login(url)
    if host > start:
        yield "login", start, host - 1
    query = re.compile("[?#]|$").search(url, host).start()  # type: ignore[union-attr]
    for segment in re.compile("(?<=/)[^/]+").finditer(url, host, query):
        if segment[0] == MASK or re.search(_RANDOM, segment[0]):  # as in the URL of a webhook
            yield "path", *segment.span()
    for pair in re.compile("(?<=[?#&;])(?:([^?#&;=]*)=)?([^&]+)").finditer(url, query):
        name, value = unquote(pair[1] or ""), unquote(pair[2])
        nested = re.search("://[^/]*@", value) or any(
            re.search(_SECRET_NAME, inner) for inner in re.findall("[?#&;]([^?#&;=]*)=", value)
        )
        if value == MASK or nested or re.search(_SECRET_NAME, name) or re.search(_RANDOM, value):
            yield f"query {name}", *pair.span(2)


def _replaced(url: str, texts: Iterable[str]) -> str:
    """The URL with these texts in place of its secrets."""
    pieces, done = [], 0
    for (_, start, end), text in zip(_secret_spans(url), texts, strict=False):
        pieces += [url[done:start], text]
        done = end
    return "".join(pieces) + url[done:]


def mask_web_url(url: str) -> str:
    """Hides the login, since a user name may be a token, and what looks secret in the path and the query."""
    return _replaced(url, iter(lambda: MASK, None))


def _origin(url: str) -> tuple[str, str]:
    start, host = _login(url)
    return url[:start].strip().lower(), re.split("[/?#]", url[host:])[0].strip().lower()


def _unmask_url(edited: str, stored: str) -> str:
    if edited.strip() == mask_web_url(stored).strip():
        return stored
    secrets: dict[str, list[str]] = {}
    for label, start, end in _secret_spans(stored) if _origin(edited) == _origin(stored) else ():
        secrets.setdefault(label, []).append(stored[start:end])
    spans = list(_secret_spans(edited))
    counts, texts = Counter(label for label, _, _ in spans), []
    # Where a label has gained or lost a place, nobody can tell which secret a mask stands for.
    known = {label: iter(values) for label, values in secrets.items() if len(values) == counts[label]}
    for label, start, end in spans:
        secret = next(known[label]) if label in known else MASK
        texts.append(secret if edited[start:end] == MASK else edited[start:end])
    return _replaced(edited, texts)


# Parameters


def _mask_name(name: str) -> str:
    """People write a whole `KEY=value` or `Header: value` where the name belongs."""
    return re.sub(r"(?s)([=:\s]).+", rf"\1{MASK}", name)


def _mask_param(name: str, value: Any) -> Any:
    if value is None or name in _SHOWN_PARAMS:
        return value
    if name in _BY_NAME and isinstance(value, Mapping):
        return {_mask_name(str(key)): MASK for key in value}
    if name == "url" and isinstance(value, str):
        return mask_web_url(value)
    if name == "database" and isinstance(value, str) and re.fullmatch(r"[\w\s-]*", value):
        return value
    return MASK


def mask_params(params: Any) -> Any:
    """The parameters of a command, a request or SQL, safe to show. They may be any JSON, as rows written by SQL are."""
    if not isinstance(params, Mapping):
        return params and MASK
    return {name: _mask_param(name, value) for name, value in params.items()}


def unmask_params(edited: Any, stored: Any) -> Any:
    """Parameters that were read masked and sent back, with the secrets that the masks stand for.

    Raises Invalid for a mask that stands for nothing. A secret never follows an edit to another host.
    """
    if not isinstance(edited, Mapping):
        return edited
    params, stored = dict(edited), dict(stored) if isinstance(stored, Mapping) else {}
    url, old_url = params.get("url"), stored.get("url")
    if isinstance(url, str) and isinstance(old_url, str):
        url = params["url"] = _unmask_url(url, old_url)
        if _origin(url) != _origin(old_url):
            stored.pop("headers", None)
    if isinstance(url, str) and MASK in url and url != old_url:
        raise _unknown_secret("url")
    for name in params.keys() - _SHOWN_PARAMS - {"url"}:
        value, old = params[name], stored.get(name)
        if name in _BY_NAME and isinstance(value, Mapping):
            old = old if isinstance(old, Mapping) else {}
            params[name] = {key: _unmask_value(f"{name} {_mask_name(key)}", value[key], old.get(key)) for key in value}
        else:
            params[name] = _unmask_value(name, value, old)
    return params


def _unmask_value(place: str, value: Any, stored: Any) -> Any:
    if isinstance(value, str) and value.split()[-1:] == [MASK]:  # also `Bearer ***`
        if stored is None or (value.strip() != MASK and value != stored):
            raise _unknown_secret(place)
        return stored
    return value


def _unknown_secret(place: str) -> Invalid:
    cause = "a mask stands for a stored secret only under the same name and for the same host"
    return Invalid(f"params: {place} holds {MASK}, and {cause}; type the value again", "params")


# Text


def secrets_of_request(url: str, headers: Mapping[str, str]) -> list[str]:
    """The texts to hide in a reply, which may quote its request."""
    parts = [url[start:end] for _, start, end in _secret_spans(url)]
    start, host = _login(url)
    if host > start:
        user, _, password = url[start : host - 1].partition(":")
        parts += [password or user, *[user] * bool(re.search(_RANDOM, user))]
    parts += [value.rpartition(" ")[2] for name, value in headers.items() if re.search(_SECRET_NAME, name)]
    return [*parts, *map(unquote, parts)]


def hide(text: str, secrets: Iterable[str | None]) -> str:
    """The text with a mask in place of each of these secrets."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return text


def scrub(text: str) -> str:
    """The text with each URL in it masked."""
    return re.sub(r"""://[^\s"<>]*[^\s"<>'),.]""", lambda found: mask_web_url(found[0]), text)
