"""What other tools export, zips, the flags that say how to read a source, and our own output coming back."""

import csv
import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from photo_support import invoke, write_photos
from PIL import Image

from cafeboost import Images, InputError, Learner, Recipe
from cafeboost.core import limits

RIGHT = {"ant": 2, "bee": 1}
ROWS = [("a1", "ant"), ("b1", "bee"), ("a2", "ant")]


def picture(seed):
    Image.frombytes("L", (4, 4), hashlib.md5(seed.encode()).digest()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def photos(pattern):
    return {pattern.format(id=name, label=label): None for name, label in ROWS}


def table(header, pattern):
    return "\n".join([header, *(pattern.format(id=name, label=label) for name, label in ROWS)]).lstrip()


def task(image, *answers, **more):
    results = [[{"from_name": "kind", "value": {"choices": each}}] for each in answers]
    return {"data": {"image": image}, "annotations": [{"result": each, **more} for each in results]}


def contents(files):
    """A picture for None, and JSON for what is neither text nor bytes."""
    for name, content in files.items():
        content = picture(name) if content is None else content
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        yield name, text.encode() if isinstance(text, str) else text


def write(files, folder="set"):
    for name, content in contents(files):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def zipped(files, **options):
    with zipfile.ZipFile("set.zip", "w", **options) as archive:
        for name, content in contents(files):
            archive.writestr(name, content)
    return "set.zip"


def dry_run(*words, model="model"):
    done = invoke("learn", model, *words, "--dry-run", "--json")
    assert done.status in (0, 2), done.err
    return (None if done.status else json.loads(done.out)["classes"]), done.err


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


BY_CLASS, FLAT, DATA = photos("{label}/{id}.png"), photos("{id}.png"), photos("data/{id}.png")
LISTED = table("image,label", "{id}.png,{label}")
ONE_HOT = "filename, Unlabeled, ant, bee\na1.png, 0, 1, 0\nb1.png, 0, 0, 1\na2.png, 0, 1, 0\n"
FIFTYONE = {"classes": ["bee", "ant"], "labels": {"a1": 1.0, "b1": {"label": 0}, "a2": ["1"], "x": float("nan")}}
KAGGLE = photos("train_images/{id}.png") | {"test_images/a1.png": None, "train.csv": LISTED}
SORTED = {"classes": {"%61nt": "ant"}, "unsure": "_unsure"}

# The files of a folder, and a phrase of the output.
FOLDERS = {
    "kaggle": (KAGGLE | {"test.csv": "image\na1.png", "sample_submission.csv": LISTED}, "test split, which has no"),
    "kaggle ids": (photos("train/{id}.png") | {"labels.csv": table("id,breed", "{id},{label}")}, "'breed'"),
    "kaggle parts": (
        {"x_images_1/a1.png": None, "x_images_2/a2.png": None, "x_images_2/b1.png": None, "x.csv": LISTED},
        "--images",
    ),
    "tables apart": (photos("images/{id}.png") | {"meta/train.txt": table("", "{id}.png {label}")}, "train.txt"),
    "roboflow": (
        photos("train/{id}.png")
        | {"train/x.png": None, "train/_classes.csv": ONE_HOT + "x.png, 1, 0, 0"}
        | {"valid/v.png": None, "valid/_classes.csv": "filename, ant\nv.png, 1"},
        "1 unlabelled row",
    ),
    "one-hot": (FLAT | {"truth.csv": "image,ant,bee\na1,1.0,0.0\nb1,0.0,1.0\na2,1.0,0.0"}, "truth.csv"),
    "fiftyone": (DATA | {"labels.json": FIFTYONE}, "1 unlabelled row"),
    "fiftyone splits": (
        photos("train/data/{id}.png")
        | {"train/labels.json": FIFTYONE, "test/data/t.png": None, "test/labels.json": {"labels": {"t": "ant"}}},
        "not test",
    ),
    "fiftyone's own": (
        DATA
        | {"samples.json": {"samples": [{"filepath": f"data/{k}.png", "ground_truth": {"label": v}} for k, v in ROWS]}},
        "samples.json",
    ),
    "hugging face": (
        photos("train/{id}/x.png") | {"train/metadata.csv": table("file_name,label", "{id}/x.png,{label}")},
        "metadata.csv",
    ),
    "hugging face lines": (
        FLAT | {"x.png": None, "metadata.jsonl": table("", '{{"file_name": "{id}.png", "label": "{label}"}}')},
        "1 picture without a label",
    ),
    "captions": (
        BY_CLASS | {"metadata.csv": table("file_name,text", "{label}/{id}.png,{id}")},
        "metadata.csv; to take",
    ),
    "a table in one class": (BY_CLASS | {"bee/metadata.csv": "file_name,label\nb1.png,x"}, "metadata.csv; to take"),
    "a map of names": (BY_CLASS | {"labels.json": {"labels": {"0": "ant"}}}, "labels.json; to take"),
    "split files": (photos("images/{label}/{id}.png") | {"train_test_split.txt": "1 1"}, "train_test_split.txt"),
    "stray parquet": (BY_CLASS | {"train.parquet": b"PAR1"}, ".parquet"),
    "a stray with a name of cifar's": (BY_CLASS | {"meta": "words"}, ""),
    "coco without boxes": (BY_CLASS | {"train.json": {"images": [{"file_name": "ant/a1.png"}]}}, "train.json; to take"),
    "unlabelled": (BY_CLASS | {"no_label/x.png": None, "_unlabeled/y.png": None}, "no_label"),
    "sorted": (
        {"%61nt/1.png": None, "%61nt/2.png": None, "bee/1.png": None, "_unsure/1.png": None}
        | {".cafeboost-sorted.json": SORTED},
        "1 picture still in _unsure",
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_layout_that_says_what_it_is_needs_no_flag_as_a_folder_or_a_zip(name):
    files, phrase = FOLDERS[name]
    write(files)
    for source in ("set", zipped({f"export/{path}": content for path, content in files.items()})):
        classes, said = dry_run(source)
        assert (classes, phrase in said) == (RIGHT, True), said
    assert sorted(each.name for each in Path().iterdir()) == ["set", "set.zip"]


@pytest.mark.parametrize(
    "content",
    [
        [task(f"/data/local-files/?d=images%2F{name}.png", [label], [label]) for name, label in ROWS],
        [*(task(f"/data/upload/7/0a1b2c3d-{name}.png", [label]) for name, label in ROWS), task("x.png")],
        [*(task(f"{name}.png", [label]) for name, label in ROWS), task("x.png", ["ant"], was_cancelled=True)],
        [
            {"image": f"/data/upload/7/0a1b2c3d-{name}.png", "id": 1, "choice": label, "annotator": 1}
            for name, label in ROWS
        ],
        table("annotation_id,choice,id,image", "1,{label},1,/data/upload/7/0a1b2c3d-{id}.png") + "\n,,2,x.png",
    ],
)
def test_label_studio(content):
    write(photos("images/{id}.png") | {"export": content})
    assert dry_run("set/export")[0] == RIGHT


@pytest.mark.parametrize(
    "content",
    [
        "filename,ant,bee\na2.png,1,0\na1.png,1,1",
        [task("a1.png", ["ant", "bee"])],
        [task("a1.png", ["ant"], ["bee"])],
        {"labels": {"a1.png": ["ant", "bee"]}},
        "image,label\na1.png,\"['ant', 'bee']\"",
        "image,label\na1.png,ant|bee\na2.png,ant\nb1.png,bee",
    ],
)
def test_a_row_with_several_labels_is_refused_by_name(content):
    write(FLAT | {"list": content})
    classes, said = dry_run("set/list")
    assert (classes, "a1.png has several labels" in said) == (None, True), said


def with_table(content, folder=""):
    return photos(folder + "{id}.png") | {"x.png": None, "t.csv": content}


ONE = {"ant": 3}
# The files, the source and its flags, what that gives, and whether it is read at all without the flags.
DOUBTS = [
    (FLAT, "set --label ant", ONE, False),
    (photos("{id}/{label}/x.png"), "set --depth -1", RIGHT, True),
    (photos("train/{id}/{label}/x/y.png") | {"test/x/ant/1.png": None}, "set --depth 2", RIGHT, True),
    (photos("ant/2026-05-{id}/x.png"), "set --depth 1", ONE, True),
    (DATA, "set --label ant", ONE, False),
    (photos("x/{label}/test/{id}.png") | {"x/ant/train/1.png": b""}, "set --depth 2", RIGHT, False),
    (FLAT, "set/a1.png --label ant", {"ant": 1}, False),
    (with_table(table("image,width", "{id}.png,640")), "set/t.csv --label ant", ONE, False),
    (with_table(table("Image,Id", "{id}.png,{label}")), "set/t.csv --label-column Id", RIGHT, False),
    (with_table(table("Image,Id", "{id}.png,{label}")), "set --label-column 2", RIGHT, False),
    (with_table(LISTED, "shots/"), "set/t.csv --images set/shots", RIGHT, False),
    (with_table(table("", "p {id}.png {label} s")), "set/t.csv --path-column 2 --label-column 3", RIGHT, False),
    (
        with_table(table("name,label,is_valid", "{id},{label},False") + "\nx,ant,True"),
        "set/t.csv --split-column is_valid",
        RIGHT,
        False,
    ),
    (
        with_table(table("name,label,is_train", "{id},{label},1") + "\nx,ant,0"),
        "set/t.csv --split-column 3",
        RIGHT,
        False,
    ),
    (with_table(table("name,label,is_valid", "{id},{label},1")), "set/t.csv --split-column none", RIGHT, False),
    (with_table("path;label\nx.png;čáp".encode("cp1250")), "set/t.csv --encoding cp1250", {"čáp": 1}, True),
    (with_table("path;label\nx.png;пчела".encode("cp1251")), "set/t.csv --encoding cp1251", {"пчела": 1}, False),
]


@pytest.mark.parametrize(("files", "words", "wanted", "read_anyway"), DOUBTS, ids=[each[1] for each in DOUBTS])
def test_a_doubtful_source_names_the_flag_that_settles_it(files, words, wanted, read_anyway):
    write(files)
    source, *flags = words.split()
    classes, said = dry_run(source)
    assert (classes is not None, flags[0] in said) == (read_anyway, True), said
    assert dry_run(source, *flags)[0] == wanted


VOC = "<annotation><object><name>ant</name><bndbox><xmin>1</xmin></bndbox></object></annotation>"


def test_a_table_of_labels_is_read_though_there_are_boxes_beside_it():
    write(DATA | {"labels.csv": LISTED, "boxes/a1.xml": VOC})
    assert dry_run("set")[0] == RIGHT


def test_a_stray_table_does_not_decide_for_classes_that_are_named_like_stores():
    write(photos("{label}_photos/{id}.png") | {"prices.csv": "item,price\nhoney,9"})
    assert dry_run("set")[0] == {"ant_photos": 2, "bee_photos": 1}


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("set --encoding cp1250", "--encoding can have no effect"),
        ("t.csv --depth 1", "--depth can have no effect"),
        ("set --label x --depth 1", "--depth can have no effect"),
        ("sample --label x", "--label can have no effect"),
        ("set --depth 0", "cannot be 0"),
        ("set --depth 2", "no class folders at depth 2"),
        ("t.csv --label-column kind", "1 'image', 2 'label'"),
        ("t.csv --images nowhere", "is not a folder"),
        ("t.csv --encoding klingon", "is not an encoding"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(words, phrase):
    write(BY_CLASS)
    write(FLAT | {"t.csv": LISTED}, ".")
    classes, said = dry_run(*words.split())
    assert (classes, phrase in said) == (None, True), said


@pytest.mark.parametrize(
    ("files", "limit", "phrase"),
    [
        ({"../ant/x.png": None}, None, "leads out of the zip"),
        ({"/ant/x.png": None}, None, "leads out of the zip"),
        ({"ant\\a1.png": None}, None, "more than one file named"),
        ({}, "ZIP_ENTRIES", "2 entries"),
        ({}, "UNPACKED", "2 bytes when unpacked"),
        ({}, "ZIP_MEMBER", "2 bytes in one file"),
        ({"ant/x.bmp": bytes(10**6)}, "ZIP_RATIO", "2 times its size"),
    ],
)
def test_a_zip_that_is_refused(monkeypatch, files, limit, phrase):
    monkeypatch.setattr("cafeboost.data.photos.zips._SMALL", 0)
    if limit:
        monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=2))
    classes, said = dry_run(zipped(BY_CLASS | files, compression=zipfile.ZIP_DEFLATED))
    assert (classes, phrase in said) == (None, True), said
    assert [each.name for each in Path().iterdir()] == ["set.zip"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_say_how_its_names_are_encoded(encoding):
    name = "Käse".encode(encoding)
    path = Path(zipped({f"{'x' * len(name)}/1.png": None}))
    path.write_bytes(path.read_bytes().replace(b"x" * len(name) + b"/", name + b"/"))
    classes, said = dry_run(path)
    assert (classes, "cp437" in said) == ({"Käse": 1}, encoding == "cp437")


@pytest.fixture
def learner(backbone):
    return Learner.create("model", Recipe(preset="photos", backbone=backbone, encoder="torch"))


@pytest.mark.parametrize("name", ["labels.json", "labels.jsonl"])
def test_a_blank_json_file_is_called_empty(name):
    write({name: "\n"})
    assert f"{name}: is empty" in dry_run(f"set/{name}")[1]


def test_a_zip_is_learned_without_paths_and_a_dry_run_then_finds_nothing_new(learner):
    source = zipped(photos("shelf/{label}/{id}.png") | {"x/bee/broken.png": b""})
    assert learner.preview(source, depth=-1)["classes"] == RIGHT
    learner.learn(source, depth=-1)
    assert (learner.classes, set(learner.model.ledger.paths)) == (("ant", "bee"), {""})
    assert learner.preview(source, depth=-1)["classes"] == {}
    assert json.loads(invoke("evaluate", "model", source, "--depth", -1, "--json").out)["images"] == 3
    with pytest.raises(InputError, match="--label can have no effect"):
        learner.learn(Images(np.zeros((1, 4, 4, 3), np.uint8), np.array([0]), ("ant",)), label="bee")


def test_predictions_that_a_spreadsheet_saved_again_are_learned(learner, monkeypatch):
    learner.learn(write_photos(Path("old"), {"=Käse": 1, "'-x": 2}))
    write_photos(Path("-inbox"), {"a": 1, "b": 2}, 2, seed=1)
    printed = invoke("predict", "model", "--csv", "--unknown-rate", 0.999, "--", "-inbox", "gone.png").out
    *rows, missing = csv.DictReader(io.StringIO(printed))
    guesses = [row["best_guess"] for row in rows]
    assert guesses == ["'=Käse", "'=Käse", "''-x", "''-x"]
    unknown = [row for row in rows if row["unknown"] == "true"]
    assert {(row["label"], bool(row["familiarity"])) for row in unknown} == {("", True)}
    for row, label in zip(rows, [guesses[0], "new, too", guesses[2], ""], strict=True):
        row.update(label=label, confidence=row["confidence"].replace(".", ","), unknown=row["unknown"].upper())
    Path("elsewhere/below").mkdir(parents=True)
    monkeypatch.chdir("elsewhere/below")
    for encoding, delimiter in (("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")):
        with Path("fixed.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([missing, *(row.values() for row in [*rows, missing])])
        classes, said = dry_run("fixed.csv")
        assert (classes, "2 unlabelled rows" in said) == ({"=Käse": 1, "new, too": 1, "'-x": 1}, True), said
    assert invoke("learn", "../../model", "fixed.csv").status == 0
    assert Learner.open("../../model").classes == ("'-x", "=Käse", "new, too")


def test_the_list_of_learned_photos_is_read_without_its_apostrophes(learner):
    learner.learn(write_photos(Path("old"), {"=Käse": 1, "-x": 2}, 2))
    Path("learned.csv").write_text(invoke("photos", "model", "--csv").out, "utf-8")
    assert json.loads(invoke("learn", "other", "learned.csv", "--dry-run", "--json").out)["classes"] == {
        "=Käse": 2,
        "-x": 2,
    }


def test_a_dry_run_under_the_c_locale_reads_names_as_utf_8_and_needs_no_torch():
    write({"Käse/ä.png": None, "t.txt": "path,label\nKäse/ä.png,Öl"})
    code = """if True:
        import sys
        from cafeboost.cli import csv_output, main
        for sys.argv[1:] in (["learn", "model", source, "--dry-run"] for source in ("set", "set/t.txt")):
            try:
                main()
            except SystemExit as end:
                assert not end.code
        sys.stdout.reconfigure(encoding="cp1252")  # as a redirected output on Windows has
        csv_output.print_csv(["\\u010d\\xe1p"], [], None)
        assert not {"torch", "pyarrow", "scipy"} & set(sys.modules)
    """
    c_locale = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "utf-8" * (os.name == "nt"),
    }
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | c_locale, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert {"Käse", "Öl", "čáp"} <= set(done.stdout.split())


@pytest.mark.parametrize(("brightest", "bits"), [(60_000, 16), (4000, 12)])
def test_the_depth_of_grey_pictures_is_decided_once_for_a_model(learner, monkeypatch, brightest, bits):
    ramp = np.linspace(0.5, 1, 64).reshape(8, 8)
    pictures = {"bright": ramp * brightest, "dark": ramp * brightest / 16}  # alike, if each is scaled by itself
    for name, values in pictures.items():
        Path("set", name).mkdir(parents=True)
        for step in range(3):
            Image.fromarray((values - step).astype(np.uint16)).save(f"set/{name}/{step}.png")
    monkeypatch.delenv("CAFEBOOST_GREY_BITS", raising=False)
    learner.learn("set")
    learner = Learner.open("model")
    framing = learner.model.encoder.framing
    assert framing.grey_bits == bits
    with Image.open("set/dark/0.png") as dark:
        answers = learner.predict(["set/bright/0.png", "set/dark/0.png", dark])
    assert [each.label for each in answers] == ["bright", "dark", "dark"]
    assert type(framing).parse({"size": [8, 8], "resize": [8, 8]}).grey_bits is None  # as a release stored it
    monkeypatch.setenv("CAFEBOOST_GREY_BITS", "14")
    with pytest.raises(InputError, match=f"made for grey pictures of {bits} bits"):
        learner.predict("set/dark/0.png")
