"""A chatbot on SQLite that trims its prompt, sums up old turns in private, and streams tokens."""

import sqlite3

from langchain_core.messages import (
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    get_buffer_string,
    trim_messages,
)
from langchain_core.messages.ai import AIMessageChunk
from langchain_core.messages.utils import count_tokens_approximately
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.sqlite import SqliteStore

model = ChatOpenAI(model="gpt-4o-mini", temperature=0)
summariser = model.with_config(tags=[TAG_NOSTREAM])


class State(MessagesState):
    summary: str


def conversation(state: State):
    messages = trim_messages(
        [SystemMessage(f"Summary: {state.get('summary', 'none')[-40:]}"), *state["messages"]],
        strategy="last",
        token_counter=count_tokens_approximately,
        max_tokens=70,
        start_on="human",
        end_on=("human", "tool"),
        include_system=True,
    )
    return {"messages": model.invoke(messages)}


def summarise(state: State, config, *, store: BaseStore):
    summary = summariser.invoke(get_buffer_string(state["messages"])).content
    store.put(("summaries",), config["configurable"]["thread_id"], {"text": summary})
    old = [RemoveMessage(id=m.id) for m in state["messages"][:-2]]
    return {"summary": summary, "messages": old}


workflow = StateGraph(State)
workflow.add_node(conversation)
workflow.add_node(summarise)
workflow.add_edge(START, "conversation")
workflow.add_conditional_edges(
    "conversation", lambda state: "summarise" if len(state["messages"]) > 4 else END
)

with SqliteStore.from_conn_string(":memory:") as store:
    store.setup()
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    app = workflow.compile(checkpointer=saver, store=store)
    config = {"configurable": {"thread_id": "1"}}
    for text in ("hi, I am Bob", "I like trains", "and boats", "what do I like?"):
        for chunk, _ in app.stream(
            {"messages": [HumanMessage(text)]}, config, stream_mode="messages"
        ):
            if isinstance(chunk, AIMessageChunk):
                print(chunk.content, end="")
        print("\n", len(app.get_state(config).values["messages"]))
    print(store.get(("summaries",), "1").value)
