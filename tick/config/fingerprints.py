"""Tells whether declarations have changed, without parsing them."""

import json
from collections.abc import Mapping


def fingerprint(*declared: object) -> str:
    """Identifies declarations as they were typed, the same in every process."""
    from hashlib import blake2b

    try:
        text = json.dumps(declared, default=_as_typed)
    except TypeError:  # Some parameter has keys that JSON does not take.
        text = json.dumps(_with_text_keys(declared), default=_as_typed)
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _as_typed(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    has_fields = hasattr(value, "__dataclass_fields__") or hasattr(value, "model_dump")
    return _with_text_keys(vars(value)) if has_fields and hasattr(value, "__dict__") else str(value)


def _with_text_keys(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    return [_with_text_keys(item) for item in value] if isinstance(value, list | tuple) else value
