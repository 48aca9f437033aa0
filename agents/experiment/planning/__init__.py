"""The two planners: the built-in one, and a model with all that it is told.

builtin            the planner that needs no model
advisor            the planner that asks the model, and overrules it if it must
briefing, evidence the prompt, and the results that it shows
notes, toolbox     what SEARCH and USE_TOOL reach
"""
