"""The base classes of all models, and helpers that explain why validation failed."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from broker.protocol import limits

VERSION = 1

Number = Annotated[int, Field(ge=0, le=limits.NUMBER)]
Note = Annotated[str, Field(max_length=limits.NOTE_CHARS)]
TicketId = Annotated[str, Field(pattern="^[0-9a-f]{24}$")]  # random, and chosen by the client
WallTime = Annotated[float, Field(ge=0, lt=2**37)]  # seconds since 1970

T = TypeVar("T")


class Model(BaseModel):
    """An immutable value. It ignores unknown fields, so that a newer sender is understood."""

    model_config = ConfigDict(
        frozen=True,
        extra="ignore",
        defer_build=True,  # a command builds only the few models that it uses
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class Message(Model):
    """A model that is sent as a whole message. Each subclass sets its own `type`."""

    sparse: ClassVar[bool] = False  # if true, null fields are left out when it is encoded
    for_clients: ClassVar[bool] = False  # if true, it is encoded as `new_values.py` describes

    v: int = VERSION
    type: str


class Section(BaseModel):
    """A table in a file that people write. An unknown key in it is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class MistakeAt(ValueError):
    """A model's own validator raises this to blame one of its fields, or a key within one."""

    def __init__(self, reason: str, *place: str) -> None:
        super().__init__(reason)
        self.place = place


def build_all(base: type[Model] = Model) -> None:
    """Builds each model that has been imported, without waiting for its first use.

    Before version 2.14, pydantic's `to_json` fails on a model that has been used only inside
    another model.
    """
    for model in base.__subclasses__():
        model.model_rebuild()
        build_all(model)


def as_text(kind: type[T], parse: Callable[[str], T]) -> GetPydanticSchema:
    """Annotates a field whose value is a `kind` in Python and a string in JSON."""

    def validate(value: Any) -> T:
        if isinstance(value, kind):
            return value
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise ValueError(f"expected a string, not {type(value).__name__}")
        return parse(str(value))

    return GetPydanticSchema(
        lambda _source, _handler: core_schema.no_info_plain_validator_function(
            validate,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                str, return_schema=core_schema.str_schema()
            ),
        )
    )


def first_problem(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    """Returns the location and the reason of the first error.

    The input is left out, because it may hold a secret.
    """
    problem = error.errors(include_url=False, include_input=False)[0]
    reason = problem["msg"].removeprefix("Value error, ")
    cause = problem.get("ctx", {}).get("error")
    within = cause.place if isinstance(cause, MistakeAt) else ()
    return problem["loc"] + within, reason[:1].lower() + reason[1:]


def explain(error: ValidationError) -> str:
    """Returns the first error as one line, such as `steps.0.command: the command is empty`."""
    place, reason = first_problem(error)
    return f"{'.'.join(map(str, place))[:200]}: {reason}" if place else reason


def quote(text: str) -> str:
    """Quotes a user's text for an error message: shortened, and with control codes escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
