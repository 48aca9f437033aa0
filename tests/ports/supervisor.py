"""A supervisor that routes by structured output to two workers, one of which fails over."""

from typing import Literal

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.errors import NodeError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel

llm = ChatOpenAI(model="gpt-4o")


class Router(BaseModel):
    """The worker to act next."""

    next: Literal["researcher", "coder", "FINISH"]


class State(MessagesState):
    next: str


@tool
def search(query: str) -> str:
    """Search the web."""
    return f"Three pages about {query}"


research_agent = create_agent(llm, tools=[search], system_prompt="You are a researcher.")


def supervisor(state: State) -> Command[Literal["researcher", "coder", "__end__"]]:
    messages = [{"role": "system", "content": "Choose a worker."}] + state["messages"]
    choice = llm.with_structured_output(Router).invoke(messages).next
    goto = END if choice == "FINISH" else choice
    return Command(goto=goto, update={"next": goto})


def researcher(state: State) -> Command[Literal["supervisor"]]:
    result = research_agent.invoke(state)
    report = HumanMessage(content=result["messages"][-1].content, name="researcher")
    return Command(update={"messages": [report]}, goto="supervisor")


def coder(state: State):
    print("coder tries")
    raise ConnectionError("the sandbox is down")


def apologise(state: State, error: NodeError) -> Command:
    report = HumanMessage(content=f"{error.node} failed: {error.error}", name="coder")
    return Command(update={"messages": [report]}, goto="supervisor")


builder = StateGraph(State)
builder.add_edge(START, "supervisor")
builder.add_node("supervisor", supervisor)
builder.add_node("researcher", researcher)
twice = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
builder.add_node("coder", coder, retry_policy=twice, error_handler=apologise)
graph = builder.compile()

for path, step in graph.stream({"messages": [("user", "search GDP")]}, subgraphs=True):
    for node, update in step.items():
        said = [(m.type, m.name, m.content) for m in update.get("messages", [])]
        print([part.split(":")[0] for part in path], node, update.get("next"), said)
