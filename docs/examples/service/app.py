"""A support chat as a web service: streamed replies, a refund that needs approval, busy threads.

Set OPENAI_BASE_URL, OPENAI_API_KEY and MODEL, then run `uvicorn app:api` in this folder.
docs/reference/service.md walks through it.
"""

import json
import os
from contextlib import aclosing

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from steploop.engine import (
    START,
    Command,
    GraphRecursionError,
    MessagesState,
    SqliteSaver,
    StateGraph,
    ThreadBusyError,
    interrupt,
)
from steploop.engine.llm import ChatOpenAI, ModelError
from steploop.tools import ToolNode, tool, tools_condition


@tool
def refund(order: str) -> str:
    """Refund an order."""
    if not interrupt(f"Refund order {order}?"):
        return "The refund was declined."
    return f"Order {order} is refunded."  # the side effect goes here, after the question


model = ChatOpenAI(os.environ["MODEL"]).bind_tools([refund])


async def assistant(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(assistant).add_node("tools", ToolNode([refund]))
builder.add_edge(START, "assistant").add_edge("tools", "assistant")
builder.add_conditional_edges("assistant", tools_condition)
graph = builder.compile(checkpointer=SqliteSaver("threads.db"))

api = FastAPI()


class Message(BaseModel):
    text: str


class Approval(BaseModel):
    id: str  # of the question, so that a second click cannot approve the next one
    approved: bool


@api.get("/threads/{thread}")
async def read_thread(thread: str):
    """Reading takes no lock, so it works while the thread is busy."""
    state = await graph.aget_state(config_of(thread))
    return {
        "messages": [[each.type, each.text] for each in state.values.get("messages", [])],
        "questions": {each.id: each.value for each in state.interrupts},
    }


@api.post("/threads/{thread}/messages")
async def send_message(thread: str, message: Message):
    if (await read_thread(thread))["questions"]:
        raise HTTPException(409, "Answer the waiting question first.")
    return await stream_run(thread, {"messages": [("user", message.text)]})


@api.post("/threads/{thread}/approvals")
async def send_approval(thread: str, approval: Approval):
    if approval.id not in (await read_thread(thread))["questions"]:
        raise HTTPException(404, "No such question is waiting.")
    return await stream_run(thread, Command(resume={approval.id: approval.approved}))


async def stream_run(thread: str, input):
    chunks = graph.astream(input, config_of(thread), stream_mode=["values", "messages", "updates"])
    try:
        # The first chunk is the state, sent once the thread is ours. So the status is known early.
        await anext(chunks)
    except ThreadBusyError:
        raise HTTPException(409, "This thread is still answering.") from None
    return StreamingResponse(events(chunks), media_type="text/event-stream")


async def events(chunks):
    async with aclosing(chunks):  # if the client hangs up, the run stops and its thread is free
        try:
            async for mode, chunk in chunks:
                if (
                    mode == "messages"
                    and chunk[1]["langgraph_node"] == "assistant"
                    and chunk[0].text
                ):
                    yield event(token=chunk[0].text)
                elif mode == "updates":
                    for question in chunk.get("__interrupt__", ()):
                        yield event(question=question.value, id=question.id)
        except (ModelError, GraphRecursionError):  # the status is sent, so this must be an event
            yield event(error="The model did not answer. Please try again.")


def event(**fields) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def config_of(thread: str):
    return {"configurable": {"thread_id": thread}}
