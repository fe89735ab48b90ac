"""The parent of all victims imports this, so that none of them pays for the frameworks' imports and first run."""

import asyncio
import gc
import tempfile
from pathlib import Path

from agents import Runner
from langchain_core.messages import HumanMessage
from pydantic_ai.messages import ModelMessagesTypeAdapter

from . import test_kills, test_langgraph  # noqa: F401
from .langgraph_rig import StateGraphRig
from .openai_agents_rig import OpenAIAgentsRig
from .pydantic_ai_rig import PydanticAIRig


async def warm_up(folder: Path) -> None:
    await StateGraphRig(folder).builder().compile().ainvoke({"messages": [HumanMessage("{a}")]})
    ModelMessagesTypeAdapter.validate_json((await PydanticAIRig(folder).agent().run("{a}")).all_messages_json())
    await Runner.run(OpenAIAgentsRig(folder).agent(), "{a}")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(warm_up(Path(folder)))
gc.freeze()
