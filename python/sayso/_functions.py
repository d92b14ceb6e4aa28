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
from ._json import encode


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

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
        self.signature = inspect.signature(code, eval_str=True)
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

    def complete(self, args: Mapping[str, Any]) -> tuple[Json, Json]:
        """The arguments to propose, and the objects that they stand for. Policy must see the defaults too.

        Arguments that do not fit are left for sayso to refuse and record.
        """
        try:
            validated = self._arguments.model_validate(args)
        except pydantic.ValidationError:
            return dict(args), {}
        return {**args, **validated.model_dump(by_alias=True)}, self._values(validated)

    def bind(self, permitted: Json, proposed: Json, values: Json) -> Callable[[], Any]:
        """The call with the permit's arguments. Those that sayso left alone are not validated twice."""
        sent = json.loads(encode(proposed))
        kept = {name: value for name, value in values.items() if permitted.get(name) == sent.get(name)}
        if len(kept) < len(self.signature.parameters):
            try:
                kept = self._values(self._arguments.model_validate_json(encode(permitted))) | kept
            except pydantic.ValidationError as error:
                faults = (f"`{'.'.join(map(str, it['loc']))}`: {it['msg']}" for it in error.errors())
                raise Failed(f"The call did not run. {'; '.join(faults)}") from error
        bound = inspect.BoundArguments(self.signature, kept)
        return functools.partial(self.code, *bound.args, **bound.kwargs)

    def restore(self, kept: Any) -> Any:
        """A result that was kept for a repeat, as the type that the function returns."""
        try:
            return self._result.validate_json(encode(kept))
        except pydantic.ValidationError:
            return kept

    def _values(self, validated: pydantic.BaseModel) -> Json:
        return dict(zip(self.signature.parameters, vars(validated).values(), strict=True))
