"""A stand-in for a GPU. Its tensors live on the CPU, and it refuses what a GPU would refuse."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
T = torch.Tensor
# These take tensors from both sides on a GPU too.
MIXING = {
    T.copy_,
    T.view_as,
    T.expand_as,
    T.reshape_as,
    torch._has_compatible_shallow_copy_type,
    T.data.__set__,
}
INDEXING = {T.__getitem__, T.__setitem__}


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_there", False)


def put_there(value):
    if isinstance(value, T):
        value.untyped_storage().is_there = True
    return value


class SecondDevice(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        tensors = [each for each in tree_leaves([arguments, keywords]) if isinstance(each, T)]
        there = [is_there(each) for each in tensors]
        if function == T.device.__get__:
            return DEVICE if there[0] else HOST
        if function in (T.numpy, T.__array__) and there[0]:
            raise TypeError("a tensor on the second device cannot be a NumPy array; use .cpu()")
        if function in (T.to, T.cpu):
            return self.moved(function, arguments, keywords, there[0])

        asked = keywords.get("device")
        goes_there = any(there) if asked is None else torch.device(asked) == DEVICE
        if asked is not None:
            keywords["device"] = HOST
        elif function in INDEXING and there[0]:
            pass  # Indices may be on the host.
        elif (
            function not in MIXING
            and any(there)
            and any(not a and b.ndim for a, b in zip(there, tensors, strict=True))
        ):
            raise RuntimeError(f"{getattr(function, '__name__', function)} mixes the two devices")
        result = function(*arguments, **keywords)
        if function in MIXING:
            return result
        self.operations += goes_there
        if (
            asked is not None
            and isinstance(result, T)
            and (any(result is each for each in tensors) or function is torch.as_tensor)
        ):
            result = result.clone()
        if goes_there:
            tree_map(put_there, tuple(result) if isinstance(result, tuple) else result)
        return result

    def moved(self, function, arguments, keywords, was_there):
        tensor, goes_there = arguments[0], was_there and function is T.to
        for each in [*arguments[1:], *keywords.values()]:
            if isinstance(each, T):
                goes_there = is_there(each)
            elif isinstance(each, str | torch.device):
                goes_there = torch.device(each) == DEVICE
        arguments, keywords = tree_map(
            lambda each: HOST if isinstance(each, torch.device) else each, (arguments, keywords)
        )
        result = function(*arguments, **keywords)
        if result is tensor and goes_there != was_there:
            result = result.clone()
        return put_there(result) if goes_there else result
