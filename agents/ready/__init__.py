"""Three agents that are ready to use, each built on the ReAct agent."""
