"""Who decides the next action: the built-in planner, or a model and all that it is told."""
