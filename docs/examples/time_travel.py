"""Go back to an earlier step, change the state there, and run on. Both endings are kept."""

from typing import TypedDict

from steploop.engine import START, InMemorySaver, StateGraph


class Recipe(TypedDict, total=False):
    guests: int
    grams: int
    shopping: str


def scale(recipe: Recipe) -> Recipe:
    return {"grams": 125 * recipe["guests"]}


def shop(recipe: Recipe) -> Recipe:
    return {"shopping": f"{recipe['grams']} g of pasta"}


builder = StateGraph(Recipe).add_sequence([scale, shop]).add_edge(START, "scale")
app = builder.compile(checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "dinner"}}

print(app.invoke({"guests": 4}, thread)["shopping"])
first_ending = app.get_state(thread)

before_scaling = next(past for past in app.get_state_history(thread) if past.next == ("scale",))
fork = app.update_state(before_scaling.config, {"guests": 6})
print(app.invoke(None, fork)["shopping"])

assert app.get_state(thread).values["grams"] == 750
assert app.get_state(first_ending.config).values["grams"] == 500
