from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from .langgraph_rig import CreateAgentRig, StateGraphRig
from .openai_agents_rig import OpenAIAgentsRig
from .pydantic_ai_rig import PydanticAIRig
from .rig import Rig


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(params=[StateGraphRig, CreateAgentRig, PydanticAIRig, OpenAIAgentsRig])
def kind(request: pytest.FixtureRequest) -> type[Rig]:
    found: type[Rig] = request.param
    return found


@pytest.fixture
async def rig(kind: type[Rig], tmp_path: Path) -> AsyncIterator[Rig]:
    rig = kind(tmp_path)
    async with rig.queue:
        yield rig
