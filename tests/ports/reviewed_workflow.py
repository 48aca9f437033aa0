"""A functional-API agent whose tool calls a person reviews, with its chat kept in `previous`."""

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph.message import add_messages
from langgraph.types import Command, RetryPolicy, StreamWriter, interrupt

model = ChatOpenAI(model="gpt-4o-mini")


@tool
def get_weather(location: str):
    """Get the weather of a place."""
    print("looking up", location)
    return f"Sunny in {location}"


@task(retry_policy=RetryPolicy(max_attempts=2))
def call_model(messages):
    return model.bind_tools([get_weather]).invoke(messages)


@task
def call_tool(tool_call: ToolCall):
    observation = get_weather.invoke(tool_call["args"])
    return ToolMessage(content=observation, tool_call_id=tool_call["id"])


def review(tool_call: ToolCall) -> ToolCall:
    answer = interrupt({"question": "Is this correct?", "args": tool_call["args"]})
    return tool_call if answer["action"] == "continue" else {**tool_call, "args": answer["data"]}


@entrypoint(checkpointer=InMemorySaver())
def agent(messages: list[BaseMessage], *, previous: list[BaseMessage], writer: StreamWriter):
    if previous is not None:
        messages = add_messages(previous, messages)
    response = call_model(messages).result()
    while response.tool_calls:
        for i, tool_call in enumerate(response.tool_calls):
            response.tool_calls[i] = review(tool_call)
        writer("reviewed")
        futures = [call_tool(tool_call) for tool_call in response.tool_calls]
        messages = add_messages(messages, [response, *[future.result() for future in futures]])
        response = call_model(messages).result()
    return entrypoint.final(value=response, save=add_messages(messages, response))


config = {"configurable": {"thread_id": "1"}}
for input in (
    [{"role": "user", "content": "get_weather Paris"}],
    Command(resume={"action": "update", "data": {"location": "Paris, Texas"}}),
    [{"role": "user", "content": "get_weather Oslo"}],
    Command(resume={"action": "continue"}),
):
    for step in list(agent.stream(input, config)):
        for name, result in step.items():
            if name == "__interrupt__":
                print(name, result[0].value)
            elif name != "__metadata__":
                print(name, result.type, result.content)

tokens = agent.stream([{"role": "user", "content": "thanks"}], config, stream_mode="messages")
print({(about["langgraph_node"], isinstance(token, AIMessage)) for token, about in tokens})
print(agent.get_state(config).values.content)
