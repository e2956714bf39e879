"""Pickles and `torch.save` files, read as data.

The opcodes are interpreted here, so nothing that a file names is ever imported or called. The few
names that circuit files use stand for plain containers and arrays, and any other is refused.
"""

import io
import math
import pickle
import pickletools
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidycircuits_schemas.errors import InputError
from tidycircuits_schemas.reading.limits import MAX_EDGES, MAX_VALUES

_OUR_KEYS = "tidycircuits.json"  # a member that we add to an archive, and that torch does not read
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_KEY_PARTS = 100
_INDEX = "TorchIndex"  # of whichever module: ACDC has moved the class, and its forks have too
_DTYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Bool": "u1"}
_DTYPES |= {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
_STORAGES = {f"torch.{name}Storage": np.dtype(code) for name, code in _DTYPES.items()}
_LITERALS = ("INT", "LONG", "FLOAT", "UNICODE", "STRING", "BYTES", "BYTEARRAY")
_CONSTANTS: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_TUPLE": tuple,
}
_SIGNS_OF_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


class _Refused(Exception):
    """The file names something that is not plain data."""


@dataclass(frozen=True)
class _Name:
    text: str


@dataclass(eq=False)
class _Storage:
    dtype: np.dtype[Any]
    data: bytes = b""  # filled once the pickle has been read


@dataclass(frozen=True, eq=False)
class Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def values(self) -> NDArray[np.float64]:
        size = self.storage.dtype.itemsize
        if math.prod(self.shape) > 4 * MAX_EDGES:  # a matrix also has entries for backward edges
            raise InputError(f"a tensor is limited to {4 * MAX_EDGES:,} values")
        try:
            strides = [size * stride for stride in self.strides]
            view: NDArray[Any] = np.ndarray(
                self.shape, self.storage.dtype, self.storage.data, size * self.offset, strides
            )
        except (ValueError, TypeError, OverflowError):
            raise InputError("a tensor's data are cut short or damaged") from None
        if view.dtype == np.uint16:  # bfloat16 is the upper half of a float32
            view = (view.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(invalid="ignore"):
            return view.astype(np.float64)


@dataclass(eq=False)
class Index:
    """What is kept of ACDC's `TorchIndex`."""

    parts: Any = None


def read_pickle(path: Path, members: list[str] | None) -> tuple[Any, bytes | None]:
    """The value in a plain pickle, or in the archive of these `members`, and our keys beside it."""
    try:
        if members is None:
            return _plain_or_legacy(path.read_bytes()), None
        (main,) = (name for name in members if name.endswith("/data.pkl"))
        folder = main.removesuffix("data.pkl")
        with zipfile.ZipFile(path) as archive:
            machine = _Machine(archive.read(main))
            value = machine.run()
            for key, storage in machine.storages.items():
                storage.data = archive.read(f"{folder}data/{key}")
            if folder + _OUR_KEYS in members:
                return value, archive.read(folder + _OUR_KEYS)
            return value, None
    except _Refused as name:
        raise InputError(
            f"{path}: this pickle needs {str(name)[:80]!r}, and code is never run from a data "
            "file. If you trust it, load it in Python and save its scores as a dict of plain "
            "tensors with torch.save"
        ) from None
    except _SIGNS_OF_DAMAGE as error:
        cause = ascii(str(error)[:100])
        raise InputError(f"{path}: not a readable pickle or torch file ({cause})") from None


def _plain_or_legacy(content: bytes) -> Any:
    """Torch's old layout is five pickles and then the storages. A pickled tensor holds one."""
    machine = _Machine(content)
    value = machine.run()
    if not (isinstance(value, int) and value == _LEGACY_MAGIC):
        return value
    _version, _system, value, keys = (machine.run() for _ in range(4))
    for key in keys:
        storage = machine.storages[key]
        count = int.from_bytes(machine.file.read(8), "little")
        storage.data = machine.file.read(count * storage.dtype.itemsize)
    return value


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> Tensor:
    numbers = [offset, *shape, *strides]
    if not isinstance(storage, _Storage) or any(type(n) is not int or n < 0 for n in numbers):
        raise ValueError("a tensor has no proper layout")
    return Tensor(storage, offset, tuple(shape), tuple(strides))


_MEANINGS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda: {},
    "collections.defaultdict": lambda *_: {},
    "builtins.dict": lambda: {},
    "eap.graph.GraphConfig": lambda: {},
    "builtins.slice": lambda *_: None,
    "__builtin__.slice": lambda *_: None,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": _plain_or_legacy,
    _INDEX: lambda: Index(),
}


class _Machine:
    """The part of pickle's stack machine that builds data."""

    def __init__(self, content: bytes) -> None:
        self.file = io.BytesIO(content)
        self.storages: dict[str, _Storage] = {}

    def run(self) -> Any:
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[int, Any] = {}

        def pop(n: int | None = None) -> list[Any]:
            """The last `n` values, or those since the last mark."""
            start = marks.pop() if n is None else len(stack) - n
            values = stack[start:]
            del stack[start:]
            return values

        for step, (opcode, argument, _) in enumerate(pickletools.genops(self.file)):
            if step > MAX_VALUES:
                raise ValueError(f"pickles are limited to {MAX_VALUES:,} values")
            name = opcode.name
            match name:
                case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[int(argument or 0)])
                case "MARK":
                    marks.append(len(stack))
                case "TUPLE":
                    stack.append(tuple(pop()))
                case "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(pop(int(name.removeprefix("TUPLE")))))
                case "APPEND" | "APPENDS":
                    items = pop(1 if name == "APPEND" else None)
                    stack[-1].extend(items)
                case "SETITEM" | "SETITEMS":
                    items = pop(2 if name == "SETITEM" else None)
                    stack[-1].update(zip(map(_key, items[::2]), items[1::2], strict=True))
                case "GLOBAL":
                    stack.append(_known(str(argument).replace(" ", ".")))
                case "STACK_GLOBAL":
                    stack.append(_known(".".join(pop(2))))
                case "REDUCE" | "NEWOBJ":
                    maker, arguments = pop(2)
                    stack.append(_MEANINGS[maker.text](*arguments))
                case "BUILD":
                    state = stack.pop()
                    if isinstance(stack[-1], Index):
                        stack[-1].parts = state["hashable_tuple"]
                case "BINPERSID":
                    _, kind, key, *_ = stack.pop()
                    storage = self.storages.setdefault(_key(key), _Storage(_STORAGES[kind.text]))
                    stack.append(storage)
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case _ if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name]())
                case _ if any(word in name for word in _LITERALS):
                    stack.append(argument)
                case _:
                    raise _Refused(f"the opcode {name}")
        return stack.pop()


def _known(name: str) -> _Name:
    if name.endswith(f".{_INDEX}"):
        return _Name(_INDEX)
    if name not in _MEANINGS and name not in _STORAGES:
        raise _Refused(name)
    return _Name(name)


def _key(key: Any) -> Any:
    """Hashing a tuple has no limit of its own, on depth or on parts that are shared."""
    parts = [key]
    for part in parts:
        if isinstance(part, tuple):
            parts += part
        if len(parts) > _MAX_KEY_PARTS:
            raise ValueError("a key is nested too deeply")
    return key


def torch_archive(arrays: Mapping[str, NDArray[np.floating[Any]]], our_keys: bytes) -> bytes:
    """What `torch.save` writes for a dict of float32 or float64 tensors, made without torch.

    The opcodes: c names a global, ( and t enclose a tuple, Q is a storage and R is a call;
    ) and } are an empty tuple and dict, and u fills the dict.
    """
    members = {"version": b"3\n", "byteorder": b"little", _OUR_KEYS: our_keys}
    items = b""
    for i, (name, array) in enumerate(arrays.items()):
        kind = "Float" if array.dtype == np.float32 else "Double"
        members[f"data/{i}"] = array.astype(_DTYPES[kind]).tobytes()
        storage_class = b"ctorch\n%bStorage\n" % kind.encode()
        storage_key = _opcodes("storage") + storage_class + _opcodes(str(i), "cpu", array.size)
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        layout = _opcodes(0, array.shape, strides, False)  # the last is `requires_grad`
        no_hooks = b"ccollections\nOrderedDict\n)R"
        arguments = b"(%btQ" % storage_key + layout + no_hooks
        items += _opcodes(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(%btR" % arguments
    members["data.pkl"] = pickle.PROTO + b"\x02}(%bu" % items + pickle.STOP

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return buffer.getvalue()


def _opcodes(*values: object) -> bytes:
    """Plain values as parts of a larger pickle: without the protocol's mark and the final stop."""
    return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)
