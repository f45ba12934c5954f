"""The runtime: it plans a pipeline, schedules its tasks and runs them. It knows ops by kind and trait alone."""
