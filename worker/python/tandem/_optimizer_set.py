"""All the optimizers that train a worker's model, with what they gain in mid-job: more parameter
groups, and the state that a checkpoint or another worker has for them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tandem import _groups, _plain, _shards
from tandem._errors import BadInput
from tandem._schedules import Schedules
from tandem._site import Site
from tandem._tensors import Inventory, other_optimizers
from tandem._weight_copies import WeightCopies


class Member:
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
            settings | {"params": [places[id(each)] for each in group["params"]]}
            for group, settings in zip(
                groups, _groups.settings_of(self.optimizer)[self._first_groups :], strict=True
            )
        ]

    def adopt_groups(self, added: list[dict[str, Any]]) -> None:
        """Adds those of another worker's added groups that it lacks."""
        for saved in added[len(self.optimizer.param_groups) - self._first_groups :]:
            parameters = list(self._inventory.model.parameters())
            group: dict[str, Any] = {"params": [parameters[index] for index in saved["params"]]}
            if "param_names" in saved:
                group["params"] = list(zip(saved["param_names"], group["params"], strict=True))
            self._add_param_group(group)
            _groups.assign(
                group, {name: value for name, value in saved.items() if name != "params"}
            )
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
                if isinstance(value, Tensor) and not _shards.is_sharded(value)
                else value
                for name, value in fields.items()
            }
            for index, fields in moments.items()
            if index < len(parameters)
        }
        # Loading makes new groups, and schedulers and wrappers may hold the old ones.
        groups = optimizer.param_groups
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        optimizer.param_groups = groups
        # Loading also rounds fp32 master weights to the parameter's type.
        for index, fields in state.items():
            loaded = optimizer.state[parameters[index]]
            for name, value in fields.items():
                if (
                    isinstance(value, Tensor)
                    and getattr(loaded.get(name), "dtype", value.dtype) != value.dtype
                ):
                    loaded[name] = value.to(loaded[name].device)


class OptimizerSet:
    """The wrapped optimizer comes first."""

    def __init__(
        self, optimizers: list[torch.optim.Optimizer], inventory: Inventory, site: Site
    ) -> None:
        self._inventory = inventory
        self._site = site
        self._members = [Member(each, inventory, site, late=False) for each in optimizers]
        self.main = self._members[0]
        # By place in the set: the arguments of Member.load and of Schedules.load, for optimizers
        # that the program has yet to make.
        self._awaited_state: dict[int, tuple[list[dict[str, Any]], dict[int, Any] | None]] = {}
        self._awaited_schedules: dict[int, dict[str, Any]] = {}
        self._has_searched = False

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    @property
    def others(self) -> list[Member]:
        return self._members[1:]

    def index(self, member: Member) -> int:
        return self._members.index(member)

    def at(self, index: int) -> Member:
        if index >= len(self._members):
            raise BadInput(
                "another worker steps an optimizer that this one lacks; make all optimizers before the first step"
            )
        return self._members[index]

    def member_for(self, optimizer: torch.optim.Optimizer) -> Member | None:
        """One that was made after the tandem.Optimizer joins the set, if it trains the model."""
        for member in self._members:
            if member.optimizer is optimizer:
                return member
        own = {id(parameter) for parameter in self._inventory.model.parameters()}
        if not any(id(each) in own for each in _groups.parameters_of(optimizer)):
            return None
        member, index = (
            Member(optimizer, self._inventory, self._site, late=True),
            len(self._members),
        )
        self._members.append(member)
        if index in self._awaited_state:
            member.load(*self._awaited_state.pop(index))
        if index in self._awaited_schedules:
            member.schedules.load(self._awaited_schedules.pop(index))
        return member

    def search_once(self) -> None:
        """At the first step, when the program has made all that it starts with."""
        if not self._has_searched:
            self._has_searched = True
            for each in other_optimizers(self._inventory.model, self.main.optimizer):
                self.member_for(each)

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
            if index < len(self._members):
                self._members[index].load(*state)
            else:
                self._awaited_state[index] = state
        for member, saved in zip(self._members, schedules, strict=False):
            member.schedules.load(saved)
        self._awaited_schedules = dict(list(enumerate(schedules))[len(self._members) :])

    def clip(self, members: list[Member], norm: float | None) -> None:
        if norm is not None:
            indices = set().union(*(each.indices for each in members))
            places = self._inventory.parameters.values()
            nn.utils.clip_grad_norm_(
                [each.tensor for i, each in enumerate(places) if i in indices], norm
            )
