"""The scheduler, which alone orders and retries the work of a run."""
