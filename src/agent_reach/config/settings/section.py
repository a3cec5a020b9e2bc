"""What every section is made of."""

from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0, le=2**40)]
Count = Annotated[int, Meta(ge=0, le=2**40)]
Text = Annotated[str, Meta(min_length=1)]


class Section(Struct, kw_only=True, forbid_unknown_fields=True):
    """A mapping in which an unknown key is a fault."""
