"""The frames that a caller may hand us: those of Polars, pandas and Arrow."""

from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from tidycircuits_schemas.errors import InputError


@runtime_checkable
class ArrowStream(Protocol):
    """What they have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def is_frame(data: object) -> bool:
    return _is_lazy(data) or isinstance(data, ArrowStream)


def arrow_table(frame: Any, name: str) -> pa.Table:
    """Of pandas, a NaN becomes null, and the index is kept only if it has a name."""
    try:
        rows = pa.table(frame.collect() if _is_lazy(frame) else frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = " ".join(map(str, error.args))[:300]
        raise InputError(f"{name}: not a table with one type in each column ({cause})") from None
    return rows.drop_columns([c for c in rows.column_names if c.startswith("__index_level_")])


def _is_lazy(data: object) -> bool:
    return all(hasattr(type(data), name) for name in ("collect", "collect_schema"))
