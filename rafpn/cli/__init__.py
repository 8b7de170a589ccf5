"""The `rafpn` command. Each subcommand imports what it needs, so that scoring does not wait for PyTorch."""

import argparse
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from rafpn import __version__
from rafpn.errors import InputError
from rafpn.runtime.ending import skip_last_collection


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rafpn", description="Small-object detection for drone imagery. Train, validate and predict with `yolo`."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="make a small data set, train on it, and survey a made-up flight")
    demo.add_argument("--dir", type=Path, default=Path("runs/demo"), help="where to write (default: %(default)s)")
    demo.add_argument("words", nargs="*", metavar="key=value", help="passed on to `yolo train`")

    survey = commands.add_parser("survey", help="search a drone's card: what was seen, how many, and where")
    survey.add_argument(
        "words", nargs="+", metavar="SOURCE", help="folders, photos, videos, GeoTIFFs, and key=value as for `predict`"
    )
    survey.add_argument("--model", help="a checkpoint or an export (default: the starter weights)")
    survey.add_argument("--dir", type=Path, help="where to write (default: a folder for this card in runs/survey)")

    score = commands.add_parser("score", help="the official score of any detector's result files")
    score.add_argument("detections", type=Path, help="a folder of VisDrone or UAVDT text files, or a COCO JSON list")
    score.add_argument("--data", required=True, help="the data YAML or folder")
    score.add_argument("--split", default="val", choices=("train", "val", "test"))
    score.add_argument("--protocol", help="visdrone, tinyperson, uavdt or coco (default: by the data's format)")
    score.add_argument("--max-det", type=int, default=3000, help="the coco protocol's cap (default: %(default)s)")
    score.add_argument("--json", action="store_true", help="print one JSON object; notes go to standard error")

    compare = commands.add_parser("compare", help="train several models alike, and tabulate their cost and scores")
    compare.add_argument("words", nargs="+", metavar="MODEL", help="models, and key=value settings for `yolo train`")
    compare.add_argument("--data", help="the data YAML; without it, only the costs are measured")
    compare.add_argument("--seeds", type=int, default=1, help="runs per model (default: %(default)s)")
    compare.add_argument("--own-recipes", action="store_true", help="train each model as `yolo train` would")
    compare.add_argument("--table", metavar="NAME", help="write the report to DIR/NAME; all tables share DIR's runs")
    compare.add_argument("--dir", type=Path, default=Path("runs/compare"), help="where to write (default: %(default)s)")

    heatmap = commands.add_parser("heatmap", help="draw feature maps over an image")
    heatmap.add_argument("words", nargs="+", metavar="MODEL... IMAGE", help="and key=value settings such as imgsz=")
    heatmap.add_argument("--out", type=Path, help="the picture to write (default: runs/heatmap/IMAGE.png)")
    return parser


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names, on a console that is not UTF-8
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)  # words may follow the options too
    if rest and (args.command == "score" or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.words = [*getattr(args, "words", ()), *rest]
    try:
        import_module(f"rafpn.cli.{args.command}").run(args)
    except (InputError, OSError) as error:
        print(f"rafpn {args.command}: {error}", file=sys.stderr)
        return 1
    if argv is None:  # this is the whole program
        skip_last_collection()
    return 0
