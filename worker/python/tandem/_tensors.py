"""A model's tensors, sorted by how they travel."""

import ctypes
import gc
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn

from tandem import _shards
from tandem._errors import BadInput
from tandem._groups import parameters_of

# The attributes under which torch.compile and activation checkpointing keep the module they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
# Stored checkpoints have the statistics of up to this many values first.
_SMALL_STATISTIC = 16384
# The bound of ops::FlagNonFinite.
_LARGEST_VALUE = 1e30

# The parameters that are synchronised although nothing trains them yet: by default those that need
# a gradient; with True all, and with False none; or also these modules' and those of these names.
Thaws: TypeAlias = bool | Collection[str | nn.Module] | None


@dataclass
class Place:
    """Where the model keeps a tensor. A module may put a new one in a buffer's place at any time."""

    module: nn.Module
    attribute: str
    _last_seen: Tensor

    def look_up(self) -> Tensor | None:
        return self.module._parameters.get(self.attribute, self.module._buffers.get(self.attribute))

    @property
    def tensor(self) -> Tensor:
        """A removed tensor stays in use, so that the steps before its removal can be saved."""
        if (present := self.look_up()) is not None:
            self._last_seen = present
        return self._last_seen


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside any wrappers of torch.compile or DDP."""
    return [module for prefix, module in _modules(model, "", set()) if not prefix][-1]


def _modules(module: nn.Module, prefix: str, seen: set[int]) -> Iterator[tuple[str, nn.Module]]:
    seen.add(id(module))
    yield prefix, module
    parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    for name, child in module._modules.items():
        if child is not None and id(child) not in seen:
            wrapped = name in _WRAPPED or (parallel and name == "module")
            yield from _modules(child, prefix if wrapped else f"{prefix}{name}.", seen)


def places_in(
    model: nn.Module, also: Collection[str] = ()
) -> tuple[dict[str, Place], dict[str, Place]]:
    """The parameters, and the buffers that are stored or named in `also`, under the names that they
    have with no wrapper around any module. A tensor that is tied to an earlier one is left out."""
    parameters: dict[str, Place] = {}
    buffers: dict[str, Place] = {}
    seen = {id(None)}
    for prefix, module in _modules(model, "", set()):
        for found, tensors in ((parameters, module._parameters), (buffers, module._buffers)):
            for name, tensor in tensors.items():
                stored = name not in module._non_persistent_buffers_set or prefix + name in also
                if stored and id(tensor) not in seen:
                    seen.add(id(tensor))
                    found[prefix + name] = Place(module, name, tensor)
    return parameters, buffers


def other_optimizers(
    model: nn.Module, wrapped: torch.optim.Optimizer
) -> list[torch.optim.Optimizer]:
    """Those that train parameters which `wrapped` does not, in the order of the model's."""
    own = {id(parameter) for parameter in parameters_of(wrapped)}
    order = {
        id(p): i for i, p in enumerate(model.parameters()) if id(p) not in own and p.requires_grad
    }
    if not order:
        return []
    gc.collect()
    found = {}
    for each in gc.get_objects():
        # Wrappers around an optimizer have no groups of their own.
        if not (issubclass(type(each), torch.optim.Optimizer) and "param_groups" in vars(each)):
            continue
        if places := [order[id(p)] for p in parameters_of(each) if id(p) in order]:
            found[min(places)] = each
    return [found[first] for first in sorted(found)]


def _to_be_thawed(parameters: dict[str, Place], thaws: Thaws) -> set[str]:
    if isinstance(thaws, bool):
        return set(parameters) if thaws else set()
    names = {name for name, place in parameters.items() if place.tensor.requires_grad}
    for each in [thaws] if isinstance(thaws, str | nn.Module) else thaws or ():
        if isinstance(each, nn.Module):
            own = {id(parameter) for parameter in each.parameters()}
            found = {name for name, place in parameters.items() if id(place.tensor) in own}
        else:
            found = {name for name in parameters if f"{name}.".startswith(f"{each}.")}
        if not found:
            raise BadInput(f"`thaws` names {each}, which has no parameter of the model")
        names |= found
    return names


@dataclass
class Inventory:
    model: nn.Module
    # What the optimizers train or may come to, and the tensors that are averaged whenever they have changed.
    parameters: dict[str, Place]
    statistics: dict[str, Place]
    # Frozen parameters and the other buffers. They are sent to a worker whose own differ at the
    # start, and are watched for changes.
    constants: dict[str, Place]
    # Single whole numbers, such as batch norm's count of batches. A joiner always gets them.
    counts: dict[str, Place]
    # The constants that an optimizer would step if they had a gradient.
    frozen: dict[str, Tensor]

    @classmethod
    def of(
        cls,
        model: nn.Module,
        optimizers: list[torch.optim.Optimizer],
        averaged: Collection[str] | None,
        thaws: Thaws,
    ) -> "Inventory":
        found = cls(model, {}, {}, {}, {}, {})
        parameters, buffers = places_in(model, averaged or ())
        held = {id(parameter) for each in optimizers for parameter in parameters_of(each)}
        own = {id(place.tensor) for place in parameters.values()}
        if strays := [
            p for p in parameters_of(optimizers[0]) if p.requires_grad and id(p) not in own
        ]:
            raise BadInput(
                f"the optimizer has {len(strays)} parameter(s) that the model does not; put all that it trains in one nn.ModuleList"
            )
        to_be_thawed = _to_be_thawed(parameters, thaws) - set(averaged or ())
        for name, place in parameters.items():
            found._add_parameter(
                name,
                place,
                held=id(place.tensor) in held,
                thaws=name in to_be_thawed,
                averaged=name in (averaged or ()),
            )
        for name, place in buffers.items():
            buffer = place.tensor
            if name in averaged if averaged is not None else _can_be_averaged(buffer):
                found.statistics[name] = place
            else:
                is_count = buffer.numel() == 1 and not buffer.is_floating_point()
                (found.counts if is_count else found.constants)[name] = place
        for name in averaged or ():
            if (
                name not in found.statistics
                or not found.statistics[name].tensor.is_floating_point()
            ):
                raise BadInput(
                    f"`buffers` names {name}, which is no floating-point buffer or frozen parameter of the model"
                )
        if averaged is None:
            found.statistics = dict(
                sorted(
                    found.statistics.items(),
                    key=lambda item: item[1].tensor.numel() > _SMALL_STATISTIC,
                )
            )
        return found

    def _add_parameter(
        self, name: str, place: Place, *, held: bool, thaws: bool, averaged: bool
    ) -> None:
        parameter = place.tensor
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise BadInput(f"{name} has no values yet; load the model, or run it once, first")
        trained = (held and parameter.requires_grad) or (thaws and parameter.is_floating_point())
        if trained and not parameter.is_floating_point():
            raise BadInput(f"{name} is {parameter.dtype}, and only real floats can be trained")
        if trained and parameter.numel() > 0:
            self.parameters[name] = place
        else:
            (self.statistics if averaged else self.constants)[name] = place
        if held and not trained:
            self.frozen[name] = parameter

    @property
    def shared(self) -> dict[str, Place]:
        """What lies in the library's buffers, in their order."""
        return self.parameters | self.statistics

    def _wrapped_names(self) -> dict[int, str]:
        tensors = [*self.model.named_parameters(), *self.model.named_buffers()]
        return {id(tensor): name for name, tensor in tensors}

    def has_wrapped_constants(self) -> bool:
        names = self._wrapped_names()
        return any(names[id(place.tensor)] != name for name, place in self.constants.items())

    def constants_hash(self, *, plain_names: bool) -> int:
        """Checkpoints hold this hash."""
        digest = hashlib.sha256()
        names = self._wrapped_names()
        for plain_name, place in self.constants.items():
            name = plain_name if plain_names else names[id(place.tensor)]
            digest.update(f"{name} {list(place.tensor.shape)} {place.tensor.dtype}".encode())
            digest.update(bytes_of(place.tensor))
        return int.from_bytes(digest.digest()[:8], "little")


def _can_be_averaged(buffer: Tensor) -> bool:
    return (
        buffer.is_floating_point()
        and buffer.layout == torch.strided
        and buffer.numel() > 0
        and is_finite(buffer)
    )


def is_finite(tensor: Tensor) -> bool:
    """As the library counts it: a mask's largest negative number stands for infinity."""
    return bool((tensor.detach().float().abs() <= _LARGEST_VALUE).all())


def bytes_of(tensor: Tensor) -> bytes:
    host = _shards.whole(tensor).cpu().to_dense().contiguous()
    return bytes((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))
