"""A ReAct loop built by hand, with a guard that counts turns.

The scripted model would call its tool for ever. Put a ChatModel in its place to try a real one.
"""

import itertools

from steploop.engine import END, START, AIMessage, MessagesState, StateGraph
from steploop.engine.llm import ScriptedModel
from steploop.tools import ToolNode, tool, tools_condition

MAX_TURNS = 3


class State(MessagesState, total=False):
    turns: int


@tool
def square(x: int) -> int:
    """Square a number."""
    return x * x


replies = (AIMessage(tool_calls=[{"name": "square", "args": {"x": x}}]) for x in itertools.count(2))
model = ScriptedModel(replies).bind_tools([square])


def agent(state):
    return {"messages": [model.invoke(state["messages"])]}


def count(state):
    return {"turns": state["turns"] + 1}


def guard(state):
    return "give_up" if state["turns"] >= MAX_TURNS else "agent"


def give_up(state):
    return {"messages": [AIMessage(f"I stopped after {state['turns']} turns.")]}


graph = StateGraph(State)
graph.add_node(agent)
graph.add_node("tools", ToolNode([square]))
graph.add_node(count)
graph.add_node(give_up)
graph.add_edge(START, "agent")
graph.add_conditional_edges("agent", tools_condition)
graph.add_edge("tools", "count")  # the guard comes after the tools, so no call is left open
graph.add_conditional_edges("count", guard, ["agent", "give_up"])
graph.add_edge("give_up", END)

result = graph.compile().invoke({"messages": [("user", "List every square.")], "turns": 0})
for message in result["messages"]:
    message.pretty_print()
assert [m.text for m in result["messages"] if m.type == "tool"] == ["4", "9", "16"]
