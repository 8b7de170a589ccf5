"""Training on our windows, with our losses, ranked by the official score."""

import random
from contextlib import ExitStack
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.data import build_dataloader
from ultralytics.nn import tasks
from ultralytics.utils import DEFAULT_CFG, LOGGER, RANK, YAML, colorstr
from ultralytics.utils.torch_utils import init_seeds, unwrap_model

from rafpn.data.training.dataset import TrainingSet
from rafpn.data.training.sizing import STRIDE, LabelSizes
from rafpn.engine.data_config import DataConfig
from rafpn.engine.model import weights as imagenet
from rafpn.engine.model.config import model_class
from rafpn.engine.model.criterion import make_criterion
from rafpn.engine.model.distillation import Distillation
from rafpn.engine.offline import without_downloads
from rafpn.engine.options import Options, scale_of
from rafpn.engine.overrides import standing_in, temporarily
from rafpn.engine.train.autobatch import fit_batch
from rafpn.engine.train.backbone_rate import scale_backbone_rate
from rafpn.engine.train.data import advise, build_training_set, keep_decoded
from rafpn.engine.train.muon import Muon
from rafpn.engine.train.plan import describe_scale, learnt_sizes, settle_length, settle_scale, val_period
from rafpn.engine.train.schedule import ScheduledTrainer
from rafpn.engine.val.loader import ValDataset, ViewLoader
from rafpn.engine.val.validator import Validator
from rafpn.errors import InputError
from rafpn.losses.anchor_fitting import fit_anchors, matched_share
from rafpn.nn import AnchorDetect
from rafpn.nn.heads.base import OwnDetect
from rafpn.runtime.amp import half_precision_works
from rafpn.runtime.choose import Runtime
from rafpn.runtime.cuda_graphs import forget_graphs
from rafpn.settings import AUTO, BASE, Settings, saved_settings

GAINS = ("box", "cls", "dfl")
SCRATCH = "scratch"


class Trainer(ScheduledTrainer):
    model: Any

    def __init__(self, cfg: Any = DEFAULT_CFG, overrides: dict[str, Any] | None = None, _callbacks: Any = None) -> None:
        given = dict(overrides or {})
        self._length_is_auto = str(given.get("epochs")).lower() == AUTO
        if self._length_is_auto:
            del given["epochs"]
        self._scale_is_auto = given.get("zoom") == AUTO
        super().__init__({**dict(cfg), **BASE}, given, _callbacks)
        self._runtimes: dict[torch.device, Runtime] = {}
        self.runtime.prepare_process()
        if self.device.type == "cpu":  # where being repeatable costs nothing
            init_seeds(self.args.seed + 1 + RANK, deterministic=True)
        self.training_set: TrainingSet | None = None
        self.atlas: Tensor | None = None
        self._imagenet_weights: str | None = None
        self._projector_weights: dict[str, Tensor] | None = None  # of a distillation that is resumed
        self._start = SCRATCH  # in words
        self._tuning = ExitStack()
        self._plan_length()
        if RANK in (-1, 0):  # as they were settled, and so that `cfg=args.yaml` gives the scale once
            YAML.save(self.save_dir / "args.yaml", dict(self.args) | ({"imgsz": None} if self.args.zoom else {}))

    def check_resume(self, overrides: dict[str, Any]) -> None:
        super().check_resume(overrides)
        for key, value in BASE.items():  # a stock run that now goes on with our data
            setattr(self.args, key, getattr(self.args, key, value))

    @property
    def runtime(self) -> Runtime:
        """Made on demand, since each of several ranks gets its own device only as training starts."""
        if self.device not in self._runtimes:
            self._runtimes[self.device] = Options.of(self.args).runtime(self.device)
        return self._runtimes[self.device]

    @property
    def network(self) -> Any:
        model = unwrap_model(self.model)
        return getattr(model, "student_model", model)

    # Data

    def get_dataset(self) -> DataConfig:
        data = DataConfig(self.args, ["train", self.args.split], self.save_dir)
        self.args.data = data["yaml_file"]
        self.label_sizes = LabelSizes(data.splits["train"].records)
        if not len(self.label_sizes):
            raise InputError(f"The train split of {self.args.data} has no objects to learn from")
        settle_scale(self.args, self.label_sizes)
        return data

    def _plan_length(self) -> None:
        """Epochs that are far shorter than a validation are not all validated, unless the user has counted them."""
        if not self._length_is_auto or self.args.time:
            return
        dataset = build_training_set(self.data.splits["train"].records, self.args, STRIDE)
        settle_length(self.args, dataset, len(self.label_sizes))
        self.epochs = self.args.epochs
        self.val_period = val_period(self.args, dataset, self.data.splits[self.args.split].records)

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        if mode == "val":
            tiling = Options.of(self.args).tiling(self.stride)
            return ValDataset(self.data.splits[self.args.split].records, tiling)
        if self.training_set is None:  # it outlives a retry with a smaller batch
            self.training_set = build_training_set(self.data.splits["train"].records, self.args, self.stride)
            object_wh = self.label_sizes.scaled_wh(scale_of(self.args))
            advise(self.training_set, object_wh, self.args)
            self._fit_anchors(object_wh)
        return self.training_set

    def get_dataloader(self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        dataset, ranks = self.build_dataset(dataset_path, mode), max(self.world_size, 1)
        if mode == "val":
            return ViewLoader(dataset, self.runtime.input_format(batch_size), self.args.workers, max(RANK, 0), ranks)
        forget_graphs(self.network)  # of a larger batch, which has run out of memory
        if self.args.cache and self.atlas is None and dataset.store.atlas is None:
            self.atlas = keep_decoded(dataset, self.device, ranks, insists=self.args.cache == "ram")
        # Crops are random, so dropping a short last batch loses nothing and keeps every step the same shape.
        drop_last = bool(self.args.compile or dataset.cropping) and len(dataset) >= batch_size * ranks
        return build_dataloader(
            dataset, batch_size, self.args.workers, rank=rank, drop_last=drop_last, device=self.device
        )

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        dataset = self.build_dataset(self.data["train"])
        factor = 1 + random.uniform(-1, 1) * self.args.multi_scale if self.args.multi_scale else 1
        width, height = (max(round(side * factor / self.stride), 2) * self.stride for side in dataset.size_wh)
        batch |= self.network.criterion.sizes(batch, (width, height))
        with torch.autocast(self.device.type, enabled=False):
            batch["img"] = dataset.render(batch.pop("plan"), self.device, self.atlas, (width, height), self.args.fast)
        batch["img"] = batch["img"].contiguous(memory_format=self.runtime.memory_format)
        non_blocking = self.device.type == "cuda"
        return {
            k: v.to(self.device, non_blocking=non_blocking) if isinstance(v, Tensor) else v for k, v in batch.items()
        }

    def auto_batch(self) -> int:
        dataset = self.build_dataset(self.data["train"])
        if self.device.type == "cuda":
            return fit_batch(self, dataset)
        with temporarily(self.args, imgsz=max(dataset.size_wh)):
            return super().auto_batch()

    # Model and optimiser

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        config = cfg if isinstance(cfg, dict) else tasks.yaml_model_load(cfg)
        model = model_class(config)(config, ch=3, nc=self.data["nc"], verbose=verbose and RANK == -1)
        self.set_model_names_for_load(model)
        if weights:
            model.load(getattr(weights, "student_model", weights))
            self._start = Path(getattr(weights, "pt_path", None) or "the given weights").name
        elif self.args.pretrained and imagenet.load_backbones(model, self._imagenet_weights):
            self._start = "an ImageNet backbone"
        return model

    def setup_model(self) -> dict[str, Any] | None:
        """`pretrained=` may name a backbone's ImageNet weights, which Ultralytics would take for a checkpoint."""
        if self.resume and self.args.distill_model:
            return self._setup_resumed_student()
        if not imagenet.names_weights(self.args.pretrained):
            return super().setup_model()
        self._imagenet_weights = self.args.pretrained
        with temporarily(self.args, pretrained=True):
            return super().setup_model()

    def _setup_resumed_student(self) -> dict[str, Any]:
        """Ultralytics would join it to the teacher by its own class."""
        stored, checkpoint = tasks.load_checkpoint(self.model)
        if not hasattr(stored, "projector"):
            raise InputError(
                "This run began without distill_model=. Start a new one from its weights, without `resume`."
            )
        self.model = self.get_model(stored.yaml, stored)
        self._projector_weights = stored.projector.state_dict()
        return checkpoint

    def set_model_attributes(self) -> None:
        super().set_model_attributes()
        if self.args.distill_model:
            self.model = Distillation(self.model, self.args.distill_model)
            if self._projector_weights:
                self.model.projector.load_state_dict(self._projector_weights)
        self.runtime.prepare_for_training(self.model)
        self.network.criterion = make_criterion(self.network, self.args.fast)
        if frozen := imagenet.frozen_parts(self.network):  # Ultralytics thaws whatever `freeze` does not name
            given = self.args.freeze if isinstance(self.args.freeze, list) else range(self.args.freeze or 0)
            self.args.freeze = list(dict.fromkeys([*given, *frozen]))
        head = self.network.model[-1]
        if isinstance(head, OwnDetect) and any(getattr(self.args, k) != getattr(DEFAULT_CFG, k) for k in GAINS):
            LOGGER.warning(f"{', '.join(GAINS)} have no effect on {type(head).__name__}. Its YAML row sets its gains.")

    def _fit_anchors(self, object_wh: np.ndarray) -> None:
        head = self.network.model[-1]
        if isinstance(head, AnchorDetect) and not head.anchors_fitted:
            sizes, given = torch.from_numpy(object_wh).float(), head.anchor_wh.cpu().clone()
            fitted = fit_anchors(sizes, given)
            head.anchor_wh.copy_(fitted)
            head.anchors_fitted = True
            outcome = "kept" if fitted is given else f"refitted, now {matched_share(sizes, fitted):.2%}"
            LOGGER.info(f"{colorstr('anchors:')} {matched_share(sizes, given):.2%} of the boxes match one; {outcome}")

    def build_optimizer(
        self,
        model: Any,
        name: str = "auto",
        lr: float = 0.001,
        momentum: float = 0.9,
        decay: float = 1e-5,
        **kwargs: Any,
    ) -> torch.optim.Optimizer:
        if name.lower() == "muon":
            optimizer = self._build_muon(model, lr, momentum)
        else:
            optimizer = super().build_optimizer(model, name, lr, momentum, decay, **kwargs)
        if self._start == SCRATCH:
            self.args.backbone_lr = 1.0  # which the checkpoints record, so that a resumed run does the same
        scale_backbone_rate(optimizer, self.network, self.args.backbone_lr)
        return optimizer

    def _build_muon(self, model: Any, lr: float, momentum: float) -> torch.optim.Optimizer:
        self.args.warmup_bias_lr = 0.0  # the stock value is meant for SGD
        LOGGER.info(f"{colorstr('optimizer:')} Muon with AdamW (lr={lr}, weight_decay={self.args.weight_decay})")
        return Muon(unwrap_model(model), lr, momentum, self.args.weight_decay, self.runtime.rough_dtype)

    def get_validator(self) -> Validator:
        validator = Validator(self.test_loader, self.save_dir, copy(self.args), self.callbacks)
        validator.use(self.data)
        return validator

    # The run

    def train(self) -> None:
        with without_downloads(), standing_in(check_amp=half_precision_works), self._tuning:
            super().train()

    def resume_training(self, ckpt: dict[str, Any] | None) -> None:
        criterion = self.network.criterion  # Ultralytics would build one without our settings
        super().resume_training(ckpt)
        self.network.criterion = criterion
        self.train_loader.dataset.seed_offset = self.start_epoch

    def validate(self) -> tuple[dict[str, float] | None, float | None]:
        scores = super().validate()
        if self.validator.best_thresholds:
            self._remember({"thresholds": self.validator.best_thresholds})
        return scores

    def run_callbacks(self, event: str) -> None:
        if event == "on_pretrain_routine_end":
            self._remember({})
            self._announce()
        elif event == "on_train_start":
            alone = self.model is self.network  # graphs step aside for DDP, compilation and distillation
            may_capture = alone and not self.args.multi_scale
            self._tuning.enter_context(self.runtime.training(self.network, bool(self.args.amp), may_capture))
        elif event == "on_train_epoch_start":
            self.network.criterion.progress = self.progress
        elif event == "teardown" and self.training_set:  # users keep the trainer, but have no use for this memory
            self.atlas = self.training_set.store.atlas = None
            self.training_set.on_device = False
        super().run_callbacks(event)

    def _remember(self, measured: Settings) -> None:
        """Put our record on the weights that get saved."""
        saved = saved_settings(dict(self.args) | learnt_sizes(self.args, self.label_sizes, self.data["nc"]) | measured)
        self.network.rafpn = saved
        getattr(self.ema.ema, "student_model", self.ema.ema).rafpn = saved

    def _announce(self) -> None:
        if RANK in (-1, 0):
            scale = describe_scale(self.args, self.label_sizes, self._scale_origin())
            LOGGER.info(f"{colorstr('rafpn:')} training from {self._start} at {scale}")

    def _scale_origin(self) -> str:
        if self.resume:
            return "as the run began"
        if self._scale_is_auto:
            return "chosen from the labels"
        key = "zoom" if self.args.zoom else "imgsz"
        recipes = {"from the data YAML": self.data.defaults, "the model's recipe": self.network.yaml.get("defaults")}
        matches = (origin for origin, recipe in recipes.items() if (recipe or {}).get(key) == getattr(self.args, key))
        return next(matches, "as given")
