"""The one `Loader` that hands batches to a trainer, and its adapters."""
