"""Lightning's loop over an epoch, with the batches, the step and the schedules of a job."""

import math
from collections.abc import Iterator
from typing import Any

from lightning.pytorch.loops import _TrainingEpochLoop
from torch.utils.data import DistributedSampler

from tandem import _deal_sources, _schedules
from tandem._deal import Deal, Share
from tandem._deal_sources import EpochOrders, IndexedSource, Source, StreamSource
from tandem._errors import BadInput
from tandem._framework_job import FrameworkJob


class ShareOfLoader:
    """Has the length of one process's share of a loader that no DistributedSampler divides."""

    def __init__(self, whole: Any, processes: int) -> None:
        self.whole, self._processes = whole, processes

    def __len__(self) -> int:
        return math.ceil(len(self.whole) / self._processes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.whole)

    def __getattr__(self, name: str) -> Any:
        if name == "whole":
            raise AttributeError(name)
        return getattr(self.whole, name)


def _distributed_sampler_of(loader: Any) -> Any:
    holders = (loader, getattr(loader, "batch_sampler", None))
    samplers = (getattr(each, "sampler", None) for each in holders)
    return next((each for each in samplers if isinstance(each, DistributedSampler)), None)


def divided(loader: Any, processes: int) -> Any:
    """The training loader, with the length that it has under DDP with that many processes."""
    if (sampler := _distributed_sampler_of(loader)) is not None:
        rounded = math.floor if sampler.drop_last else math.ceil
        sampler.num_replicas = processes
        sampler.num_samples = rounded(len(sampler.dataset) / processes)
        sampler.total_size = sampler.num_samples * processes
        return loader
    return loader if _deal_sources.length_of(loader) is None else ShareOfLoader(loader, processes)


def _source_of(trainer: Any, processes: int) -> Source:
    combined, accumulation = trainer.fit_loop._combined_loader, trainer.accumulate_grad_batches
    if len(combined.flattened) > 1:
        raise BadInput(
            "Tandem deals the batches of one training loader; join the data sets into one, as with torch.utils.data.StackDataset"
        )
    (loader,), (limit,) = combined.flattened, combined.limits
    loader = loader.whole if isinstance(loader, ShareOfLoader) else loader
    if not _deal_sources.is_indexed(loader):
        return StreamSource(loader, processes, accumulation, None if math.isinf(limit) else limit)
    sampler, orders = _distributed_sampler_of(loader), EpochOrders(loader, 0)

    def order(epoch: int, rank: int) -> list[Any]:
        if sampler is None:
            batches = orders(epoch)
            return [batches[(rank + i * processes) % len(batches)] for i in range(limit)]
        sampler.rank = rank
        _deal_sources.set_epoch(loader, epoch)
        with _deal_sources.seeded(sampler.seed + epoch):
            return list(_deal_sources.index_sampler_of(loader))

    return IndexedSource(loader, order, processes, accumulation, limit)


class _Fetcher:
    """Stands for Lightning's fetcher, which reads ahead and counts the batches itself."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        # The last batch's share, and whether that batch is the last of the share and of the epoch.
        self.share: Share | None = None
        self.ends_share = self.done = False
        self._batches = self._read()

    def _read(self) -> Iterator[Any]:
        combined = self._loop.trainer.fit_loop._combined_loader
        for share in self._loop.deal.shares():
            for offset, batch in enumerate(share.batches):
                self.share, self.ends_share = share, offset + 1 == len(share.batches)
                self.done = self.ends_share and share.ends_epoch
                index = share.first_index + offset
                self._loop.batch_progress.current.reset()
                self._loop.batch_progress.current.increment_by(index)
                yield _in_place_of_loader(combined.iterables, batch), index, 0

    def __next__(self) -> Any:
        return next(self._batches)


def _in_place_of_loader(loaders: Any, batch: Any) -> Any:
    """A script may give its one loader in a list or a dictionary, and then gets its batch so."""
    if isinstance(loaders, dict):
        return {key: _in_place_of_loader(each, batch) for key, each in loaders.items()}
    if isinstance(loaders, list | tuple):
        return type(loaders)(_in_place_of_loader(each, batch) for each in loaders)
    return batch


def _set_counts(tracker: Any, count: int) -> None:
    tracker.reset()
    tracker.increment_by(count)


class EpochLoop(_TrainingEpochLoop):
    """Becomes the class of a Trainer's own loop, whose __init__ has run already."""

    job: FrameworkJob
    deal: Deal
    # The job's step in the checkpoint that Lightning has loaded.
    loaded_step: int | None = None
    _fetcher: _Fetcher | None = None

    def make_deal(self, processes: int) -> Deal:
        self.deal = Deal(_source_of(self.trainer, processes))
        self._dealt_loader = self.trainer.fit_loop._combined_loader
        self._step_reached = 0
        # This worker's shares, and the optimizer steps that it has taken on them.
        self._own_shares = self._own_steps = 0
        return self.deal

    def go_to_job(self) -> None:
        """In place of Lightning's own way to go on from a checkpoint."""
        fit_loop, deal = self.trainer.fit_loop, self.deal
        for loop in (fit_loop, self, self.val_loop):
            loop._restarting = False
            loop.reset_restart_stage()
        deal.pass_over_epochs(deal.step)
        _set_counts(fit_loop.epoch_progress.total, deal.epoch)
        _set_counts(fit_loop.epoch_progress.current, deal.epoch)
        self._take_job_step()
        for config in self._counting_schedulers("step"):
            _schedules.advance(config.scheduler, self._step_reached)
        self._batches_that_stepped = self._step_reached
        source = deal.source
        batches = deal.step * source.accumulation
        if source.steps is not None and source.batches is not None:
            batches -= deal.epoch * (source.steps * source.accumulation - source.batches)
        _set_counts(self.batch_progress.total, batches)

    def _counting_schedulers(self, interval: str) -> list[Any]:
        """Those that Lightning steps once in each such interval, and that know their count."""
        return [
            config
            for config in self.trainer.lr_scheduler_configs
            if self.trainer.lightning_module.automatic_optimization
            and (config.interval, config.frequency, config.reduce_on_plateau)
            == (interval, 1, False)
            and hasattr(config.scheduler, "last_epoch")
        ]

    def _take_job_step(self) -> None:
        step = self._step_reached = max(self.deal.step, self._step_reached)
        if self.trainer.lightning_module.automatic_optimization:
            tracker = self.automatic_optimization.optim_progress.optimizer.step.total
        elif self._own_shares:
            # The module steps its optimizers as often as it likes, and Lightning counts all of those.
            tracker = self.manual_optimization.optim_step_progress.total
            step = round(step * self._own_steps / self._own_shares)
        else:
            return
        _set_counts(tracker, step if self.max_steps == -1 else min(step, self.max_steps))

    def on_run_start(self, data_fetcher: Any) -> None:
        trainer, deal = self.trainer, self.deal
        # Ends the pass that Lightning has begun, and that loader's processes. The iterator stays,
        # since it knows the length.
        data_fetcher.combined_loader._iterator.reset()
        if trainer.fit_loop._combined_loader is not self._dealt_loader:
            source = _source_of(trainer, deal.processes)
            if source.steps != deal.source.steps:
                raise BadInput(
                    "the reloaded training loader has another length, and a job finds its place by epochs of one length; set limit_train_batches"
                )
            deal.source, self._dealt_loader = source, trainer.fit_loop._combined_loader
        if trainer.accumulate_grad_batches != deal.source.accumulation:
            raise BadInput("accumulate_grad_batches cannot change in mid-job; keep it fixed")
        while deal.epoch < trainer.fit_loop.epoch_progress.current.processed:
            deal.next_epoch()
        for config in self._counting_schedulers("epoch"):
            _schedules.advance(config.scheduler, deal.epoch)
        self._fetcher = _Fetcher(self)

    def advance(self, data_fetcher: Any) -> None:
        self._steps_before_batch = self.global_step
        super().advance(self._fetcher)

    def on_advance_end(self, data_fetcher: Any) -> None:
        super().on_advance_end(data_fetcher)
        if self.trainer.lightning_module.automatic_optimization:
            self._batches_that_stepped = self._step_reached

    def _num_ready_batches_reached(self) -> bool:
        return bool(self.batch_progress.is_last_batch)

    def _should_accumulate(self) -> bool:
        if self._fetcher is None:
            return bool(super()._should_accumulate())
        return not self._fetcher.ends_share

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        """While a worker is lost, the others come to each batch index more than once."""
        share = self._fetcher.share if self._fetcher else None
        return (share is None or share.ends_step) and super()._should_check_val_fx(data_fetcher)

    def update_lr_schedulers(self, interval: str, update_plateau_schedulers: bool) -> None:
        """Lightning calls this first after each batch, before any callback."""
        update = super().update_lr_schedulers
        if interval != "step" or update_plateau_schedulers:
            update(interval, update_plateau_schedulers)
            return
        self._own_steps += self.global_step - self._steps_before_batch
        if self._should_accumulate():
            return
        before = self._step_reached
        self._own_shares += 1
        self.deal.end_share()
        self._take_job_step()
        counts = [config.scheduler.last_epoch for config in self._counting_schedulers("step")]
        for _ in range(min(counts, default=before), min(self._step_reached, self._last_step())):
            update(interval, False)
        is_last_epoch = self.trainer.current_epoch + 1 == self.trainer.max_epochs
        if self.global_step == self.max_steps or (
            is_last_epoch and self.batch_progress.is_last_batch
        ):
            self.job.finish()

    def _last_step(self) -> int:
        steps, epochs = self.deal.source.steps, self.trainer.max_epochs
        ends = [self.max_steps, (steps or -1) * max(epochs, 0)]
        return int(min((each for each in ends if each > 0), default=self._step_reached))

    def on_save_checkpoint(self) -> dict[str, Any]:
        state: dict[str, Any] = super().on_save_checkpoint()
        return state | ({"tandem_step": self._step_reached} if hasattr(self, "deal") else {})

    def on_load_checkpoint(self, state_dict: dict[str, Any]) -> None:
        super().on_load_checkpoint(state_dict)
        self.loaded_step = state_dict.get("tandem_step", self._batches_that_stepped)
