"""TinyPerson: COCO JSON with extra flags, in which people at sea and on land become one class."""

from rafpn.data.formats import coco
from rafpn.data.records import Role, Split
from rafpn.data.spec import DataSpec

ANNOTATIONS = {"train": "annotations/tiny_set_train.json", "test": "annotations/task/tiny_set_test_all.json"}


def read(spec: DataSpec, split: str, need_images: bool) -> Split:
    names = spec.fixed_names(["person"])
    folder = coco.image_folder(spec, split, need_images)
    if folder.name.lower() == "labeled_images":  # each `file_name` starts with it
        folder = folder.parent
    official = ANNOTATIONS.get(folder.name.lower()) or ANNOTATIONS["train" if split == "train" else "test"]
    root = folder.parent if folder.name.lower() in ANNOTATIONS else spec.root
    file = spec.existing(spec.annotations.get(split, root / official))
    content = coco.load_annotations(file)
    classes = {str(category["id"]): 0 for category in content["categories"]}
    records, problems = coco.read_records(file, content, folder, classes, _role, need_images)
    return Split(records, names, [1], problems)


def _role(annotation: coco.Entry) -> Role:
    if coco.is_set(annotation, "ignore", "uncertain", "iscrowd"):
        return Role.REGION
    return Role.UNTRAINED if coco.is_set(annotation, "logo", "in_dense_image") else Role.OBJECT
