"""An agent that saves memories with a tool, and recalls them by meaning in another thread."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from langchain.chat_models import init_chat_model
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import OpenAIEmbeddings
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedStore, ToolNode, tools_condition
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore


@dataclass(kw_only=True)
class Context:
    user_id: str = "default"


@tool
async def upsert_memory(
    content: str, *, config: RunnableConfig, store: Annotated[BaseStore, InjectedStore()]
):
    """Save a fact about the user."""
    namespace = ("memories", config["configurable"]["user_id"])
    number = len(await store.asearch(namespace))
    await store.aput(namespace, key=str(number), value={"content": content})
    return f"Stored memory {number}"


llm = init_chat_model("openai:gpt-4o-mini", temperature=0)


async def call_model(state: MessagesState, runtime: Runtime[Context]) -> dict:
    query = str([m.content for m in state["messages"][-3:]])
    memories = await runtime.store.asearch(("memories", runtime.context.user_id), query=query)
    known = "\n".join(f"[{m.key}]: {m.value} (similarity: {m.score:.3f})" for m in memories)
    prompt = [{"role": "system", "content": f"<memories>{known}</memories>"}, *state["messages"]]
    return {"messages": [await llm.bind_tools([upsert_memory]).ainvoke(prompt)]}


builder = StateGraph(MessagesState, context_schema=Context)
builder.add_node(call_model)
builder.add_node("tools", ToolNode([upsert_memory]))
builder.add_edge(START, "call_model")
builder.add_conditional_edges("call_model", tools_condition)
builder.add_edge("tools", "call_model")
embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
store = InMemoryStore(index={"embed": embeddings, "dims": 64, "fields": ["content"]})
graph = builder.compile(checkpointer=MemorySaver(), store=store)
graph.name = "MemoryAgent"


async def main():
    turns = [("ada", "upsert_memory I like tea"), ("ada", "upsert_memory my cat is Tom")]
    turns += [("ada", "who is my cat"), ("bob", "who is my cat")]
    for thread, (user, text) in enumerate(turns):
        config = {"configurable": {"thread_id": thread, "user_id": user}}
        input = {"messages": [("user", text)]}
        async for state in graph.astream(
            input, config, context=Context(user_id=user), stream_mode="values"
        ):
            print(state["messages"][-1].type, state["messages"][-1].content)
    for item in store.search(("memories",)):
        print(item.namespace, item.key, item.dict()["value"])


asyncio.run(main())
