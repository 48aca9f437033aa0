"""Running a graph. Start at loop.py; task.py, run.py and driver.py complete a plain call."""
