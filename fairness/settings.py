"""The base of every table in a plan."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Moderate = Annotated[float, Field(ge=1e-6, le=1e6)]
PositiveInt = Annotated[int, Field(gt=0)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known word, or else all of them."""
    options = list(known)
    nearest = difflib.get_close_matches(word.lower(), options, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(options)}."


class Settings(BaseModel):
    """Strict: a misspelt key or a quoted number is an error, never a silent default."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = cls.model_fields
            faults = [f"unknown key {k!r}. {suggestion(k, known)}" for k in table if k not in known]
            if faults:
                raise ValueError(" ".join(faults))
        return table
