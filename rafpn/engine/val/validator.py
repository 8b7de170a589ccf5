"""Validation by a benchmark's own protocol."""

from concurrent.futures import Future
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.nn.backends.base import BaseBackend
from ultralytics.utils import LOGGER, RANK
from ultralytics.utils.metrics import ConfusionMatrix

from rafpn.data.formats.results import BOX_DECIMALS, SCORE_DECIMALS, write_results
from rafpn.data.listing import result_names
from rafpn.data.records import ANY_CLASS, Detections, Role, Split
from rafpn.engine.data_config import DataConfig
from rafpn.engine.model.criterion import make_criterion
from rafpn.engine.offline import without_downloads
from rafpn.engine.options import Options, input_limits, largest_class_size, saved_with
from rafpn.engine.overrides import standing_in, temporarily
from rafpn.engine.val.loader import ValDataset, ViewLoader
from rafpn.engine.val.metrics import OfficialMetrics
from rafpn.engine.val.pictures import save_matches
from rafpn.inference.augment import Augmented
from rafpn.inference.detector import Collector
from rafpn.media.drawing import Style
from rafpn.media.writer import MediaWriter
from rafpn.metrics import PROTOCOLS
from rafpn.metrics.report import full_report, headline
from rafpn.metrics.thresholds import USUAL_THRESHOLD, OperatingCurves
from rafpn.ops.nms import suppress
from rafpn.runtime.cpu import release_freed_memory
from rafpn.runtime.cpu_network import CpuNetwork
from rafpn.settings import BASE


class Validator(DetectionValidator):
    def __init__(
        self, dataloader: Any = None, save_dir: Path | None = None, args: Any = None, _callbacks: Any = None
    ) -> None:
        super().__init__(dataloader, save_dir, BASE | (args if isinstance(args, dict) else vars(args)), _callbacks)
        self.metrics = OfficialMetrics()
        self.options = Options.of(self.args)
        self.data: Any = None
        self._this_run = ExitStack()
        self._started: Future[Any] | None = None  # the output for the current batch
        self.best_thresholds: list[float] = []  # of the last run, for each of the data's classes

    def use(self, data: DataConfig) -> None:
        self.data = data
        self.metrics.announce(data.protocol, PROTOCOLS[data.protocol])

    @property
    def split(self) -> Split:
        return self.data.splits[self.args.split]

    def __call__(self, trainer: Any = None, model: Any = None, **kwargs: Any) -> Any:
        with self._this_run:
            return self._validate(trainer, model, **kwargs)

    def _validate(self, trainer: Any, model: Any, **kwargs: Any) -> Any:
        if trainer is not None:
            release_freed_memory()  # what training has left is in pieces too small for whole frames
            return super().__call__(trainer, model, **kwargs)
        if self.data is None:
            self.use(DataConfig(self.args, [self.args.split], self.save_dir))
        source = self.args.model if model is None else model
        self._exported = isinstance(source, (str, Path)) and Path(source).suffix.lower() != ".pt"
        metadata = BaseBackend.read_metadata(source) if self._exported else {}
        self._limits = input_limits(metadata, self._exported and Path(source).suffix.lower() == ".engine")
        if self._limits.longest_side:  # Ultralytics warms up at this size. Our scale is in `options`.
            self.args.imgsz = self._limits.longest_side
        saved = saved_with(SimpleNamespace(rafpn=metadata.get("rafpn"), model=source))
        self.options = replace(self.options, object_size=largest_class_size(saved))
        with without_downloads(), standing_in(check_det_dataset=lambda *_, **__: self.data):
            return super().__call__(trainer, model, **kwargs)

    def get_model(self, model: Any, trainer: Any = None, **kwargs: Any) -> Any:
        """During training, a copy of the averaged weights, which can be tuned without reaching the checkpoint."""
        if trainer is None:
            return super().get_model(model, trainer, **kwargs)
        with torch.inference_mode(False):
            model = deepcopy(trainer.ema.ema)
            student = getattr(model, "student_model", model)
            student.criterion = make_criterion(student, self.args.fast)
            if self.args.fast and getattr(student.model[-1], "one2one_cv2", None) is None:  # else the loss needs both
                student.fuse(verbose=False)
        return model

    def get_dataloader(self, dataset_path: str, batch_size: int) -> ViewLoader:
        dataset = ValDataset(self.split.records, self.options.tiling(int(self.stride), self._limits))
        runtime = self.options.runtime(self.device, half=self.args.quantize == 16, exported=self._exported)
        loader = ViewLoader(dataset, runtime.input_format(self._limits.batch or batch_size), self.args.workers)
        self._this_run.callback(loader.close)
        return loader

    def init_metrics(self, model: Any) -> None:
        network = model if self.training else model.model
        runtime = self.options.runtime(self.device)
        runtime.prepare_for_inference(network, self.options.max_det, self.options.agnostic)
        self.names = self.metrics.names = dict(enumerate(self.split.names))
        self.nc, self.seen = len(self.names), 0
        class_map = self.data.class_map(model.names)
        self._class_map = torch.from_numpy(class_map).float()
        self._saved_thresholds = dict(zip(class_map.tolist(), saved_with(model).get("thresholds", ())))
        self.postprocessor = replace(
            self.options.postprocessor(getattr(model, "end2end", False)),
            classes=np.flatnonzero(class_map >= 0).tolist() if (class_map < 0).any() else None,
            agnostic=self.args.single_cls or self.options.agnostic,
            multi_label=not self.args.single_cls,
        )
        cpu_network = None
        if isinstance(self.dataloader, ViewLoader):
            cpu_network = runtime.cpu_network(network, model.forward)
            self._this_run.callback(runtime.prepare_process)
        self._stand_in_for(model, cpu_network)
        self.confusion_matrix = ConfusionMatrix(
            names=self.names, save_matches=self.args.visualize and not self.training
        )
        self.detections: dict[int, Detections] = {}
        self._collector = Collector()
        most = max(int((record.roles == Role.OBJECT).sum()) for record in self.split.records)
        if most > self.args.max_det and not self.training:
            LOGGER.warning(f"An image has {most} objects, but max_det={self.args.max_det} caps its detections.")

    def _stand_in_for(self, model: Any, cpu_network: CpuNetwork | None) -> None:
        """Ultralytics' loop calls `model`, which is this run's own copy. The loader starts the passes before that."""
        network: Any = cpu_network
        if self.args.augment and not self.training and model.format == "pt":
            network = Augmented(cpu_network or model.forward, self.postprocessor, int(model.stride), len(model.names))

        def forward(pixels: Tensor, **_: Any) -> Any:
            return self._started.result() if self._started else network(pixels)

        if cpu_network:
            self._this_run.enter_context(temporarily(self.dataloader, network=network, scheduler=cpu_network))
        if network:
            self._this_run.callback(vars(model).pop, "forward")
            model.forward = forward

    def get_desc(self) -> str:
        return f"{'Validating':>22}"

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._started = batch.get("started")
        if self._started and torch.get_num_threads() > 1:  # the others would spin on the network's cores
            torch.set_num_threads(1)
        return {key: value.to(self.device) if isinstance(value, Tensor) else value for key, value in batch.items()}

    def postprocess(self, output: Any) -> list[dict[str, Tensor]]:
        found = self.postprocessor.in_views(self.postprocessor.candidates(output))
        return [
            {"bboxes": rows[:, :4], "conf": rows[:, 4], "cls": self._class_map[rows[:, 5].long()]} for rows in found
        ]

    def update_metrics(self, preds: list[dict[str, Tensor]], batch: dict[str, Any]) -> None:
        """Collect views, and finish each image once its last one is in."""
        per_view = [torch.column_stack((view["bboxes"], view["conf"], view["cls"])) for view in preds]
        for image in self._collector.add(batch["slots"], per_view):
            found = self.postprocessor.in_frame(image.per_view, image.layout)
            self.detections[self.dataloader.order[image.image_index]] = self._finish(found)
            self.seen += 1

    def _finish(self, found: Tensor) -> Detections:
        rows = found.double().numpy()
        xywh = np.hstack((rows[:, :2], rows[:, 2:4] - rows[:, :2])).round(BOX_DECIMALS)
        classes = rows[:, 5].astype(int)
        detections = Detections(xywh, rows[:, 4].round(SCORE_DECIMALS), classes)
        if PROTOCOLS[self.data.protocol].ignores_classes:  # a car that is also called a truck must count once
            survivors = suppress(found[:, :4], found[:, 4], 0 * found[:, 5].long(), self.args.iou, len(found))
            detections = replace(detections, distinct=np.isin(np.arange(len(rows)), survivors.numpy()))
        return detections

    def gather_stats(self) -> None:
        if RANK > -1 and dist.is_initialized():
            shares: list[Any] = [None] * dist.get_world_size()
            dist.gather_object(self.detections, shares if RANK == 0 else None, dst=0)
            self.detections = {index: found for share in shares for index, found in (share or {}).items()}
            self.seen = len(self.detections)

    def get_stats(self) -> dict[str, Any]:
        detections = [self.detections[index] for index in range(len(self.split.records))]
        self.protocol = PROTOCOLS[self.data.protocol](self.split, detections, self.args.max_det)
        self.metrics.fill(self.protocol, self.save_dir, self.args.plots, self.on_plot)
        self._curves = OperatingCurves(self.protocol.truths, detections, self.nc)
        self.best_thresholds = self._curves.best_thresholds(self.args.conf)
        if self.args.plots or self.confusion_matrix.matches is not None:
            self._fill_confusion_matrix()
        if self.args.save_json and not self.training:
            for path in write_results(self.save_dir, self.data.protocol, self.split, detections):
                LOGGER.info(f"Wrote {path}")
        if self.args.save_txt and not self.training:
            self._save_labels(detections)
        return self.metrics.results_dict

    def print_results(self) -> None:
        if not len(self.protocol.truths):
            LOGGER.warning(f"The {self.args.split} split has no labels, so there is nothing to score.")
        elif self.training:
            LOGGER.info(headline(self.protocol))
        else:
            LOGGER.info(f"{full_report(self.protocol)}\n\n{self._threshold_report()}")

    def _threshold_report(self) -> str:
        """What `predict` would find with no `conf=`."""
        in_use = [self._saved_thresholds.get(c, USUAL_THRESHOLD) for c in range(self.nc)]
        table = self._curves.table(self.split.names, in_use, self.best_thresholds)
        return f"At the thresholds that predict uses, and IoU 0.5\n{table}"

    def _fill_confusion_matrix(self) -> None:
        """From the confident detections that the protocol counts. With `visualize`, each image's matches are drawn."""
        matching, result = self.protocol.standard
        found = matching.found[result.counted[0] & (matching.found.scores > max(self.args.conf, 0.25))]
        found = found[np.argsort(found.images, kind="stable")]
        truths = matching.truths[~matching.truths.is_region & (matching.truths.classes != ANY_CLASS)]
        records = self.split.records
        writer = self._this_run.enter_context(closing(MediaWriter()))
        style = Style(self.args.line_width, labels=self.args.show_labels, scores=False)
        for image, (record, name) in enumerate(zip(records, result_names(records))):
            seen, true = found.in_image(image), truths.in_image(image)
            predicted = _as_tensors(seen.xywh, seen.classes) | {"conf": torch.from_numpy(seen.scores)}
            self.confusion_matrix.process_batch(predicted, _as_tensors(true.xywh, true.classes), conf=0)
            if (matches := self.confusion_matrix.matches) is not None:
                save_matches(writer, record, matches, self.save_dir / "visualizations" / f"{name}.jpg", style)

    def _save_labels(self, detections: list[Detections]) -> None:
        records = self.split.records
        for name, record, found in zip(result_names(records), records, detections):
            file = self.save_dir / "labels" / f"{name}.txt"
            file.unlink(missing_ok=True)  # Ultralytics appends
            rows = _as_tensors(found.boxes_xywh, found.classes) | {"conf": torch.from_numpy(found.scores)}
            self.save_one_txt(rows, self.args.save_conf, record.size_wh[::-1], file)


def _as_tensors(boxes_xywh: np.ndarray, classes: np.ndarray) -> dict[str, Tensor]:
    xyxy = np.hstack((boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]))
    return {"bboxes": torch.from_numpy(xyxy), "cls": torch.from_numpy(classes)}
