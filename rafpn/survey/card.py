"""What a card holds: a row for every file, and for those to search, what their metadata says."""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from rafpn.data.listing import UNREAD_SUFFIXES, is_image, walk
from rafpn.errors import InputError
from rafpn.geo.georeference import Georeference
from rafpn.geo.srt import Telemetry, read_srt
from rafpn.geo.tags import Tags, read_photo_tags
from rafpn.media.headers import parse_header
from rafpn.media.images import UnreadableImage, explaining_errors, is_huge_tiff
from rafpn.media.raster import Raster
from rafpn.media.video import main_stream, open_container
from rafpn.report import pictures
from rafpn.report.findings import DAMAGED, MOSAIC, PHOTO, VIDEO, InputFile
from rafpn.report.outputs import WRITERS

VIDEO_SUFFIXES = frozenset({".asf", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"})
RAW_SUFFIXES = UNREAD_SUFFIXES | {".dng"}
PROXY_SUFFIXES = (".lrf", ".lrv", ".thm", ".scr")
SYSTEM_FOLDERS = ("System Volume Information", "$RECYCLE.BIN", "lost+found")


@dataclass
class Source:
    """A file to search. Which of the last three it has follows its kind."""

    row: InputFile
    work: float  # megapixels
    no_position: str = ""
    parts: list[Path] = field(default_factory=list)  # other files that its pixels depend on
    tags: Tags = field(default_factory=Tags)
    telemetry: Telemetry | None = None
    georeference: Georeference | None = None


def list_files(sources: Iterable[Path]) -> list[Path]:
    """Each once, in order. What a survey has written is no input."""
    files: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no file or folder {source}")
        for file in walk(source, (pictures.FOLDER, *SYSTEM_FOLDERS)) if source.is_dir() else [source]:
            if file.name not in WRITERS or not file.with_name(pictures.FOLDER).is_dir():
                files.setdefault(file.resolve(), file.absolute())
    return list(files.values())


def read_card(files: list[Path]) -> tuple[list[InputFile], list[Source]]:
    rows = [InputFile(file) for file in files]
    pictures_by_stem = {
        _stem(file): file for file in files if is_image(file) and file.suffix.lower() not in RAW_SUFFIXES
    }
    videos_by_stem = {_stem(file): file for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
    sources = []
    for row in rows:
        suffix = row.path.suffix.lower()
        picture = pictures_by_stem.get(_stem(row.path))
        video = videos_by_stem.get(_stem(row.path))
        if not row.path.is_file():
            row.reason = "it is a broken link, or no ordinary file"
        elif suffix in RAW_SUFFIXES:
            twin = f"it is the raw twin of {picture.name}" if picture else ""
            row.reason = twin or "it is a camera's raw file, which has to be developed into a JPEG or TIFF first"
            row.kind = "" if twin else PHOTO
        elif suffix in VIDEO_SUFFIXES:
            sources.append(_video(row))
        elif is_image(row.path):
            try:
                sources.append(_picture(row))
            except UnreadableImage as error:
                row.status = DAMAGED
                row.reason = error.reason
        elif suffix == ".srt":
            row.reason = f"it is the telemetry of {video.name}" if video else "it is telemetry with no video beside it"
        elif suffix in PROXY_SUFFIXES:
            row.reason = "it is a camera's small copy of a photo or video"
        else:
            row.reason = "it is in none of the formats of photos and videos that are read"
    return rows, sources


def _stem(file: Path) -> tuple[Path, str]:
    return file.parent, file.stem.lower()


def _picture(row: InputFile) -> Source:
    row.kind = PHOTO
    with explaining_errors(row.path), row.path.open("rb") as stream:
        header = parse_header(stream)
    row.size_wh = header.size_wh
    source = Source(row, math.prod(header.size_wh) / 1e6)
    if header.format == "TIFF":
        with closing(Raster(row.path)) as raster:
            source.georeference = Georeference.of(raster.dataset)
            source.parts = [Path(name) for name in raster.dataset.files[1:]]
        if source.georeference or is_huge_tiff(row.path):
            row.kind = MOSAIC
            row.size_wh = raster.size_wh
            source.no_position = "" if source.georeference else "it has no coordinate system that is tied to the Earth"
            return source
    source.tags, row.time, source.no_position = read_photo_tags(row.path, header)
    return source


def _video(row: InputFile) -> Source:
    row.kind = VIDEO
    source = Source(row, _megapixels_of_video(row.path), "there is no .SRT file beside it")
    beside = (row.path.with_suffix(suffix) for suffix in (".SRT", ".srt", ".Srt"))
    if subtitles := next((file for file in beside if file.is_file()), None):
        try:
            source.telemetry = telemetry = read_srt(subtitles)
        except (OSError, InputError):
            source.no_position = f"{subtitles.name} cannot be read"
        else:
            source.no_position = telemetry.no_position and f"in {subtitles.name}, {telemetry.no_position}"
            row.time = telemetry.start.isoformat() if telemetry.start else ""
    return source


def _megapixels_of_video(file: Path) -> float:
    """The search will report a file that does not open."""
    import av

    try:
        with open_container(str(file)) as container:
            stream = main_stream(container)
            if stream is None:
                return 0
            frames = stream.frames or (container.duration or 0) / av.time_base * (stream.average_rate or 0)
            return float(frames * stream.codec_context.width * stream.codec_context.height / 1e6)
    except av.FFmpegError:
        return 0
