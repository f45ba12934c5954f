"""Where ops run: the planner, the scheduler and the two hosts. Nothing here knows a transform by name."""
