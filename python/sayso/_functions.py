"""A user's function as a hosted tool."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from ._actions import Json
from ._errors import Failed
from ._json import encode, encode_call


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        """A result has the fields that have defaults too."""
        is_in_result = self.mode == "serialization" and field["type"] != "typed-dict-field"
        return is_in_result or super().field_is_required(field, total)

    def decimal_schema(self, schema: Any) -> Json:
        return {"type": "number"}


class Function:
    def __init__(self, code: Callable[..., Any], fails: tuple[type[BaseException], ...], about: str | None):
        name = getattr(code, "__qualname__", "this callable")
        if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
            raise TypeError(
                f"{name} is a generator, which would run after its outcome is told; return a list"
            )
        self.code = code
        self.fails: tuple[type[BaseException], ...] = (Failed, *fails)
        try:
            self.signature = inspect.signature(code, eval_str=True)
        except NameError as error:
            raise TypeError(f"an annotation of {name} is not known in its module: {error}") from error
        fields: dict[str, Any] = {}
        for at, parameter in enumerate(self.signature.parameters.values()):
            if parameter.name in ("self", "cls") and at == 0:
                raise TypeError(f"{name} is a method; govern a bound one, as in gate.tool(NAME)(it.method)")
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{name} takes `{parameter}`, which policy cannot read; name each argument")
            kind = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, since pydantic keeps some names for itself.
            fields[f"argument_{at}"] = (Annotated[kind, pydantic.Field(alias=parameter.name)], default)
        try:
            self._arguments = pydantic.create_model("Arguments", **fields)
            schema = self._arguments.model_json_schema(schema_generator=_Schemas)
        except pydantic.PydanticUserError as error:
            raise TypeError(f"{name} takes an argument that has no JSON form: {error.message}") from error
        del schema["title"]
        self.definition: Json = {
            "description": about or inspect.getdoc(code) or "",
            "inputSchema": schema | {"additionalProperties": False},
        }
        self._result = pydantic.TypeAdapter[Any](Any)
        if self.signature.return_annotation is not self.signature.empty:
            try:
                self._result = pydantic.TypeAdapter(self.signature.return_annotation)
                schema = self._result.json_schema(mode="serialization", schema_generator=_Schemas)
                self.definition["outputSchema"] = schema
            except pydantic.PydanticUserError:
                pass  # It may return anything. Only a fact or a repeat needs JSON.

    def named(self, args: tuple[Any, ...], kwargs: Json) -> Json:
        return self.signature.bind(*args, **kwargs).arguments

    def complete(self, args: Mapping[str, Any]) -> Json | None:
        """Every argument, with the defaults, which policy must see too. None if they do not fit."""
        try:
            return self._values(self._arguments.model_validate(args))
        except pydantic.ValidationError:
            return None

    def bind(self, permitted: Json, values: Json | None) -> Callable[[], Any]:
        """The call with exactly the permit's arguments. Those left as sent are not validated twice."""
        kept = {name: value for name, value in (values or {}).items() if _is_same(value, permitted, name)}
        if len(kept) < len(self.signature.parameters):
            changed = {name: value for name, value in self._parse(permitted).items() if name not in kept}
            for name in (name for name, value in changed.items() if not _is_same(value, permitted, name)):
                raise Failed(
                    f"The call did not run: `{name}` would not be as it was checked. Give it exactly."
                )
            kept |= changed
        return self._call(kept)

    def bind_for_fact(self, args: Json) -> Callable[[], Any]:
        return self._call(self._parse(args))

    def _parse(self, args: Json) -> Json:
        try:
            return self._values(self._arguments.model_validate_json(encode(args)))
        except pydantic.ValidationError as error:
            faults = (f"`{'.'.join(map(str, it['loc']))}`: {it['msg']}" for it in error.errors())
            raise Failed(f"The call did not run. {'; '.join(faults)}") from error

    def _call(self, values: Json) -> Callable[[], Any]:
        bound = inspect.BoundArguments(self.signature, values)
        return functools.partial(self.code, *bound.args, **bound.kwargs)

    def restore(self, kept: Any) -> Any:
        """A result that was kept for a repeat, as the type that the function returns."""
        try:
            return self._result.validate_json(encode(kept))
        except pydantic.ValidationError:
            return kept

    def _values(self, validated: pydantic.BaseModel) -> Json:
        return dict(zip(self.signature.parameters, vars(validated).values(), strict=True))


def _is_same(value: Any, permitted: Json, name: str) -> bool:
    if name not in permitted:
        return False
    if type(value) in (str, int, bool, float):
        return bool(value == permitted[name])
    return bool(json.loads(encode_call(value)) == permitted[name])
