"""Unchanged agents, given only OPENAI_BASE_URL and OPENAI_API_KEY. Usage: with_frameworks.py FRAMEWORK TASK

Each runs the task twice, whole and streamed, and prints the refunds that it made and its answer.
"""

import asyncio
import json
import sys

task, made = sys.argv[2], []


def refund(amount: int) -> str:
    """Refund an order."""
    made.append(amount)
    return "refunded"


async def openai_agents():
    from agents import Agent, Runner, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent = Agent(name="clerk", instructions="Help.", model="default", tools=[function_tool(refund)])
    yield (await Runner.run(agent, task)).final_output
    streamed = Runner.run_streamed(agent, task)
    async for _ in streamed.stream_events():
        pass
    yield streamed.final_output


async def langgraph():
    from langchain.agents import create_agent

    agent, asked = create_agent("openai:default", [refund]), {"messages": [("user", task)]}
    yield agent.invoke(asked)["messages"][-1].text
    chunks = [chunk async for chunk, _ in agent.astream(asked, stream_mode="messages")]
    yield "".join(chunk.text for chunk in chunks if chunk.type == "AIMessageChunk")


async def pydantic_ai():
    from pydantic import BaseModel
    from pydantic_ai import Agent

    agent = Agent("openai:default", tools=[refund])
    yield (await agent.run(task)).output
    async with agent.run_stream(task) as streamed:
        yield await streamed.get_output()

    class Order(BaseModel):
        item: str

    answered = await Agent("openai:default", output_type=Order).run(
        json.dumps({"steps": [[["final_result", {"item": "mug"}]]]})
    )
    assert answered.output == Order(item="mug")


async def main():
    async for answer in globals()[sys.argv[1]]():
        print(json.dumps([made, answer]))
        made.clear()


asyncio.run(main())
