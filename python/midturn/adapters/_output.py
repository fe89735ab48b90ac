"""An agent's output as the text of a reply. All three frameworks bring Pydantic with them."""

from pydantic_core import to_json


def as_reply(output: object) -> str:
    """Text as it is, nothing for None, and anything else as JSON."""
    return (output or "") if isinstance(output, str | None) else to_json(output, fallback=str).decode()
