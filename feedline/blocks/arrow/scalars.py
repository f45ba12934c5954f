"""Python's dates, times and durations as Arrow's types, which are named as Arrow prints them."""

import datetime
from typing import Any

import pyarrow as pa

TIMES = (datetime.date, datetime.time, datetime.timedelta)


def time_type(name: str) -> pa.DataType:
    """The type that prints as `name`, such as "date32[day]" or "timestamp[us, tz=UTC]"."""
    naive, _, zone = name[:-1].partition(", tz=")
    kind = pa.type_for_alias(naive + "]")
    return pa.timestamp(kind.unit, zone) if zone else kind


def time_scalar(value: Any) -> pa.Scalar:
    """One of `TIMES` in a type that gives it back. Those of pandas may count nanoseconds."""
    try:
        name = str(pa.scalar(value).type)
        scalar = pa.scalar(value, time_type(name.replace("[us", "[ns") if getattr(value, "unit", "") == "ns" else name))
        if scalar.as_py() == value:
            return scalar
    except (pa.ArrowException, TypeError, ValueError, KeyError, OverflowError):
        pass
    raise ValueError(f"the time {value!r}, for which Arrow has no type. Turn it into text first")
