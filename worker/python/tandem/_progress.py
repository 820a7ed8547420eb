"""Where a worker stands in its job: its steps, its samplers' batches and its random numbers."""

from dataclasses import dataclass
from typing import Any

from tandem import _randomness
from tandem._leases import Leases


@dataclass(eq=False)
class Cursor:
    """One Sampler's place. Batches are numbered over all its epochs, and over all workers."""

    # What decides its batches, by name.
    settings: dict[str, Any]
    accumulation: int
    # The job's steps that were not on its batches.
    other_steps: int = 0
    # This worker's batches go on from `first`, `stride` apart, up to `end`. It had taken
    # `own_steps` when it came to `first`. A loader reads ahead, so steps tell what has been used.
    first: int = 0
    stride: int = 1
    end: int = 0
    own_steps: int = 0
    # Whether a pass is under way, and whether any step has been taken on one.
    open: bool = False
    trains: bool = False
    # Where the next batch is to be looked for, if not after the last one.
    moved_to: int | None = None
    # Whether the job leases its batches, once that is known, and the floor that those were saved
    # with. It may also follow another Sampler's leases. The fields above then only say where the
    # pass in hand ends.
    leased: bool | None = None
    floor: int = 0
    leases: Leases | None = None

    @property
    def order(self) -> str:
        """Equal for Samplers that give the same indices."""
        return repr([value for name, value in self.settings.items() if "digest" not in name])

    def position(self, own_steps: int) -> int:
        if self.moved_to is not None:
            return self.moved_to
        return min(
            self.first + (own_steps - self.own_steps) * self.accumulation * self.stride, self.end
        )


class Progress:
    """Samplers are known by the order in which they were first used."""

    def __init__(self, process: int = 0, processes: int = 1) -> None:
        """This is that `process` of its site, each of which takes a batch of its own."""
        self.process, self.processes = process, processes
        # All workers' steps as far as this one knows them, and its own.
        self.job_steps = 0
        self.own_steps = 0
        # What the library has counted as steps, and are other rounds of BSP's.
        self.uncounted_rounds = 0
        # The job's steps counted for each process, less job_steps.
        self.extra_process_steps = 0.0
        # The place of this worker's first process among all workers', their number, and the workers'.
        self.turn, self.turns, self._workers = 0, processes, 1
        # The index of a loop that started at global_step and counts its own steps from there.
        self._loop_step: int | None = None
        self.cursors: list[Cursor] = []
        self._latest: Cursor | None = None
        # What a checkpoint or another worker has said of each sampler, and whether it was this
        # worker's own.
        self._saved: list[dict[str, Any] | None] = []
        self._exact = False
        self._random = _randomness.capture()
        self._restore_random = False
        # The sampler whose batch came next when the random state was taken, by its index.
        self._random_before: int | None = None

    def start_loop(self, workers: int) -> None:
        if self._loop_step is None:
            self._loop_step = self.job_steps // workers

    def loop_step(self) -> int | None:
        """None if a Sampler keeps the loop's place."""
        return None if any(self._saved) else self._loop_step or 0

    def on_update(self) -> None:
        self.own_steps += 1
        self._loop_step = (self._loop_step or 0) + 1
        self._restore_random = False
        for cursor in self._current():
            cursor.trains = True
        self.use_leases()

    def use_leases(self, *, void: bool = False) -> None:
        """Moves on by one step's batches."""
        for leases, batches in {each.leases: each.accumulation for each in self._current()}.items():
            if leases is not None:
                leases.on_step(batches * self.processes, void=void)

    def note_randomness(self, cursor: Cursor | None = None) -> None:
        """The next batch, of that sampler if there is one, has not been touched yet."""
        index = next((i for i, each in enumerate(self.cursors) if each is cursor), None)
        if self._restore_random:
            if cursor is not None and not cursor.trains and index != self._random_before:
                return
            self._restore_random = False
            _randomness.restore(self._random)
        self._random, self._random_before = _randomness.capture(), index

    def _current(self) -> list[Cursor]:
        """A loader may have read a pass to its end while its last batches are yet to be used."""
        return [each for each in self.cursors if each.open] or [*filter(None, [self._latest])]

    def follow(self, counted_steps: int, turn: int, turns: int, workers: int) -> None:
        """The arguments are the library's counters."""
        steps = max(counted_steps - self.uncounted_rounds - self.job_steps, 0)
        self.job_steps += steps
        self.extra_process_steps += steps * (self.turns / self._workers - 1)
        self._workers = workers
        if (turn, turns) != (self.turn, self.turns):
            self.turn, self.turns = turn, turns
            for cursor in self._current():
                if cursor.trains and cursor.leases is None:
                    cursor.moved_to = self._job_position(cursor)

    def own_batch(self, position: int) -> int:
        """This worker's first batch from that one on."""
        return position + (self.turn - position) % self.turns

    def _job_position(self, cursor: Cursor) -> int:
        return (
            max(self.job_steps + round(self.extra_process_steps) - cursor.other_steps, 0)
            * cursor.accumulation
        )

    def add(self, cursor: Cursor) -> list[str]:
        """Returns how that new sampler differs from the one that the job has used."""
        self.cursors.append(cursor)
        saved = self._place(len(self.cursors) - 1)
        return [
            f"the Sampler's {name} was {value} and is {cursor.settings[name]}"
            for name, value in (saved["settings"] if saved else {}).items()
            if value != cursor.settings[name]
        ]

    def _place(self, index: int) -> dict[str, Any] | None:
        cursor = self.cursors[index]
        saved = self._saved[index] if index < len(self._saved) else None
        if saved is None:
            return None
        cursor.trains, cursor.other_steps = True, saved["other_steps"]
        if cursor.leased is None:
            cursor.leased = saved["settings"] == cursor.settings and saved.get("leased", False)
            cursor.floor = saved.get("floor", 0)
        # With another batch size, it goes on after as many examples.
        size = cursor.settings["batch_size"]
        saved_size = saved["settings"].get("batch_size", size)
        if saved["position"] is None or (saved["current"] and not self._exact):
            scale = saved_size if saved.get("leased") else size
            cursor.moved_to = self._job_position(cursor) * scale // size
        else:
            cursor.moved_to = saved["position"] * saved_size // size
        return saved

    def begin_pass(self, cursor: Cursor) -> None:
        cursor.other_steps = sum(
            -(-each.position(self.own_steps) // each.accumulation)
            for each in self.cursors
            if each.trains and not each.open and each is not cursor
        )
        cursor.open, self._latest = True, cursor

    def samplers(self) -> list[dict[str, Any] | None]:
        current = self._current()
        return [
            {
                "settings": each.settings,
                "leased": each.leased,
                "floor": each.leases.floor if each.leases else 0,
                "position": None
                if each.leases and each in current
                else each.position(self.own_steps),
                "other_steps": each.other_steps,
                "current": each in current,
            }
            if each.trains
            else None
            for each in self.cursors
        ] + self._saved[len(self.cursors) :]

    def own_state(self, *, mid_step: bool) -> dict[str, Any]:
        return {
            "steps": self.own_steps,
            "loop_step": self._loop_step,
            "samplers": self.samplers(),
            "random": _randomness.as_plain(self._random),
            # A sampler that has had no step yet may be about to have its first.
            "random_before": self._random_before if mid_step else None,
        }

    def load(
        self,
        job_steps: int,
        samplers: list[dict[str, Any] | None] | None,
        own: dict[str, Any] | None,
    ) -> None:
        """`samplers` are another worker's, or None for a state that says nothing of any."""
        self.job_steps = job_steps
        self.own_steps = own["steps"] if own else job_steps // self._workers
        self._exact = own is not None
        unknown: dict[str, Any] = {"settings": {}, "position": None, "other_steps": 0}
        self._saved = own["samplers"] if own else [unknown] if samplers is None else samplers
        for index, cursor in enumerate(self.cursors):
            if self._place(index) is None and cursor.trains:
                cursor.moved_to = 0
        if own:
            self._loop_step = own["loop_step"]
            self._random, self._restore_random = own["random"], True
            self._random_before = own["random_before"]
            # A sampler puts this off until its first batch, after the rest of the set-up.
            if not any(self._saved) and self._random_before is None:
                self.note_randomness()
