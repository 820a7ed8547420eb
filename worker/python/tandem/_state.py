"""What a worker has besides its weights, on its way to and from joiners and checkpoints.

It is in three parts, as tandem.h has them. The shared one is small, and is stored with the model."""

from typing import Any

from torch import Tensor

from tandem import _first_weights, _plain
from tandem._errors import BadInput
from tandem._last_memo import overwrite
from tandem._native import Counter, ExtraState, Session
from tandem._optimizer_set import OptimizerSet
from tandem._progress import Progress
from tandem._site import Site
from tandem._tensors import Inventory
from tandem._watch import Watcher

# Checkpoints hold this state, so a later version must go on reading it. Keys are only ever added.
FORMAT_VERSION = 1


class State:
    def __init__(
        self,
        optimizers: OptimizerSet,
        inventory: Inventory,
        watcher: Watcher,
        progress: Progress,
        site: Site,
        batch_size: int | None,
    ) -> None:
        self._optimizers = optimizers
        self._inventory = inventory
        self._watcher = watcher
        self._progress = progress
        self._batch_size = batch_size
        self._site = site
        # This worker's first weights, and the job's.
        self._own_start = self._job_start = _first_weights.describe(inventory)
        # Under BSP: the counts and the flat statistics as the last update left them. A checkpoint
        # is taken a forward pass later, and that batch is computed again.
        self._at_update: tuple[dict[str, Tensor], Tensor] | None = None

    def on_update(self, statistics: Tensor | None) -> None:
        self._progress.on_update()
        for each in self._optimizers:
            each.schedules.on_update()
        if statistics is not None and (len(statistics) or self._inventory.counts):
            counts = self._inventory.counts
            self._at_update = (
                {name: place.tensor.detach().clone() for name, place in counts.items()},
                statistics.clone(),
            )

    def _put(self, session: Session, call: str, values: dict[str, Any], *kind: ExtraState) -> None:
        if self._site.leads:
            session.write(call, _plain.dumps(values), *kind)

    def give(self, session: Session, *, mid_step: bool) -> None:
        """With `mid_step`, the program has computed a gradient that has not been applied."""
        checkpoint = bool(session.count(Counter.STATE_IS_CHECKPOINT))
        averages = bool(session.count(Counter.AVERAGES_GRADIENTS))
        first = session.count(Counter.TURN) == 0
        if first or not checkpoint:
            shared = self._shared(bool(session.count(Counter.STATE_NEEDS_CONSTANTS)), mid_step)
            if checkpoint and self._at_update is not None:
                shared["tensors"] |= self._at_update[0]
                shared["statistics"] = self._at_update[1]
            if averages and not checkpoint:
                shared["all_moments"] = self._optimizers.moments()
            self._put(session, "put_state", shared)
        if not checkpoint:
            return
        own = self._progress.own_state(mid_step=mid_step) | {"start": self._own_start}
        own["schedules"] = self._optimizers.schedules(mid_step=mid_step)
        own["added_groups"] = self._optimizers.added_groups()
        if self._site.size > 1:
            own["site_random"] = self._site.gather(own["random"])
        if first:
            self._put(
                session,
                "put_extra_state",
                {"all_moments": self._optimizers.moments()},
                ExtraState.OPTIMIZER,
            )
        elif not averages:
            own["all_moments"] = self._optimizers.moments()
        self._put(session, "put_extra_state", own, ExtraState.OWN)

    def _shared(self, all_constants: bool, mid_step: bool) -> dict[str, Any]:
        inventory, watcher = self._inventory, self._watcher
        watcher.look_at_constants()
        constants = {
            name: place
            for name, place in inventory.constants.items()
            if all_constants or name in watcher.changed
        }
        shared: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "tensors": {
                name: self._site.collect(place.tensor)
                for name, place in (inventory.counts | constants).items()
            },
            "all_constants": all_constants,
            "changed": sorted(watcher.changed),
            "edited": watcher.edited,
            "samplers": self._progress.samplers(),
            "start": self._job_start,
            "batch_size": self._batch_size,
            "added_groups": self._optimizers.added_groups(),
            "uncounted_rounds": self._progress.uncounted_rounds,
            "extra_process_steps": self._progress.extra_process_steps,
        }
        # Before the first step, the program may not have made its schedulers yet.
        if self._progress.job_steps + self._progress.own_steps > 0:
            shared["all_schedules"] = self._optimizers.schedules(mid_step=mid_step)
        return shared

    def take(self, session: Session) -> list[str]:
        """Returns how the program differs from the one whose checkpoint this is, as far as that shows
        before its loop starts."""
        shared = _plain.loads(session.read("get_state"))
        extra, own = (_plain.loads(session.read("get_extra_state", kind)) for kind in ExtraState)
        if shared.get("version", 0) > FORMAT_VERSION:
            raise BadInput("the job's state is from a newer release of tandem; upgrade this one")
        self._progress.uncounted_rounds = shared.get("uncounted_rounds", 0)
        self._progress.extra_process_steps = shared.get("extra_process_steps", 0.0)
        job_steps = session.count(Counter.JOB_STEPS) - self._progress.uncounted_rounds
        self._at_update = None
        if self._site.index < len(own.get("site_random", ())):
            own["random"] = own["site_random"][self._site.index]
        self._progress.load(job_steps, shared.get("samplers") if job_steps else [], own or None)
        if not shared:
            return []
        self._take_tensors(shared)
        if "statistics" in shared:
            places = self._inventory.statistics.values()
            parts = shared["statistics"].split([place.tensor.numel() for place in places])
            for place, values in zip(places, parts if places else (), strict=True):
                overwrite(place, values.view(place.tensor.shape))
        # Release 0.2 stored those of one optimizer, with the shared state.
        state = {f"all_{key}": [shared[key]] for key in ("moments", "schedules") if key in shared}
        state |= shared | extra
        moments = own.get("all_moments") or state.get("all_moments") or []
        added = (own if own.get("all_moments") else state).get("added_groups", [])
        schedules = own["schedules"] if own.get("steps") else state.get("all_schedules", [])
        self._optimizers.load(added, moments, schedules)
        return self._changes(shared, own)

    def _changes(self, shared: dict[str, Any], own: dict[str, Any]) -> list[str]:
        if "start" not in shared:
            return []
        self._job_start = shared["start"]
        changes = _first_weights.changes(
            self._inventory, (own or shared)["start"], self._own_start, same_worker=bool(own)
        )
        if shared["batch_size"] != self._batch_size:
            changes.append(f"batch_size was {shared['batch_size']} and is {self._batch_size}")
        return changes

    def accept_own_start(self) -> None:
        self._job_start = self._own_start

    def _take_tensors(self, shared: dict[str, Any]) -> None:
        inventory, changed = self._inventory, shared.get("changed", ())
        places = inventory.counts | {
            name: place
            for name, place in inventory.constants.items()
            if shared["all_constants"] or name in changed
        }
        tensors = shared["tensors"]
        # Release 0.2 stored the counts alone, in this order, under their wrappers' names.
        if "changed" not in shared and len(tensors) == len(places):
            tensors = dict(zip(places, tensors.values(), strict=True))
        for name in places | tensors:
            mine = f"{name} {list(places[name].tensor.shape)}" if name in places else "nothing"
            theirs = f"{name} {list(tensors[name].shape)}" if name in tensors else "nothing"
            if mine != theirs and not (name in changed and name in places):
                raise BadInput(
                    f"this worker's model is not the job's: it has {mine} where the job has {theirs}"
                )
            overwrite(places[name], tensors[name])
        self._watcher.changed.update(changed)
        self._watcher.edited.update(shared.get("edited", {}))
