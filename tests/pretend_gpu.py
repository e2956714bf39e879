"""A second device on the CPU, which refuses what CUDA would: tensors from both in one call."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)

_INDEXING = ("__getitem__", "__setitem__", "index_put", "index_put_")
_HOST_ONLY = ("numpy", "__array__")


def is_on_device(tensor):
    return getattr(tensor, "_on_device", False)


class PretendGpu(TorchFunctionMode):
    """Marks the tensors that are made on `DEVICE` or moved there, and all that is made of them."""

    n_calls = 0  # that gave a tensor on the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        values = tree_leaves((args, kwargs))
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        on_device = any(map(is_on_device, tensors))
        if on_device and name == "__get__" and function.__self__.__name__ == "device":
            return DEVICE

        named = [value for value in values if isinstance(value, torch.device)]
        if kwargs.get("device") is not None:
            named = [torch.device(kwargs["device"])]
        if named or name == "cpu":
            on_device = named == [DEVICE]
        elif name in ("to", "type_as"):
            on_device = is_on_device(tensors[-1])
        elif name == "copy_":
            on_device = is_on_device(args[0])
        elif on_device:
            _check(name, args, tensors)
        if on_device and any(isinstance(value, torch.Generator) for value in values):
            raise RuntimeError(f"{name} draws on the device with the host's generator")

        result = function(*args, **kwargs)
        if name in ("to", "cpu", "as_tensor") and tensors and is_on_device(tensors[0]) != on_device:
            result = result.clone()
        if on_device:
            for tensor in result if isinstance(result, tuple | list) else [result]:
                if isinstance(tensor, torch.Tensor):
                    tensor._on_device = True
                    self.n_calls += 1
        return result


def _check(name, args, tensors):
    if name in _HOST_ONLY:
        raise RuntimeError(f"{name} of a tensor on the device")
    if name in _INDEXING and is_on_device(args[0]):
        return  # indices, and values to assign, may come from the host
    if any(tensor.ndim and not is_on_device(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} mixes devices")
    if name.endswith("_") and not name.endswith("__") and not is_on_device(tensors[0]):
        raise RuntimeError(f"{name} mixes devices")
