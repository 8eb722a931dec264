"""The routes answer as the command line does, and follow the model's folder."""

import errno
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndonnx
import numpy as np
import onnxruntime
import pytest
from numpy_encoder import Projection, write_pictures
from photo_support import succeed
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from serve_support import MARKUP, SHOP, parts, photo_id, png, sizes, until

from cafeboost import Learner
from cafeboost.core.arrays import average_linkage
from cafeboost.model import corrections, torch_wing
from cafeboost.serve.pictures import id_of
from cafeboost.store.marker import CommitMarker

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_predictions_and_info_are_the_command_lines(client, shop, tmp_path):
    files = sorted(write_pictures(tmp_path / "new", {"a": 1, "b": 7}, [50]).glob("*/*"))
    printed = succeed("predict", shop.path, *files, "--json", "--top", 2, "--similar", 2).out
    sent = [("file", (str(each), each.read_bytes())) for each in files] + [("file", (MARKUP, b"words"))]
    reply = client.post("/v1/predict?top=2&similar=2", files=sent).json()
    assert reply["predictions"][:2] == [json.loads(line) for line in printed.splitlines()]
    assert [each.get("label") for each in reply["predictions"]] == ["pear", None, None]
    assert (reply["unsure"], reply["predictions"][2]["path"]) == ([1], MARKUP)
    assert "is not one of PNG" in reply["predictions"][2]["error"]
    assert client.post("/v1/predict", content=png(2)).json()["predictions"] == [shop.predict(png(2))[0].to_json()]
    info = json.loads(succeed("info", shop.path, "--json").out)
    assert client.get("/v1/model").json() == info | {"version": reply["version"]}
    assert (client.get("/healthz").json(), client.kept()) == ({"status": "ok"}, [])
    described = client.get("/openapi.json").json()["paths"]
    assert {"/v1/predict", "/v1/learn", "/v1/jobs/{job}"} < described.keys()
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["cafeboost_requests_total", "/v1/predict", "200"] == 2
    assert (samples["cafeboost_verdicts_total", "pear", "sure"], samples["cafeboost_familiarity_count",]) == (1, 3)
    assert [samples["cafeboost_pictures_total", each] for each in ("sure", "unsure", "refused")] == [2, 1, 1]
    assert (samples["cafeboost_classes",], samples["cafeboost_model_info", reply["version"]]) == (3, 1)


def test_each_answer_is_of_the_version_that_it_names_while_another_writer_works(client, shop):
    writer, classes, replies, done = Learner.open(shop.path), {}, [], []

    def ask():
        while not done:
            replies.append(client.post("/v1/predict?top=9&similar=1", files=parts(5, [1, 2])))

    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(ask) for _ in range(3)]
        try:
            for step in range(9):
                classes[version := client.get("/v1/model").json()["version"]] = set(writer.classes)
                until(lambda version=version: replies and version in replies[-1].text)
                writer.rollback() if step % 3 == 2 else writer.learn([png(5 + step, n) for n in range(3)], f"c{step}")
        finally:
            done.append(True)
        assert [each.result() for each in asking] == [None] * 3
    classes[client.get("/v1/model").json()["version"]] = set(writer.classes)
    assert {each.status_code for each in replies} == {200}
    for reply in (each.json() for each in replies):
        assert [{k["label"] for k in each["top"]} for each in reply["predictions"]] == [classes[reply["version"]]] * 2


def test_every_change(serve, shop, make_frozen, tmp_path):
    other = make_frozen("branch", write_pictures(tmp_path / "theirs", {"lime": 8}))
    client = serve(shop, others=(other.path,))
    learned = client.post("/v1/learn", params={"label": MARKUP}, files=[*parts(3, range(4)), ("file", ("a.png", b""))])
    assert (learned.json()["result"]["classes"][0]["added"], learned.json()["notes"][0]) == (
        4,
        "cannot use a.png: is empty",
    )
    assert {each.path for each in shop.photos(MARKUP)} == set(map(str, client.uploads.glob("*.png")))
    assert client.post("/v1/learn?label=fig", content=png(0, 1)).json()["changed"] is False
    renamed = client.change("rename", old=MARKUP, new="plum")
    assert client.change("relabel", label="sloe", photos=[photo_id(3, 0)])["result"] == {"moved": 1}
    assert client.post("/v1/rollback", json={"version": renamed["version"]}).status_code == 409
    client.change("merge", classes=["sloe"], into="plum")
    assert [(each["action"], each["classes"]) for each in client.get("/v1/history?limit=4").json()["changes"]] == [
        ("merge", [{"was": "plum", "name": "plum", "added": 1}, {"was": "sloe", "name": None, "added": -1}]),
        ("relabel", [{"was": "plum", "name": "plum", "added": -1}, {"was": None, "name": "sloe", "added": 1}]),
        ("rename", [{"was": MARKUP, "name": "plum", "added": 0}]),
        ("update 2", [{"was": None, "name": MARKUP, "added": 4}]),
    ]
    assert client.post("/v1/rollback").json()["result"] == {"undone": "merge"}
    assert client.change("combine", models=["branch"])["result"] == {"added": 6}
    assert client.change("rebuild", settings={"lda.thin": 0})["result"] == {"photos": 46}
    assert shop.recipe.settings()["lda.thin"] == 0
    assert client.change("describe", classes={"date": "pattern 9"})["result"] == {"described": {"date": "pattern 9"}}
    assert client.change("upgrade")["changed"] is False
    assert client.change("forget", classes=["plum"], photos=[photo_id(0, 1), photo_id(0, 2)])["result"]["deleted"] == 4
    assert (client.kept(), len(list(tmp_path.glob("photos/fig/*")))) == ([photo_id(3, 0)], 12)
    assert sizes(Learner.open(shop.path)) == {"fig": 10, "pear": 12, "nut": 12, "sloe": 1, "lime": 6, "date": 0}
    listed = {each["name"]: each for each in client.get("/v1/classes").json()["classes"]}
    assert (listed["date"]["covers"], listed["date"]["accuracy"], listed["nut"]["accuracy"]) == ([], None, 100)
    page = client.get("/v1/photos?label=nut&offset=2&limit=3").json()
    assert (page["total"], page["photos"]) == (12, [each.to_json() for each in shop.photos("nut")[::-1][2:5]])
    client.change("forget", history=True)
    assert client.post("/v1/rollback").status_code == 400


def test_versions_are_tagged_gone_to_and_named_by_each_request(client, shop):
    first = client.change("tag", name="monday")["result"]["tagged"]
    renamed = client.change("rename", old="fig", new="date")
    assert (renamed["parent"], renamed["change"]) == (first, "Renamed 'fig' to 'date'.")
    for route, body in [("rollback", {"to": first}), ("merge", {"classes": ["nut"], "into": "pear"}), ("abandon", {})]:
        assert client.post(f"/v1/{route}?version={first}", json=body).status_code == 409
    assert [client.post(f"/v1/abandon{each}").status_code for each in ("", f"?version={shop.version}")] == [422, 409]
    back = [client.post(f"/v1/rollback?job={'a' * 16}").json() for _ in range(2)]
    assert (back[0], back[0]["version"], back[0]["parent"]) == (back[1], first, renamed["version"])
    printed = [json.loads(line) for line in succeed("history", shop.path, "--json").out.splitlines()]
    listed = client.get("/v1/history").json()["changes"]
    assert [{key: each[key] for key in printed[0]} for each in listed] == printed
    assert [(each["undone"], each["tags"]) for each in listed] == [(True, []), (False, ["monday"])]
    client.change("rollback", to=renamed["version"])
    client.change("untag", name="monday")
    assert (shop.classes[0], client.get("/v1/model").json()["tags"]) == ("date", {})


def test_a_photo_has_one_class_and_an_old_name_is_followed_unless_it_starts_afresh(client, shop):
    second = client.post("/v1/learn?label=nut", content=png(0, 0))
    assert (second.status_code, second.json()["learned_as"]) == (409, {photo_id(0, 0): "fig"})
    assert client.post("/v1/learn?label=nut&move=true", content=png(0, 0)).json()["result"]["moved"] == 1
    client.change("rename", old="fig", new=(persian := "\u0645\u06cc\u200c\u0648\u0647"))
    followed = client.post("/v1/learn?label=fig", files=parts(0, [1, 50])).json()["result"]
    assert ([(each["name"], each["added"]) for each in followed["classes"]], followed["known"]) == ([(persian, 1)], 1)
    client.post("/v1/inbox", content=png(5))
    for names in ("exact", "existing"):
        body = {"photos": [{"id": photo_id(5), "label": "fig"}], "names": names}
        assert client.post("/v1/inbox/accept", json=body).status_code == 409
    client.post("/v1/learn?label=fig&afresh=true", content=png(5))
    assert sizes(shop) == {persian: 12, "pear": 12, "nut": 13, "fig": 1}


def test_forgetting_on_the_command_line_leaves_nothing_at_the_server(serve, shop, tmp_path):
    client = serve(shop, inbox=write_pictures(tmp_path / "inbox", {"x": 5}, [50]))
    client.post("/v1/inbox", files=parts(5, [51]))
    client.sorted_inbox(2)
    client.change("inbox/accept", photos=[{"id": photo_id(5, n), "label": "plum"} for n in (50, 51)])
    (killed := client.uploads / f".{photo_id(5, 51)}.png.0.partial").write_bytes(png(5, 51))
    succeed("forget", shop.path, "plum")
    assert (client.kept(), killed.exists(), client.get("/v1/state").json()["inbox"]["photos"]) == ([], False, 0)
    assert [client.get(f"/v1/photos/{photo_id(5, n)}").status_code for n in (50, 51)] == [404, 404]
    client.stop()
    killed.touch()
    client = serve(Learner.open(shop.path), inbox=tmp_path / "inbox")
    client.post("/v1/learn?label=plum", content=png(5, 52))
    Learner.open(shutil.copytree(shop.path, tmp_path / "copy")).forget("plum")
    assert (client.kept(), killed.exists(), client.sorted_inbox(0)["groups"]) == ([photo_id(5, 52)], False, [])


def test_a_queued_forget_spares_what_a_later_learn_has_sent(client, shop, gate):
    client.post("/v1/learn?label=plum", files=parts(5, [1, 2]))
    with gate("cafeboost-job"):
        client.post("/v1/learn?label=nut&wait=0", content=png(2))
        client.post("/v1/forget?wait=0", json={"classes": ["plum"]})
        later = client.post("/v1/learn?label=sloe&wait=0", content=png(5, 1))
    assert client.get(later.headers["location"], params={"wait": 30}).json()["state"] == "done"
    assert (sizes(shop)["sloe"], set(client.kept())) == (1, {photo_id(2), photo_id(5, 1)})


def test_a_forget_that_is_cut_off_after_its_commit_can_be_repeated(serve, shop, monkeypatch):
    def full_disk(marker):
        raise OSError(errno.ENOSPC, "the disk is full")

    client, body = serve(shop), {"photos": [photo_id(5)], "history": True}
    client.post("/v1/learn?label=plum", content=png(5))
    with monkeypatch.context() as patch:
        patch.setattr(CommitMarker, "remove", full_disk)
        assert client.post("/v1/forget", json=body).status_code == 507
    client.stop()
    (client := serve(Learner.open(shop.path))).change("forget", **body)
    assert client.kept() == []
    assert not any(bytes.fromhex(photo_id(5)) in each.read_bytes() for each in shop.path.rglob("*.safetensors"))


def test_a_merge_can_be_stopped_until_it_commits(client, shop, monkeypatch):
    def stopped_meanwhile(*given):
        client.delete(f"/v1/jobs/{'b' * 16}")
        return merged(*given)

    merged = corrections.merged
    monkeypatch.setattr(corrections, "merged", stopped_meanwhile)
    reply = client.post(f"/v1/merge?job={'b' * 16}", json={"classes": ["fig"], "into": "nut"})
    assert (reply.status_code, len(shop.classes)) == (409, 3)


def test_a_long_change_is_a_job_that_can_be_stopped_and_predictions_go_on(client, shop, gate):
    with gate("cafeboost-job") as reached:
        first, second = (client.post(f"/v1/learn?label=c{n}&wait=0", files=parts(n, range(3))) for n in (4, 5))
        assert (first.status_code, reached.wait(30)) == (202, True)
        state = client.get("/v1/state").json()
        assert ([each["state"] for each in state["jobs"]], state["inbox"]["photos"]) == (["running", "waiting"], 0)
        assert client.post("/v1/predict", content=png(1)).json()["version"] == state["version"]
        client.delete(first.headers["location"])
    ended = [client.get(each.headers["location"], params={"wait": 30}).json() for each in (first, second)]
    assert ([each["state"] for each in ended], shop.classes[3:]) == (["failed", "done"], ("c5",))
    assert {x["id"] for each in client.sorted_inbox(3)["groups"] for x in each["photos"]} == {
        photo_id(4, n) for n in range(3)
    }


def test_another_writer_a_harmful_update_and_a_slim_install_are_refused(serve, shop, tmp_path, monkeypatch, gate):
    client = serve(shop, check=str(write_pictures(tmp_path / "held", {"fig": 0}, range(50, 60))))
    with ThreadPoolExecutor(1, "elsewhere") as pool, gate("elsewhere") as reached:
        pool.submit(Learner.open(shop.path).learn, [png(2)], "nut")
        assert reached.wait(30)
        busy = client.post("/v1/rename", json={"old": "fig", "new": "x"})
        assert client.get("/v1/state").json()["unfinished"] == "running"
    assert (busy.status_code, busy.headers["retry-after"]) == (409, "1")
    harmful = client.post("/v1/learn?label=twin", files=parts(0, range(50, 60)))
    assert (harmful.status_code, "the update was refused" in harmful.json()["error"]) == (409, True)
    monkeypatch.setattr(torch_wing, "text_vectors", lambda *_: __import__("a_library_of_the_full_install"))
    slim = client.post("/v1/describe", json={"classes": {"date": ""}})
    assert (slim.status_code, "full install" in slim.json()["error"], len(shop.classes)) == (501, True, 3)


def test_the_inbox(serve, shop, tmp_path, monkeypatch):
    folder = write_pictures(tmp_path / "inbox", {"x": 1, "y/z": 7}, range(50, 54))
    shutil.copy(tmp_path / "photos/fig/0-0.png", folder)
    (folder / "cut.png").write_bytes(png(3)[:200])
    (folder / "link.png").symlink_to(next(write_pictures(tmp_path / "private", {"a": 4}, [100]).glob("*/*")))
    before, client = sorted(folder.rglob("*")), serve(shop, inbox=folder, keep_unsure=True)
    client.post("/v1/predict?keep=false", content=png(7, 61))
    client.post("/v1/predict", files=[*parts(7, [60]), *parts(2, [3])])
    client.post("/v1/inbox", files=parts(2, [4, 50]))
    inbox = client.sorted_inbox(10)
    groups = {each["label"] or each["kind"]: each["photos"] for each in inbox["groups"]}
    assert (next(iter(groups)), groups.keys()) == ("new", {"new", "pear", "nut"})
    assert {each["id"] for each in groups["new"]} == {photo_id(7, n) for n in (50, 51, 52, 53, 60)}
    shares = sorted(each.confidence for each in shop.predict(folder / "x"))
    assert [each["confidence"] for each in groups["pear"]] == pytest.approx(shares, abs=1e-3)
    assert [each["path"] for each in inbox["unusable"]] == [str(folder / "cut.png"), str(folder / "link.png")]
    assert [client.get(f"/v1/photos/{each}").status_code for each in (photo_id(1, 50), photo_id(4))] == [200, 404]

    assert client.post("/v1/inbox/discard", json={"photos": [photo_id(2, 4)]}).status_code == 404  # it is learned
    assert client.post("/v1/inbox/discard", json={"photos": [photo_id(1, 50), photo_id(2, 50)]}).json()["deleted"] == 1
    client.change("inbox/accept", photos=[{"id": each["id"], "label": "plum"} for each in groups["new"]])
    client.sorted_inbox(3)
    client.change("rollback")
    client.sorted_inbox(8)
    client.stop()
    client = serve(Learner.open(shop.path), inbox=folder)
    client.sorted_inbox(8)
    client.stop()
    encode, encoded = Projection.encode, []
    monkeypatch.setattr(Projection, "encode", lambda *given: encoded.append(1) or encode(*given))
    serve(Learner.open(shop.path), inbox=folder).sorted_inbox(8)
    assert (len(encoded), sorted(folder.rglob("*"))) == (1, before)  # only the picture that warms a server up


def test_the_audit_is_the_command_lines_less_what_was_dismissed(client, shop):
    shop.learn([png(2, 50), png(2, 51), png(1, 0) + b"again"], "fig")
    printed, found = json.loads(succeed("audit", shop.path, "--json").out), client.get("/v1/audit?wait=30").json()
    keys = [each.pop("key") for each in found["suspects"]]
    assert (found["suspects"], len(keys) >= 2, found["current"]) == (printed["suspects"], True, True)
    assert [each["ids"] for each in found["duplicates"]] == printed["duplicates"] != []
    client.post("/v1/audit/dismiss", json={"keys": keys[:1]})
    assert [each["key"] for each in client.get("/v1/audit").json()["suspects"]] == keys[1:]


def test_a_picture_is_served_only_while_its_file_is_what_was_learned(client, shop, tmp_path):
    address, file = f"/v1/photos/{photo_id(0, 0)}", tmp_path / "photos/fig/0-0.png"
    shown = Image.open(io.BytesIO(client.get(address).content))
    assert (shown.format, shown.size) == ("JPEG", (12, 12))
    file.write_bytes(png(9))
    assert [client.get(each).status_code for each in (address, f"/v1/photos/{photo_id(9)}")] == [404, 404]
    file.unlink()
    assert client.get(address).status_code == 404
    covers = {each["name"]: each["covers"][0] for each in client.get("/v1/classes").json()["classes"]}
    assert (covers["fig"], covers["nut"]) == (shop.photos("fig")[-1].id, shop.photos("nut")[0].id)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_sideways_photo_has_the_size_in_which_it_is_shown(client, kind):
    exif = Image.Exif()
    exif[274] = 6  # the camera was held on its side
    Image.new("RGB", (40, 24), "red").save(file := io.BytesIO(), kind, exif=exif)
    address = f"/v1/photos/{client.post('/v1/inbox', content=file.getvalue()).json()['photos'][0]['id']}"
    about, shown = client.get(f"{address}/file").json(), Image.open(io.BytesIO(client.get(address).content))
    assert (about["width"], about["height"], about["bytes"]) == (24, 40, len(file.getvalue()))
    assert shown.size == (24, 40)


def graph(encoder, taps):
    """The NumPy encoder in ONNX, so that a model on it can be exported."""
    pixels = ndonnx.argument(shape=("batch", 6, 6, 3), dtype=ndonnx.uint8)
    flat = ndonnx.reshape(pixels.astype(ndonnx.float32), (-1, 108)) / 255 - 0.5
    shifts = {tap.name: -tap.layer - 3 * tap.viewpoint.mirrored for tap in taps}
    weights = {name: ndonnx.asarray(np.roll(encoder.weights, shift, 0)) for name, shift in shifts.items()}
    built = ndonnx.build({"pixels": pixels}, {name: ndonnx.tanh(flat @ each) for name, each in weights.items()})
    built.ClearField("metadata_props")
    return built


def test_the_export_is_of_the_present_version(client, monkeypatch):
    monkeypatch.setattr(Projection, "graph", graph)
    client.change("rename", old="fig", new="date")
    session = onnxruntime.InferenceSession(client.get("/v1/export", timeout=600).content)
    assert "date" in session.get_modelmeta().custom_metadata_map["labels"]


def test_photos_are_taught_as_none_of_these(client, shop):
    assert client.post("/v1/learn?none_of_these=true", files=parts(7, range(5))).json()["result"]["none_of_these"] == 5
    answers = [
        client.post(f"/v1/predict{each}", content=png(7)).json()["predictions"][0] for each in ("", "?unknown=false")
    ]
    assert [(each["verdict"], each["label"] in SHOP) for each in answers] == [("unknown", False), ("unsure", True)]
    assert [client.get("/v1/state").json()[key] for key in ("classes", "photos", "none_of_these")] == [3, 36, 5]


@pytest.mark.parametrize("name", json.loads((FORMAT_1 / "answers.json").read_bytes()))
def test_a_model_of_the_last_release_is_served(name, serve, tmp_path):
    learner = Learner.open(shutil.copytree(FORMAT_1 / name, tmp_path / "model"))
    client, file = serve(learner, inbox=FORMAT_1 / "probe"), min((FORMAT_1 / "probe").iterdir())
    (expected,), inbox = learner.predict(file), client.sorted_inbox(len([*file.parent.iterdir()]))
    assert client.post("/v1/predict", content=file.read_bytes()).json()["predictions"][0]["label"] == expected.label
    suggested = {each["id"]: each["suggested"] for group in inbox["groups"] for each in group["photos"]}
    assert suggested[id_of(file.read_bytes())] == expected.top[0][0]
    assert [client.get(f"/v1/{each}").status_code for each in ("model", "classes", "photos", "history")] == [200] * 4
    has_features = learner.info()["retains"]["feature_vectors"] or not learner.photos()
    assert client.get("/v1/audit?wait=30").status_code == (200 if has_features else 400)


def test_a_server_on_an_empty_folder_finds_the_model_that_someone_else_makes(serve, make_frozen, shop, tmp_path):
    client = serve(Learner(tmp_path / "new", shop.recipe, None))
    assert client.post("/v1/predict", content=png(1)).json() == {"error": "the model has learned nothing yet"}
    assert [client.get(f"/v1/{each}").status_code for each in ("model", "classes", "inbox", "history")] == [200] * 4
    make_frozen("new", tmp_path / "photos")
    assert client.post("/v1/predict", content=png(1)).json()["predictions"][0]["label"] == "pear"


def test_groups_are_those_of_average_linkage():
    hierarchy = pytest.importorskip("scipy.cluster.hierarchy")
    points = np.random.default_rng(0).normal(size=(60, 4))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    labels = hierarchy.fcluster(hierarchy.linkage(points, "average", "cosine"), 0.3, "distance")
    expected = sorted(np.flatnonzero(labels == each).tolist() for each in set(labels))
    assert sorted(map(sorted, average_linkage(points @ points.T, 0.7))) == expected
