"""What every mapping in the experiment file has in common."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from abtest.errors import InputError


def suggestion(word: str, valid: Iterable[str]) -> str:
    names = list(valid)
    close = [name for name in names if name.startswith(word.lower())]
    close += get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f'Did you mean "{close[0]}"?' if close else f"Valid here: {', '.join(names)}."


def one_of(kind: str, name: str | None, valid: Collection[str]) -> None:
    """Refuses a name that is given and is not valid."""
    if name is not None and name not in valid:
        raise InputError(f'there is no {kind} called "{name}"\n  {suggestion(name, valid)}')


def problem_at(key: str, message: str) -> PydanticCustomError:
    """An error that points at one key of the mapping under validation."""
    return PydanticCustomError("at_key", "{message}", {"key": key, "message": message})


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def expand(cls, value: Any) -> Any:
        """The mapping that a short form, such as a bare name, stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, value: Any) -> Any:
        value = cls.expand(value)
        if not isinstance(value, dict):
            return value
        for key in value:
            if key not in cls.model_fields:
                raise problem_at(key, f"unknown key\n  {suggestion(key, cls.model_fields)}")
        return {key: item for key, item in value.items() if item is not None}


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Integer = Annotated[int, BeforeValidator(_no_boolean)]
Number = Annotated[float, BeforeValidator(_no_boolean)]
Count = Annotated[Integer, Field(ge=1)]
Seconds = Annotated[Number, Field(gt=0)]
# Names become file names and MLflow keys.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
