"""A person rejects one call and edits the next.

Each step builds a new agent, as another process would: all that they share is the folder.
"""

import tempfile

from steploop.agents import create_react_agent
from steploop.engine import AIMessage, Command, JsonFileSaver
from steploop.engine.llm import ScriptedModel
from steploop.tools import tool

ordered = []


@tool
def order(item: str, grams: int) -> str:
    """Order a reagent."""
    ordered.append((item, grams))
    return f"Ordered {grams} g of {item}."


def ordering(item):
    return AIMessage(tool_calls=[{"name": "order", "args": {"item": item, "grams": 500}}])


model = ScriptedModel([ordering("palladium"), ordering("nickel"), "The nickel is on its way."])


def step(folder, input):
    agent = create_react_agent(
        model, [order], approve=["order"], checkpointer=JsonFileSaver(folder)
    )
    result = agent.invoke(input, {"configurable": {"thread_id": "supplies"}})
    if "__interrupt__" in result:
        print("Waiting for approval:", result["__interrupt__"][0].value)
    else:
        print(result["messages"][-1].text)


with tempfile.TemporaryDirectory() as folder:
    step(folder, {"messages": [("user", "Order a catalyst.")]})
    step(folder, Command(resume={"action": "reject", "reason": "Too expensive."}))
    step(folder, Command(resume={"action": "edit", "args": {"grams": 50}}))

assert ordered == [("nickel", 50)]
