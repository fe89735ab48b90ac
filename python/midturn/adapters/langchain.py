"""Steers an agent from LangChain's `create_agent`, which `LangGraphAdapter` runs."""

from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langgraph.runtime import Runtime

from .langgraph import steer

__all__ = ["SteeringMiddleware"]


class SteeringMiddleware(AgentMiddleware[Any, Any, Any]):
    """Adds the input that has arrived during the turn, before each call of the model that follows tools."""

    async def abefore_model(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Runs the `steer` node."""
        return await steer(state, runtime) or None
