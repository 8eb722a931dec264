"""COCO, VOC and YOLO exports, read as regions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cafeboost import InputError
from cafeboost.core.progress import Progress
from cafeboost.data import lazy, regions
from cafeboost.data.handles import as_picture
from cafeboost.data.photos.listing import Reading
from cafeboost.data.sources import read_images, read_scenes

COLOURS, SIZE = {"ant": (250, 0, 0), "no": (0, 0, 250)}, (60, 40)
SCENES = {
    "train": {"a": [("ant", (0, 0, 12, 20)), ("ant", (20, 4, 35, 30)), ("no", (40, 10, 60, 40))], "b": []},
    "val": {"c": [("no", (6, 8, 30, 32))], "d": []},
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    (path := Path("set", path)).parent.mkdir(parents=True, exist_ok=True)
    content.save(path) if isinstance(content, Image.Image) else path.write_text(content, "utf-8")


def photo(things):
    picture = Image.new("RGB", SIZE, "white")
    for name, box in things:
        picture.paste(COLOURS[name], box)
    return picture


def xml(things, size=SIZE):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box.format(*corners)}</object>" for name, corners in things)
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>old name.jpg</filename>{sides}{objects}</annotation>"


def coco_of(photos):
    boxes = [(number, *thing) for number, things in enumerate(photos.values()) for thing in things]
    return {
        "images": [{"id": k, "file_name": f"{name}.png", "width": 60, "height": 40} for k, name in enumerate(photos)],
        "categories": [{"id": 7, "name": "ant"}, {"id": 3, "name": "no"}, {"id": 0, "name": "unused"}],
        "annotations": [
            {"image_id": number, "category_id": 7 if name == "ant" else 3, "bbox": [x, y, right - x, bottom - y]}
            for number, name, (x, y, right, bottom) in boxes
        ],
    }


def each_photo(pattern):
    for split, photos in SCENES.items():
        for name, things in photos.items():
            write(pattern.format(split=split, name=name), photo(things))
            yield split, name, things


def coco():
    list(each_photo("{split}2017/{name}.png"))
    for split, photos in SCENES.items():
        write(f"annotations/instances_{split}2017.json", json.dumps(coco_of(photos)))


def roboflow():
    """Both splits use the same names."""
    for split, photos in SCENES.items():
        for name, things in (renamed := dict(zip("xy", photos.values(), strict=True))).items():
            write(f"{split}/{name}.png", photo(things))
        write(f"{split}/_annotations.coco.json", "\ufeff" + json.dumps(coco_of(renamed)))


def voc():
    for split, name, things in each_photo("JPEGImages/{name}.png"):
        write(f"Annotations/{name}.xml", xml(things))
        write(f"ImageSets/Main/{split}.txt", "\r\n".join(SCENES[split]))


def voc_of_larger_copies():
    for split, name, things in each_photo("{split}/{name}.png"):
        write(f"{split}/{name}.xml", xml([(label, 2 * np.array(box)) for label, box in things], (120, 80)))


def yolo(outlines=False):
    for split, name, things in each_photo("images/{split}/{name}.png"):
        lines = []
        for label, box in things:
            x, y, right, bottom = np.divide(box, SIZE * 2)
            values = (
                [x, y, right, y, x, bottom] if outlines else [(x + right) / 2, (y + bottom) / 2, right - x, bottom - y]
            )
            lines.append(" ".join([str(int(label == "no")), *(f"{each:.4f}" for each in values)]))
        if lines:
            write(f"labels/{split}/{name}.txt", "\r\n".join(lines) + "\r\n")
    names = ("classes.txt", "ant\nno\n") if outlines else ("data.yaml", "train: images/train\nnames:\n 0: ant\n 1: no")
    write(*names)


def yolo_outlines():
    yolo(outlines=True)


def read(source="set", split="train", progress=None, **flags):
    images = read_images(source, split, False, progress or Progress(), flags=Reading(**flags))[0]
    boxes = [regions.in_pixels(box, SIZE) for box in lazy.boxes(images.pixels)]
    return images, [(images.names[label], box) for label, box in zip(images.labels, boxes, strict=True)]


@pytest.mark.parametrize("export", [coco, roboflow, voc, voc_of_larger_copies, yolo, yolo_outlines])
def test_every_format_gives_the_same_regions_with_the_same_ids(export):
    export()
    photo(SCENES["train"]["a"]).save("a.png")
    whole = lazy.fingerprints(read("a.png", label="x")[0].pixels)[0]
    ids = [whole ^ regions.mark(np.divide(box, SIZE * 2)) for _, box in SCENES["train"]["a"]]
    for source in ("set", shutil.make_archive("set", "zip", "set")):
        images, things = read(source)
        assert (things, read(source, "test")[1]) == (SCENES["train"]["a"], SCENES["val"]["c"])
        assert lazy.fingerprints(images.pixels).tolist() == ids
        for handle, (name, _) in zip(images.pixels.handles(), things, strict=True):
            assert (np.asarray(as_picture(handle)) == COLOURS[name]).all()
        assert [len(each.things) for each in read_scenes(source, Progress())] == [1, 0]
    assert len({whole, *ids}) == 4
    assert (regions.photo_ids(np.array(ids), lazy.boxes(images.pixels)) == whole).all()


@pytest.mark.parametrize(
    ("export", "file", "photos"),
    [
        (coco, "annotations/instances_val2017.json", SCENES["val"]["c"]),
        (roboflow, "val/_annotations.coco.json", SCENES["val"]["c"]),
        (voc, "Annotations/c.xml", SCENES["val"]["c"]),
        (yolo, "data.yaml", SCENES["train"]["a"]),
    ],
)
def test_one_file_of_an_export_can_be_the_source(export, file, photos):
    export()
    assert read(f"set/{file}")[1] == photos


def test_a_data_yml_is_read_like_a_data_yaml():
    yolo()
    assert read(Path("set/data.yaml").rename("set/data.yml"))[1] == SCENES["train"]["a"]


@pytest.mark.parametrize(
    ("train", "val", "folder"),
    [
        ("images", "images/held", "images/held"),
        ("images", "held/images", "held/images"),
        ("/content/set/images", "C:\\set\\held\\images", "held/images"),
        ("images", "C:\\set\\held.txt", "held"),
        ("autosplit_train.txt", "autosplit_val.txt", "images"),
    ],
)
def test_what_a_data_yaml_holds_out_is_not_learned(train, val, folder):
    write("data.yaml", f"train: {train}\nval: {val}\ntest:\nnames: [ant, no]")
    for label, (place, path) in enumerate([(train, "images/a.png"), (val, f"{folder}/b.png")]):
        write(path, photo([]))
        write(Path(path).with_suffix(".txt"), f"{label} 0.5 0.5 0.2 0.2")
        if place.endswith(".txt"):
            write(place.rpartition("\\")[2], f"./{path}\n")
    assert [read(split=split)[0].names for split in ("train", "test")] == [("ant",), ("no",)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_turns", [True, False])
def test_boxes_land_on_the_upright_photo_whether_or_not_the_tool_turned_it(orientation, tool_turns):
    turns = {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
    things, exif = [("ant", (6, 2, 30, 20))], Image.Exif()
    stored, exif[274] = photo(things).transpose(Image.Transpose[turns[orientation]]), orientation
    box = stored.getchannel("G").point(lambda value: 255 - value).getbbox()
    write("a.xml", xml(things) if tool_turns else xml([("ant", box)], stored.size))
    stored.save("set/a.jpg", exif=exif)
    assert read()[1] == things


ANT = [("ant", (0, 0, 9, 9))]
STRAY = coco_of({"a": ANT}) | {"categories": []}
FAULTS = {
    "is not among the 1 names": {"a.txt": "4 0.5 0.5 0.2 0.2", "classes.txt": "ant"},
    "line 2: is not a class and a box": {"a.txt": "0 0.5 0.5 0.2 0.2\n0 30 20 9 9", "classes.txt": "ant"},
    "no data.yaml or classes.txt": {"a.txt": "0 0.5 0.5 0.2 0.2"},
    "name different classes": {"a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "ant", "more/classes.txt": "bee"},
    "are for 50 x 50 pixels": {"a.xml": xml(ANT, (50, 50))},
    "cannot be read as VOC": {"a.xml": xml(ANT)[:-5]},
    "not all numbers": {"a.xml": xml([("ant", (0, 0, "nan", 9))])},
    "no box lies in its photo": {"a.xml": xml([("ant", (70, 0, 90, 9))])},
    "none of the photos": {"b.xml": xml(ANT)},
    "may be of": {"x/b.png": photo([]), "y/b.png": photo([]), "b.xml": xml(ANT)},
    "the category_id 7": {"boxes.json": json.dumps(STRAY)},
    "not as COCO, YOLO or VOC": {"a.json": '{"shapes": [{"shape_type": "rectangle"}]}'},
    "export them in one of": {"all.xml": '<annotations><image><box label="ant"/></image></annotations>'},
}


@pytest.mark.parametrize("phrase", FAULTS)
def test_a_faulty_export_is_refused_with_its_cause(phrase):
    for name, content in ({"a.png": photo([])} | FAULTS[phrase]).items():
        write(name, content)
    with pytest.raises(InputError, match=phrase):
        read()


def test_what_is_left_out_is_noted():
    content, notes, progress = (
        coco_of({"a": [*ANT, *ANT, ("no", (5, 5, 5, 9))], "gone": ANT, "bad": ANT}),
        [],
        Progress(),
    )
    content["annotations"][0]["iscrowd"], progress.note = 1, notes.append
    for name, each in {
        "a.png": photo([]),
        "bare.png": photo([]),
        "bad.png": "?",
        "c.json": json.dumps(content),
    }.items():
        write(name, each)
    assert read(progress=progress)[1] == ANT
    for phrase in ("crowd", "cannot be found: gone.png", "'no' in set/a.png", "set/bare.png", "cannot use set/bad.png"):
        assert phrase in "\n".join(notes)


def test_a_label_takes_whole_photos():
    voc()
    assert {box for _, box in read(label="all")[1]} == {(0, 0, *SIZE)}
