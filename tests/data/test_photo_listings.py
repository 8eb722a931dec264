"""Folders and manifests as people bring them, and the survey of what they list."""

import hashlib
import os
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cafeboost.core.errors import InputError
from cafeboost.core.parallel import in_order
from cafeboost.core.progress import Progress
from cafeboost.data.photos import folders, manifests, tree
from cafeboost.data.photos.listing import Reading, check_classes
from cafeboost.data.photos.survey import survey

SAMPLES = Path(__file__).parents[1] / "images" / "files"


class Heard(Progress):
    def __init__(self):
        self.notes, self.counts = [], []

    def note(self, text):
        self.notes.append(text)

    def counted(self, work, done, total):
        self.counts.append((work, done, total))

    def once(self, *phrases):
        return sum(all(phrase in note for phrase in phrases) for note in self.notes) == 1


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "my [photos]").mkdir()
    return tmp_path / "my [photos]"


def make(root, *names):
    """Each file is a different picture, whatever its extension. A name that ends in / is an empty folder."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (root / name).mkdir()
        else:
            Image.frombytes("L", (4, 4), hashlib.sha256(name.encode()).digest()[:16]).save(root / name, "PNG")
    return root


def read_folder(root, heard, **flags):
    listing = folders.read(tree.scan(root), heard, Reading(**flags)).splits
    check_classes(root, listing, heard)
    return listing


def classes(listing):
    return {split: " ".join(photo.name for photo in photos) for split, photos in listing.items()}


@pytest.mark.parametrize(
    ("files", "wanted", "phrase"),
    [
        ("1/a.jpg 2/a.JPG 10/a.png", {"train": "1 10 2"}, None),
        ("cat/a.jpg", {"train": "cat"}, None),
        ("cat/a.jpg cat/x/y/b.jpg dog/x/c.jpg", {"train": "cat cat dog"}, "--depth -1"),
        ("cat/download cat/a.php", {"train": "cat cat"}, None),
        ("cat/a.jpg cat/._a.jpg cat/@eaDir/a.jpg .git/a.jpg __MACOSX/cat/a.jpg cat/a.txt", {"train": "cat"}, None),
        ("Train/a/1.jpg Train/b/1.jpg Valid/b/1.jpg TEST/a/1.jpg", {"train": "a b", "val": "b", "test": "a"}, None),
        ("test/a/1.jpg test/b/1.jpg", {"test": "a b"}, None),
        ("train/train/1.jpg", {"train": "train"}, "--label"),
        ("train/a/x/1.jpg", {"train": "a"}, "--depth -1"),
        ("steam_train/x/1.jpg bus/x/1.jpg", {"train": "bus steam_train"}, "--depth -1"),
        ("seg_train/seg_train/a/1.jpg seg_test/a/1.jpg", {"train": "a", "test": "a"}, "going into 'seg_train'"),
        ("pets/cat/1.jpg pets/dog/1.jpg __MACOSX/pets/1.jpg", {"train": "cat dog"}, "going into 'pets'"),
        ("pets/cover.jpg pets/train/cat/1.jpg", {"train": "cat"}, "going into 'pets'"),
        ("cat/1.jpg cat/old/2.jpg", {"train": "cat cat"}, "--depth -1"),
        ("bus/1.jpg car/1.jpg train/1.jpg", {"train": "bus car train"}, "a class, not a split"),
        ("train/a/1.jpg extra/1.jpg", {"train": "a"}, "'extra' (1 picture)"),
        ("train/a/1.jpg test/1.jpg test/2.jpg", {"train": "a"}, "2 pictures but no class folders"),
        ("train/a/images/1.jpg val/images/1.jpg", {"train": "a"}, "1 picture but no class folders"),
        ("cat/1.jpg dog/1.jpg x.jpg y.jpg", {"train": "cat dog"}, "2 pictures in no class folder"),
        ("cat/1.jpg cat/a.MOV cat/b.mov cat/c.nef", {"train": "cat"}, "(2 .mov, 1 .nef)"),
        ("train/cafe\u0301/1.jpg test/caf\xe9/1.jpg", {"train": "caf\xe9", "test": "caf\xe9"}, None),
        ("train/Cat/1.jpg test/cat/1.jpg", {"train": "Cat", "test": "cat"}, "'Cat' and 'cat' differ only"),
        ("cat/1.jpg #recycle/cat/2.jpg @Recycle/2.jpg cat/#snapshot/2.jpg #1/1.jpg", {"train": "#1 cat"}, None),
        ("mask/1.png no_mask/1.png", {"train": "mask no_mask"}, None),
        ("gloves/1.jpg masks/1.jpg", {"train": "gloves masks"}, None),
        ("documents/1.jpg photos/1.jpg", {"train": "documents photos"}, "--label"),
        ("invalid/1.jpg valid/1.jpg", {"train": "invalid valid"}, "a class, not a split"),
        ("1234-56/1.jpg 1234-57/1.jpg", {"train": "1234-56 1234-57"}, None),
        ("cat/1.jpg dog/1.jpg labels.csv", {"train": "cat dog"}, "labels.csv"),
    ],
)
def test_a_folder_layout(root, heard, files, wanted, phrase):
    make(root, *files.split())
    assert classes(read_folder(root, heard)) == wanted
    assert heard.once(phrase) if phrase else heard.notes == []


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        ("1.jpg 2.jpg", "each class needs its own folder"),
        ("train/1.jpg test/1.jpg", "each class needs its own folder"),
        ("1.jpg a.csv b.csv", "give the file that has the labels: .*a.csv, .*b.csv"),
        ("val/a/1.jpg valid/a/1.jpg", "both the val split"),
        ("cat/a.mp4", "no pictures, only 1 file"),
        ("images/1.jpg annotations/1.png", "'annotations' does not look like the name of a class; .* --depth 1"),
        ("set/JPEGImages/1.jpg set/SegmentationClass/1.png", "'JPEGImages' does not .* --depth 2"),
        ("data/cat/1.jpg data/dog/1.jpg figures/1.png", "'data' does not"),
        ("train/images/1.jpg val/images/1.jpg", "no class folders|'images' does not"),
        ("train2017/1.jpg val2017/1.jpg", "'train2017' does not"),
        ("train/cat.1.jpg test1/1.jpg", "'test1' does not"),
        ("cat/1.jpg dog/1.jpg test/1.jpg", "'test' does not"),
        ("photos/1.jpg", "--label NAME"),
        ("2026-05-01/1.jpg 2026-05-02/1.jpg", "'2026-05-01' does not"),
        ("nut/train/good/1.png nut/test/dent/1.png bolt/train/good/1.png", "'nut' has splits of its own"),
        ("ill/scans/7.png ill/masks/7.png well/scans/8.png", "ill/masks/7.png looks like the mask"),
        ("ill/7.png ill/7_mask_1.png well/8.png", "7_mask_1.png looks like the mask"),
        ("rgb/7.jpg ground_truth/7.png", "looks like the mask"),
    ],
)
def test_a_folder_that_is_refused(root, heard, files, phrase):
    with pytest.raises(InputError, match=phrase):
        read_folder(make(root, *files.split()), heard)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ("pets/README.md pets/train/cat/1.jpg pets/test/cat/2.jpg", {"cat": ["pets/train/cat/1.jpg"]}),
        ("cat/1.jpg cat/.2.jpg dog/old/1.png #recycle/1.jpg", {"cat": ["cat/1.jpg"], "dog": ["dog/old/1.png"]}),
        ("1.jpg notes.txt", {"": ["1.jpg"]}),
        ("Photos/1.jpg", {"": ["Photos/1.jpg"]}),
        ("notes.txt ../cat/1.jpg", {}),
        ("set/images/1.jpg set/labels.csv", "labels seem to be in set/labels.csv"),
        ("set/images/1.jpg set/masks/1.png", "'images' does not look"),
        ("test/cat/1.jpg", "only test photos"),
    ],
)
def test_classes_from_names_alone(files, wanted):
    if isinstance(wanted, dict):
        assert folders.classes_of(files.split()) == wanted
    else:
        with pytest.raises(InputError, match=wanted):
            folders.classes_of(files.split())


def test_links_are_followed_but_not_in_circles(root, tmp_path, heard):
    make(tmp_path, "elsewhere/1.jpg")
    make(root, "cat/1.jpg")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "fox").symlink_to(tmp_path / "unmounted")
    (root / "cat" / "up").symlink_to(tmp_path)
    (root / "cat" / "self.jpg").symlink_to("self.jpg")
    assert classes(survey(read_folder(root, heard), heard)) == {"train": "cat dog"}
    assert heard.once("did not follow 1 link")
    assert heard.once("fox: is a link to something that does not exist")
    assert heard.once("self.jpg: cannot be read")


def test_a_locked_class_is_named(root, heard):
    make(root, "cat/1.jpg", "dog/1.jpg")
    (root / "dog").chmod(0)
    try:
        if os.access(root / "dog", os.R_OK):
            pytest.skip("permissions do not bind this user")
        assert classes(survey(read_folder(root, heard), heard)) == {"train": "cat"}
        assert heard.once("dog: cannot be read: Permission denied")
    finally:
        (root / "dog").chmod(0o700)


def test_pictures_to_predict(root, heard):
    make(root, "b.jpg", "a.jpg", "x/c.jpg", ".hidden.jpg", "clip.mp4", "none/")
    given = ["./absent.jpg", "", root / "clip.mp4"]
    found = [str(root / name) for name in ("a.jpg", "b.jpg", "x/c.jpg")]
    assert folders.find_pictures([*given, root], heard) == [*map(str, given), *found]
    assert heard.once("1 .mp4")
    with pytest.raises(InputError, match="holds no pictures"):
        folders.find_pictures([root / "none"], heard)


@pytest.fixture
def read(root, heard):
    make(root, "p/a.jpg", "p/b c.jpg", "p/d.png")

    def read(content):
        (root / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert manifests.recognises(root / "list.csv")
        return {
            split: [(Path(photo.path).relative_to(root).as_posix(), photo.name) for photo in photos]
            for split, photos in manifests.read(root / "list.csv", heard, Reading()).splits.items()
        }

    return read


PLAIN = "path,label\np/a.jpg,caf\xe9\np/b c.jpg,007\n"


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", " , ", " ")),
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", ",,\n,,,\n\n")),
        *(PLAIN.replace("path,label\n", header) for header in ("", "File Name,Class\n", "Foto,Art\n", "A title\n")),
        PLAIN.replace("/", "\\"),
        PLAIN.replace(".jpg", ""),
        PLAIN.replace("p/a.jpg", "P/A.JPG"),
        PLAIN.replace("\xe9", "e\u0301"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "My photos, by kind, 2024\n\n" + PLAIN.replace(",", ";"),
        ",category,width,image\n0,caf\xe9,4,p/a.jpg\n1,007,4,p/b c.jpg\n",
        "id,breed\np/a,caf\xe9\np/b c,007\n",
        'path,label,notes\np/a.jpg,caf\xe9,"two\nlines"\np/b c.jpg,007\n',
        "0,caf\xe9,p/a.jpg\n1,007,p/b c.jpg\n",
        "p/a.jpg caf\xe9\np/b c.jpg   007\n",
        "p/a.jpg\tcaf\xe9\np/b c.jpg 007\n",
        'caf\xe9 p/a.jpg\n007 "p/b c.jpg"\n',
    ],
)
def test_a_manifest_in_another_form(read, content):
    assert read(content) == {"train": [("p/a.jpg", "caf\xe9"), ("p/b c.jpg", "007")]}


@pytest.mark.parametrize("label", ["NA", "None", "true", "T-shirt/top", "1.0", "train", "label", "tench, Tinca tinca"])
@pytest.mark.parametrize("form", ['path,label\np/a.jpg,"{}"\n', "p/a.jpg;{}\n", "p/a.jpg {}\n"])
def test_a_label_stays_text(read, form, label):
    assert read(form.format(label)) == {"train": [("p/a.jpg", label)]}


@pytest.mark.parametrize("header", ["path,label,split\n", "file,class,subset\n", ""])
@pytest.mark.parametrize("separator", [",", " "])
def test_a_split_column_is_honoured(read, header, separator):
    listing = read(f"{header}p/a.jpg,x,TEST\np/b c.jpg,x,validation\np/d.png,y,train\n".replace(",", separator))
    assert list(listing.items()) == [
        ("train", [("p/d.png", "y")]),
        ("val", [("p/b c.jpg", "x")]),
        ("test", [("p/a.jpg", "x")]),
    ]


def test_a_path_finds_its_file_in_another_unicode_form(read, root):
    make(root, "e\u0301/e\u0301.jpg")
    ((path, _),) = read("\xe9/\xe9.jpg,x")["train"]
    assert (root / path).is_file()


def test_a_no_break_space_makes_no_second_class(read):
    assert {name for _, name in read("p/a.jpg,red fox\np/d.png,red\xa0fox\n")["train"]} == {"red fox"}


def test_a_repeated_row_is_dropped_and_counted(read, heard):
    assert read(PLAIN + PLAIN.replace("p/", "./p/")) == read(PLAIN)
    assert heard.once("2 repeated rows (line 5, line 6)")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (PLAIN + "\np/d.png, \n", "line 5: has no label"),
        (PLAIN + "p/d.png\n", "line 4: has no label"),
        ("p/d.png\np/a.jpg,x\n", "line 1: has no label"),
        (PLAIN + "p/d.png,c\0at\n", "line 4: the name .* control character"),
        (PLAIN + ",x\n", "line 4: has no path"),
        (PLAIN + "p/d.png,cat, black\n", "line 4: has 3 cells for 2 columns"),
        (PLAIN + "p/a.jpg,dog\n", "'caf\xe9' on line 2 and 'dog' on line 4"),
        (PLAIN + "https://example.org/a.jpg,x\n", "line 4: .* is a URL"),
        ('path,label,notes\np/a.jpg,x,"open\np/d.png,y,\n', "line 2: a quotation mark"),
        ("path,label,split\np/a.jpg,x,holdout\n", "line 2: the split is 'holdout'"),
        ("path,label\n", "only a header"),
        ("\n\n", "is empty"),
        ("p/a.jpg\np/d.png\n", "has the labels"),
        ("file,colour,shape\np/a.jpg,red,round\n", "1 'file', 2 'colour', 3 'shape'; give --label-column"),
        ("image,class,category\np/a.jpg,x,y\n", "which column has the labels"),
        ("height,weight\n1,2\n", "which column has the paths"),
        ("path,label\na.jpg,x\n", "none of its files exists"),
        ('{"images": [], "annotations": []}', "is JSON, but neither"),
        ("p/a.jpg,\u043a\u043e\u0448\u043a\u0430\n".encode("cp1251"), "line 1: .* --encoding"),
        (PLAIN.encode() + "p/d.png,\xe9\n".encode("cp1252"), "line 4: .* --encoding"),
    ],
)
def test_a_manifest_that_is_refused(read, content, phrase):
    with pytest.raises(InputError, match=phrase):
        read(content)


def test_an_id_that_fits_two_files_is_refused(read, root):
    make(root, "p/a.png")
    with pytest.raises(InputError, match="line 2: 'p/a' could be"):
        read("path,label\np/a,x\n")


def test_a_workbook_is_refused_by_name_and_a_picture_is_no_manifest(root, heard):
    with zipfile.ZipFile(root / "list.csv", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    assert manifests.recognises(root / "list.csv")
    with pytest.raises(InputError, match="workbook"):
        manifests.read(root / "list.csv", heard, Reading())
    assert not manifests.recognises(SAMPLES / "baseline.jpg")


def test_a_missing_file_is_skipped_with_its_line(read, root, heard):
    read(PLAIN + "p/gone.jpg,007\n")
    listing = manifests.read(root / "list.csv", heard, Reading()).splits
    assert len(survey(listing, heard)["train"]) == 2
    assert heard.once("gone.jpg: does not exist", "list.csv, line 4")
    with pytest.raises(InputError, match="line 4"):
        survey(listing, heard, strict=True)


def test_broken_files_and_lost_classes_are_named_and_skipped(root, heard):
    make(root, "cat/1.jpg", "dog/", "fox/")
    (root / "cat" / "2.jpg").touch()
    (root / "dog" / "1.jpg").write_text("<html>")
    listing = read_folder(root, heard)
    (photo,) = survey(listing, heard)["train"]
    assert (photo.path, photo.name) == (str(root / "cat" / "1.jpg"), "cat")
    assert np.array(photo.fingerprint, "<i8").tobytes() == hashlib.sha256(Path(photo.path).read_bytes()).digest()[:8]
    assert all(map(heard.once, ["2.jpg: is empty", "web page", "'dog' has no usable photo", "'fox' is empty"]))
    assert heard.counts == [("checking photos", done, 3) for done in (1, 2, 3)]

    strict = Heard()
    with pytest.raises(InputError, match=r"2 files cannot be used; the first is .*2\.jpg"):
        survey(listing, strict, strict=True)
    assert strict.notes == heard.notes


def test_an_empty_class_stops_a_strict_survey(root, heard):
    with pytest.raises(InputError, match="class 'fox' is empty"):
        survey(read_folder(make(root, "cat/1.jpg", "fox/"), heard), heard, strict=True)


def test_a_split_with_nothing_usable_is_an_error(root, heard):
    make(root, "train/cat/1.jpg", "test/cat/")
    (root / "test" / "cat" / "1.jpg").touch()
    with pytest.raises(InputError, match="none of the photos in the test split"):
        survey(read_folder(root, heard), heard)


def test_copies_are_dropped_within_a_class_and_noted_elsewhere(root, heard):
    make(root, "train/cat/1.jpg", "train/dog/", "test/cat/")
    for copy in ("train/cat/2.jpg", "train/dog/1.jpg", "test/cat/1.jpg"):
        (root / copy).write_bytes((root / "train/cat/1.jpg").read_bytes())
    surveyed = survey(read_folder(root, heard), heard, strict=True)
    assert classes(surveyed) == {"train": "cat dog", "test": "cat"}
    assert all(map(heard.once, ["1 duplicate", "more than one class", "more than one split"]))


def test_a_missing_decoder_takes_one_line(root, heard, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    make(root, "cat/")
    for index, name in enumerate(["photo.heic", "photo.heic", "grey16_12bit.png", "grey16_12bit.tif"]):
        (root / "cat" / f"{index}{name}").write_bytes((SAMPLES / name).read_bytes())
    survey(read_folder(root, heard), heard)
    assert len(heard.notes) == 1
    assert heard.once("2 files", "pip install pillow-heif")


def test_the_thread_map_keeps_order_and_takes_little_ahead():
    items = iter(range(100))
    results = in_order(str, items, 4)
    assert [next(results), next(results)] == ["0", "1"]
    assert next(items) == 5
    assert list(results) == [str(item) for item in range(2, 100) if item != 5]


def test_the_thread_map_stops_without_waiting_for_queued_work():
    release, begun = threading.Event(), []

    def work(item):
        begun.append(item)
        return release.wait(10) if item else 1 / item

    with pytest.raises(ZeroDivisionError):
        list(in_order(work, range(100), 50))
    release.set()
    assert len(begun) <= 9
