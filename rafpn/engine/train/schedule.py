"""When a run validates and saves, and how it sets its rates.

Ultralytics lowers the rate once an epoch, schedules a timed run by guessed epochs, and validates after every epoch
however short.
"""

import csv
import math
import time
from dataclasses import replace
from typing import Any

import torch.distributed as dist
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import LOGGER, RANK

from rafpn.engine.overrides import temporarily
from rafpn.engine.train.clock import Clock
from rafpn.engine.train.muon import Muon

LAST_MOMENT = 0.2  # seconds


class ScheduledTrainer(DetectionTrainer):
    """A resumed run's seconds go on from where they were."""

    epochs: int
    stop: bool
    clock: Clock | None = None
    val_period = 1  # in epochs, where there is no clock
    _checkpoint_is_due = True  # whether to validate and save after this epoch
    _seconds_before = 0.0

    @property
    def progress(self) -> float:
        """The share of training that is done."""
        return self.clock.share if self.clock else self.epoch / max(self.epochs - 1, 1)

    def resume_training(self, ckpt: dict[str, Any] | None) -> None:
        super().resume_training(ckpt)
        if self.resume and ckpt:
            self._seconds_before = ((ckpt.get("train_results") or {}).get("time") or [0.0])[-1]
        if self.args.time:
            self.clock = Clock(self.args.time * 3600, self._seconds_before)
            self.epochs = self.args.epochs = max(self.epochs, self.start_epoch + 2)

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_epoch_start":
            self._steps = self.epoch * len(self.train_loader)
        elif event == "on_train_batch_start":
            self._steps += 1

        if event == "on_train_start":
            self.train_time_start -= self._seconds_before
        elif self.clock:
            self._follow_clock(event, self.clock)
        elif event == "on_train_batch_start" and isinstance(self.optimizer, Muon):
            self._lower_rates()
        elif event == "on_train_epoch_end":
            epochs_left = self.epochs - 1 - self.epoch
            self._checkpoint_is_due = self.stop or epochs_left % self.val_period == 0
        super().run_callbacks(event)

    def validate(self) -> tuple[dict[str, float] | None, float | None]:
        if not self._checkpoint_is_due:
            return dict.fromkeys(self.metrics or (), math.nan), None
        return super().validate()

    def save_model(self) -> bool:
        """Write beside the checkpoints and rename, so that a kill in mid-write leaves the last good one."""
        if not self._checkpoint_is_due:
            return False
        drafts = {name: getattr(self, name).with_suffix(".part") for name in ("best", "last")}
        drafts["best"].unlink(missing_ok=True)
        with temporarily(self, **drafts):
            saved = super().save_model()
        for name, draft in drafts.items():
            if draft.exists():
                draft.replace(getattr(self, name))
        return saved

    def read_results_csv(self) -> dict[str, list[float]]:
        """The scores so far, for a checkpoint. Ultralytics would import polars for this alone."""
        lines = self.csv.read_text(encoding="utf-8").splitlines() if self.csv.exists() else []
        return {name: list(map(float, values)) for name, *values in zip(*csv.reader(lines))}

    def _lower_rates(self) -> None:
        """Step by step, or a run of few epochs would end at a high rate. Ultralytics' warm-up overrides this."""
        factor = self.lf((self._steps - 1) / len(self.train_loader))
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor

    # A timed run

    def _follow_clock(self, event: str, clock: Clock) -> None:
        if event == "on_train_epoch_start":
            self._start_epoch(clock)
        elif event == "on_train_batch_start":
            self._set_rates(clock)
        elif event == "on_train_epoch_end":
            self._end_epoch(clock)
        elif event == "on_fit_epoch_end" and self._checkpoint_is_due:
            clock.count_checkpoint(self._read_clock() - clock.elapsed)

    def _read_clock(self) -> float:
        """Seconds of training so far. All ranks take the first one's, or their learning rates would drift apart."""
        seconds = [time.time() - self.train_time_start]
        if RANK > -1:
            dist.broadcast_object_list(seconds, 0)
        return seconds[0]

    def _start_epoch(self, clock: Clock) -> None:
        if self.args.close_mosaic and clock.closes_mosaic(self.epoch, self.args.close_mosaic) and self._close_mosaic():
            self.train_loader.reset()

    def _set_rates(self, clock: Clock) -> None:
        args = self.args
        clock.elapsed = self._read_clock()
        warm = clock.warmup_progress(self._steps / len(self.train_loader), args.warmup_epochs)
        self.accumulate = max(round(warm * args.nbs / self.batch_size), 1)
        for group in self.optimizer.param_groups:
            start = args.warmup_bias_lr if group.get("param_group") == "bias" else 0.0
            group["lr"] = start + warm * (group["initial_lr"] * clock.rate(args.lrf, args.cos_lr) - start)
            if "momentum" in group:
                group["momentum"] = args.warmup_momentum + warm * (args.momentum - args.warmup_momentum)

    def _end_epoch(self, clock: Clock) -> None:
        clock.elapsed = self._read_clock()
        # Ultralytics reads the time again a moment later. If it ran out between, the run would end unsaved.
        is_last = self.stop or clock.budget - clock.elapsed < LAST_MOMENT
        self._checkpoint_is_due = is_last or clock.allows_checkpoint()
        if is_last:
            self.stop = True
            self.epochs = self.epoch + 1

    def _setup_scheduler(self) -> None:
        if self.clock:  # Ultralytics has guessed the number of epochs anew, and would stop there
            self.epochs = self.args.epochs = max(self.epochs, self.epoch + 3)
        super()._setup_scheduler()

    def _get_warmup_iterations(self, num_batches: int) -> int:
        return 0 if self.args.time else super()._get_warmup_iterations(num_batches)

    # Mosaic

    def _close_dataloader_mosaic(self) -> None:
        if not self.clock:
            self._close_mosaic()

    def _close_mosaic(self) -> bool:
        """Returns whether it was open."""
        dataset = self.train_loader.dataset
        if was_open := bool(dataset.augmentation.mosaic):
            LOGGER.info("Closing mosaic")
            dataset.augmentation = replace(dataset.augmentation, mosaic=0.0, mixup=0.0)
        return was_open
