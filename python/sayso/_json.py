"""Python values as JSON."""

import dataclasses
import json
from decimal import Decimal
from typing import Any


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        # Policy compares numbers, not strings.
        if value.is_finite() and value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) != value:
            raise ValueError("a Decimal must be finite, and have at most 15 significant digits")
        return float(value)
    if isinstance(value, set | frozenset):
        # In one order in every process, so that an approval is found again.
        return sorted(value, key=encode)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    import pydantic
    import pydantic_core

    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True)
    return pydantic_core.to_jsonable_python(value)


def _whole(value: Any) -> Any:
    """For an argument. Whatever a model's own dump would hide or alter, policy must still see."""
    import pydantic

    if hasattr(value, "get_secret_value"):
        raise TypeError("a secret type would hide an argument; use `str`, with `secret = true` in the config")
    if isinstance(value, pydantic.RootModel):
        return value.root
    if isinstance(value, pydantic.BaseModel):
        fields = type(value).model_fields
        aliases = {
            name: it.validation_alias for name, it in fields.items() if isinstance(it.validation_alias, str)
        }
        return {aliases.get(name, name): member for name, member in value}
    return _plain(value)


encode = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":")).encode
encode_call = json.JSONEncoder(default=_whole, allow_nan=False, separators=(",", ":")).encode
readable = json.JSONEncoder(default=_plain, ensure_ascii=False).encode
