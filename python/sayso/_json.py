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


encode = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":")).encode
encode_sorted = json.JSONEncoder(default=_plain, sort_keys=True).encode
readable = json.JSONEncoder(default=_plain, ensure_ascii=False).encode
