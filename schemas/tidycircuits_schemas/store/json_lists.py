"""The text that `json.dumps` gives a long column, made without a Python object for each value.

Digests are hashes of that text, and stores keep them, so it must be the same to the byte.
With the `json` module alone, the imports of `benchmarks/importing.py` take 1.2 to 1.9 times as
long, and exceed their limit.
"""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def json_list(column: pa.ChunkedArray) -> str:
    values = column.combine_chunks()
    if values.type == pa.float64() and not values.null_count and _arrow_prints_as_expected():
        items = _floats(values)
    elif values.type == pa.string() or pa.types.is_dictionary(values.type):
        codes = values.dictionary_encode()
        words = pa.array([json.dumps(word) for word in codes.dictionary.to_pylist()], pa.string())
        if len(words) == 1 and not codes.null_count:
            return f"[{', '.join(words.to_pylist() * len(codes))}]"
        items = words.take(codes.indices).fill_null("null")
    else:
        return json.dumps(values.to_pylist())
    as_one_list = pa.ListArray.from_arrays([0, len(items)], items)
    return f"[{pc.binary_join(as_one_list, ', ')[0].as_py()}]"


def _floats(values: pa.Array) -> pa.Array:
    """Both print the shortest digits, but Arrow has 0.000012 and 1e-7 for 1.2e-05 and 1e-07."""
    numbers = values.to_numpy()
    text = values.cast(pa.string())
    size = np.abs(numbers)

    def amend(chosen: np.ndarray[tuple[int, ...], np.dtype[np.bool_]], new: pa.Array) -> pa.Array:
        return pc.replace_with_mask(text, pa.array(chosen), new)

    padded = (size >= 1e-9) & (size < 1e-6)
    text = amend(padded, pc.replace_substring(text.filter(padded), "e-", "e-0"))

    small = (size >= 1e-6) & (size < 1e-4)
    digits = pc.ascii_ltrim(text.filter(small), "-0.")
    digits = pc.ascii_rtrim(pc.binary_replace_slice(digits, 1, 1, "."), ".")
    sign = pc.if_else(numbers[small] < 0, "-", "")
    exponent = pc.if_else(size[small] < 1e-5, "e-06", "e-05")
    text = amend(small, pc.binary_join_element_wise(sign, digits, exponent, ""))

    rest = ~(size < 1e9) | (numbers == np.trunc(numbers))
    spelt = json.dumps(numbers[rest].tolist())[1:-1].split(", ") if rest.any() else []
    return amend(rest, pa.array(spelt, pa.string()))


@cache
def _arrow_prints_as_expected() -> bool:
    """Arrow does not promise its way of printing, so a release that changes it is not used."""
    probes = [m * 10.0**e for e in range(-12, 18) for m in (1, -1.5, 1 / 3, 9.999999999999999)]
    return bool(_floats(pa.array(probes)).to_pylist() == [json.dumps(probe) for probe in probes])
