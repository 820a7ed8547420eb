"""All the optimizers that train a worker's model, with what they gain in mid-job: more parameter
groups, and the state that a checkpoint or another worker has for them."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tandem import _groups, _plain, _schedule_free, _shards
from tandem._errors import BadInput
from tandem._schedules import Schedules
from tandem._site import Site
from tandem._tensors import Inventory, other_optimizers
from tandem._weight_copies import WeightCopies


class OptimizerEntry:
    """One optimizer. Its `add_param_group` is replaced while it is in the job."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, inventory: Inventory, site: Site, *, late: bool
    ) -> None:
        self.optimizer = optimizer
        self._inventory = inventory
        self._site = site
        self.schedules = Schedules(optimizer, is_scheduled=late)
        self.copies = WeightCopies(optimizer)
        self._first_groups = len(optimizer.param_groups)
        # The parameters of groups that it has from another worker, and that the loop may yet add.
        self._adopted: set[int] = set()
        # The groups and the state that have been loaded, and that it does not have yet.
        self._pending: tuple[list[dict[str, Any]], dict[int, Any] | None] | None = None
        # Stands for the state while a step that evaluates its closure several times is under way.
        self.state_before_step: dict[str, Any] | None = None
        self._note_parameters()
        vars(optimizer)["add_param_group"] = self._add_param_group

    def release(self) -> None:
        vars(self.optimizer).pop("add_param_group", None)

    def _note_parameters(self) -> None:
        held = {id(parameter) for parameter in _groups.parameters_of(self.optimizer)}
        places = self._inventory.parameters.values()
        # Its parameters' places among the inventory's.
        self.indices = {i for i, place in enumerate(places) if id(place.tensor) in held}
        for name, place in self._inventory.constants.items():
            if id(place.tensor) in held:
                self._inventory.frozen[name] = place.tensor

    def _add_param_group(self, group: dict[str, Any]) -> None:
        given = group["params"]
        items = [given] if isinstance(given, Tensor) else list(given)
        tensors = [item[1] if isinstance(item, tuple) else item for item in items]
        if tensors and {id(each) for each in tensors} <= self._adopted:
            self._adopted -= {id(each) for each in tensors}
            return
        self._site.reshard()
        own = {id(parameter) for parameter in self._inventory.model.parameters()}
        if any(id(each) not in own for each in tensors):
            raise BadInput(
                "the new group has parameters that the model does not; put all that is to be trained in one nn.ModuleList, before making the tandem.Optimizer"
            )
        group["params"] = items
        type(self.optimizer).add_param_group(self.optimizer, group)
        self._note_parameters()

    def added_groups(self) -> list[dict[str, Any]]:
        """Their settings, and their parameters' places among the model's."""
        if self._pending is not None:
            return self._pending[0]
        groups = self.optimizer.param_groups[self._first_groups :]
        if not groups:
            return []
        places = {id(each): i for i, each in enumerate(self._inventory.model.parameters())}
        return [
            settings
            | {
                "params": [places[id(each)] for each in group["params"]],
                "thawed": [places[id(each)] for each in group["params"] if each.requires_grad],
            }
            for group, settings in zip(
                groups, _groups.settings_of(self.optimizer)[self._first_groups :], strict=True
            )
        ]

    def _thaw(self, added: dict[str, Any]) -> None:
        parameters = list(self._inventory.model.parameters())
        for index in added["thawed"]:
            parameters[index].requires_grad_(True)

    def adopt_groups(self, added: list[dict[str, Any]]) -> None:
        """Adds those of another worker's added groups that it lacks."""
        for saved in added[len(self.optimizer.param_groups) - self._first_groups :]:
            parameters = list(self._inventory.model.parameters())
            group: dict[str, Any] = {"params": [parameters[index] for index in saved["params"]]}
            if "param_names" in saved:
                group["params"] = list(zip(saved["param_names"], group["params"], strict=True))
            self._add_param_group(group)
            _groups.assign(
                group,
                {name: value for name, value in saved.items() if name not in ("params", "thawed")},
            )
            self._thaw(saved)
            self._adopted |= {id(each) for each in group["params"]}

    def moments(self) -> dict[int, Any]:
        """The optimizer's state, by each parameter's place in it."""
        if self._pending is not None and self._pending[1] is not None:
            return self._pending[1]
        state = (self.state_before_step or self.optimizer.state_dict())["state"]
        return {
            index: {
                name: self._site.collect(value) if isinstance(value, Tensor) else value
                for name, value in _plain.plain_items(fields).items()
            }
            for index, fields in state.items()
        }

    def load(self, added: list[dict[str, Any]], moments: dict[int, Any] | None) -> None:
        """With added groups it takes effect at `settle`, so that the loop can first add them itself."""
        self._pending = added, moments
        for group in added:
            self._thaw(group)
        if not added:
            self.settle()

    @property
    def has_all_groups(self) -> bool:
        return self._pending is None

    def settle(self) -> None:
        if self._pending is None:
            return
        (added, moments), self._pending = self._pending, None
        self.adopt_groups(added)
        if moments is not None:
            self.load_moments(moments)

    def load_moments(self, moments: dict[int, Any]) -> None:
        optimizer, parameters = self.optimizer, _groups.parameters_of(self.optimizer)
        state = {
            index: {
                name: _shards.sharded_like(parameters[index], value)
                for name, value in fields.items()
            }
            for index, fields in moments.items()
            if index < len(parameters)
        }
        # Loading makes new groups, and schedulers and wrappers may hold the old ones.
        groups = optimizer.param_groups
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        optimizer.param_groups = groups
        _schedule_free.note_saved_weights(optimizer)
        # Loading also rounds fp32 master weights to the parameter's type.
        for index, fields in state.items():
            loaded = optimizer.state[parameters[index]]
            for name, value in fields.items():
                if (
                    isinstance(value, Tensor)
                    and getattr(loaded.get(name), "dtype", value.dtype) != value.dtype
                ):
                    loaded[name] = value.to(loaded[name].device)


def indices_of(entries: Iterable[OptimizerEntry]) -> set[int]:
    """Their parameters' places among the inventory's."""
    return set().union(*(each.indices for each in entries))


class OptimizerSet:
    """The wrapped optimizer comes first."""

    def __init__(
        self, optimizers: list[torch.optim.Optimizer], inventory: Inventory, site: Site
    ) -> None:
        self._inventory = inventory
        self._site = site
        self._entries = [OptimizerEntry(each, inventory, site, late=False) for each in optimizers]
        self.main = self._entries[0]
        # By place in the set: the arguments of OptimizerEntry.load and of Schedules.load, for optimizers
        # that the program has yet to make.
        self._awaited_state: dict[int, tuple[list[dict[str, Any]], dict[int, Any] | None]] = {}
        self._awaited_schedules: dict[int, dict[str, Any]] = {}
        self._has_searched = False

    def __iter__(self) -> Iterator[OptimizerEntry]:
        return iter(self._entries)

    @property
    def others(self) -> list[OptimizerEntry]:
        return self._entries[1:]

    @property
    def plain(self) -> list[torch.optim.Optimizer]:
        return [each.optimizer for each in self]

    def index(self, entry: OptimizerEntry) -> int:
        return self._entries.index(entry)

    def at(self, index: int) -> OptimizerEntry:
        if index >= len(self._entries):
            raise BadInput(
                "another worker steps an optimizer that this one lacks; make all optimizers before the first step"
            )
        return self._entries[index]

    def entry_for(self, optimizer: torch.optim.Optimizer) -> OptimizerEntry | None:
        """One that was made after the tandem.Optimizer joins the set, if it trains the model."""
        for entry in self._entries:
            if entry.optimizer is optimizer:
                return entry
        own = {id(parameter) for parameter in self._inventory.model.parameters()}
        if not any(id(each) in own for each in _groups.parameters_of(optimizer)):
            return None
        entry, index = (
            OptimizerEntry(optimizer, self._inventory, self._site, late=True),
            len(self._entries),
        )
        self._entries.append(entry)
        if index in self._awaited_state:
            entry.load(*self._awaited_state.pop(index))
        if index in self._awaited_schedules:
            entry.schedules.load(self._awaited_schedules.pop(index))
        return entry

    def search_once(self) -> None:
        """At the first step, when the program has made all that it starts with."""
        if not self._has_searched:
            self._has_searched = True
            for each in other_optimizers(self._inventory.model, self.main.optimizer):
                self.entry_for(each)

    def load(
        self,
        added: list[list[dict[str, Any]]],
        moments: list[dict[int, Any]],
        schedules: list[dict[str, Any]],
    ) -> None:
        """Each list is by optimizer, and may be empty."""
        for index in range(max(len(added), len(moments))):
            state = (
                added[index] if index < len(added) else [],
                moments[index] if index < len(moments) else None,
            )
            if index < len(self._entries):
                self._entries[index].load(*state)
            else:
                self._awaited_state[index] = state
        for entry, saved in zip(self._entries, schedules, strict=False):
            entry.schedules.load(saved)
        self._awaited_schedules = dict(list(enumerate(schedules))[len(self._entries) :])

    def moments(self) -> list[dict[int, Any]]:
        """This and the next two are what `load` takes."""
        return [each.moments() for each in self] + [
            each[1] or {} for each in self._awaited_state.values()
        ]

    def added_groups(self) -> list[list[dict[str, Any]]]:
        return [each.added_groups() for each in self] + [
            each[0] for each in self._awaited_state.values()
        ]

    def schedules(self, *, mid_step: bool) -> list[dict[str, Any]]:
        return [each.schedules.save(mid_step=mid_step) for each in self] + [
            *self._awaited_schedules.values()
        ]

    def refuse_update_by_hand(self, name: str) -> None:
        """For a parameter that the loop changes between steps. BSP averages only optimizers' gradients."""
        parameters = self._inventory.parameters
        if parameters[name].tensor.grad is None:
            return
        if list(parameters).index(name) not in indices_of(self):
            raise BadInput(
                f"{name} is being trained by no optimizer, so under BSP its gradient is not averaged; give it one"
            )

    def clip(self, entries: list[OptimizerEntry], norm: float | None) -> None:
        if norm is not None:
            indices = indices_of(entries)
            places = self._inventory.parameters.values()
            nn.utils.clip_grad_norm_(
                [each.tensor for i, each in enumerate(places) if i in indices], norm
            )
