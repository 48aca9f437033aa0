"""What people run and read, and is no agent: the commands, the report and the token comparison."""
