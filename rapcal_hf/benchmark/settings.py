"""Validation of a recipe's keys, with errors in the recipe's own terms."""

import os
from collections.abc import Mapping
from typing import Annotated, Self, TypeAlias, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rapcal_hf.errors import InputError

Item = TypeVar("Item")
Some: TypeAlias = Annotated[list[Item], Field(min_length=1)]
Count: TypeAlias = Annotated[int, Field(ge=1, strict=True)]
Seed: TypeAlias = Annotated[int, Field(ge=0, strict=True)]
Fraction: TypeAlias = Annotated[float, Field(ge=0, le=1)]
# A file, a folder or a Hub id.
Name: TypeAlias = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, os.PathLike) else name)]


class Settings(BaseModel):
    """The base of every kind of recipe. A subclass's fields are its keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, protected_namespaces=())

    @classmethod
    def read(cls, config: Mapping[str, object]) -> Self:
        """Check a recipe's content, and name its first mistake.

        >>> class Dice(Settings):
        ...     throws: Count = 1
        >>> Dice.read({"throw": 2})
        Traceback (most recent call last):
        rapcal_hf.errors.InputError: The recipe has the unknown key 'throw'. It takes: throws.
        """
        try:
            return cls.model_validate({key: value for key, value in config.items() if key != "study"})
        except ValidationError as error:
            # A misspelt key is also a missing one, and the spelling is what to fix.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            if fault["type"] == "value_error":
                raise InputError(fault["msg"].removeprefix("Value error, ")) from error
            key, found = ".".join(map(str, fault["loc"])), fault["input"]
            known = "" if "." in key else f" It takes: {', '.join(cls.model_fields)}."
            messages = {
                "extra_forbidden": f"The recipe has the unknown key {key!r}.{known}",
                "unexpected_keyword_argument": f"The recipe has the unknown key {key!r}.",
                "missing": f"The recipe lacks `{key}`. See recipes/benchmarks for examples.",
                "list_type": f"Expected the recipe's `{key}` to be a list of one or more, found {found!r}.",
            }
            other = f"The recipe's `{key}` cannot be {found!r}. {fault['msg']}."
            raise InputError(messages.get(fault["type"], other)) from error
