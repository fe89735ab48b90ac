"""Handlers for `AsyncQueue.serve` that run each turn in an agent framework.

Each framework has a module of its own, which needs that framework: `langgraph` (with `langchain` for `create_agent`),
`pydantic_ai` and `openai_agents`. This one has what they share, and needs none.
"""

from ._adapter import Adapter
from ._transcript import STOPPED, Decision

__all__ = ["STOPPED", "Adapter", "Decision"]
