"""Each job of the page, done in a real browser at a laptop's or a phone's width, and checked in the model.

The phone goes through a real nginx, with a token, a path prefix and the default limit on a body.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock
from zipfile import ZipFile

import pytest
from numpy_encoder import Projection, picture, write_pictures
from page_support import DEVICES, files
from PIL import Image
from serve_support import MARKUP, SHOP, photo_id, png, sizes, until

from cafeboost import Learner, Progress
from cafeboost.core.errors import InputError
from cafeboost.review import audit
from cafeboost.review.looks import Look
from cafeboost.serve.routes import predicting

at_both_widths = pytest.mark.parametrize("device", DEVICES)
on_a_phone = pytest.mark.parametrize("device", ["phone behind nginx"])


@on_a_phone
def test_from_nothing_to_an_answer_and_a_correction(person, serve, shop, tmp_path):
    client, page = serve(Learner(tmp_path / "new", shop.recipe, None)), person.page
    person.visit(client)
    person.choose("Photos", [*files(3, range(4)), {"name": "note.png", "mimeType": "image/png", "buffer": b"words"}])
    person.press("Learn")
    person.sees("Each class needs a name")
    page.get_by_label("Class name").first.fill(MARKUP)
    shutil.copytree(tmp_path / "photos", tmp_path / "set/train")
    (write_pictures(tmp_path / "set/test", {"fig": 0}, [90]).parent / "README.md").write_text("Three kinds of fruit.")
    person.choose("A folder", tmp_path / "set")
    person.sees("2 of the files were left out")
    person.counts(".draft", 4)
    person.press("Learn")
    person.sees("note.png is not one of")
    person.sees("It is kept only if you teach it")
    person.press("Close")
    person.drop(b"words")
    person.sees("This file is not one of")
    person.choose("Choose a photo", files(3, [50]))
    person.sees(MARKUP, ".answer h2")
    person.sees(MARKUP, ".similar")
    page.locator(".similar").scroll_into_view_if_needed()
    person.counts(".similar img", 6)
    assert photo_id(3, 50) not in client.kept()
    person.press("pear", ".answer")
    person.sees("Learned 1 photo as 'pear'")
    person.press("Something else")
    person.answer("plum")
    person.sees("Learned 1 photo as 'plum', of which 1 came")
    person.choose("Choose a photo", files(9, [50]))
    person.sees("Unknown", ".answer")
    person.press("None of these")
    person.sees("It has learned this very photo, as (none of these)")

    client.stop()
    person.visit(client := serve(Learner.open(tmp_path / "new")))
    person.counts("a.class", 5)
    person.press(MARKUP, role="link")
    person.counts(".grid img", 4)
    assert sizes(client.learner) == {MARKUP: 4, "fig": 12, "nut": 12, "pear": 12, "plum": 1}


@on_a_phone
def test_classes_are_added_edited_and_forgotten(person, client, serve, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "export", lambda self, path, *_, **__: path.write_text(" ".join(self.classes)))
    (tmp_path / "photos/fig/0-11.png").unlink()
    person.visit(client)
    person.press("Add classes")
    person.page.get_by_label("Class name").fill("seen")
    person.press("Camera")
    person.page.get_by_role("button", name="Take photo").click()
    person.page.get_by_role("button", name="Use 1 photo").click()
    person.press("Another class")
    person.page.get_by_label("Class name").last.fill("pattern 9")
    person.press("Learn")
    person.sees("Learned 1 photo as 'seen'. Described 'pattern 9'.")
    assert set(shop.at(shop.history()[0].parent).classes) == SHOP.keys()  # so Undo takes back both
    person.press("fig", role="link")
    person.counts(".grid .plain[title*='not on this machine']", 1)
    person.drop(png(0, 50), png(0, 51))
    person.counts(".tile", 14)
    person.select(photo_id(0, 50), photo_id(0, 10))
    person.press("Move to")
    person.press(re.compile("^nut"), "dialog")
    person.counts(".tile", 12)
    person.select(photo_id(0, 51))
    person.press("Forget", ".selection")
    person.press("Forget")
    person.sees("Forgot 1 photo")
    assert (photo_id(0, 50) in client.kept(), photo_id(0, 51) in client.kept()) == (True, False)
    person.press("Rename")
    person.answer("nut")
    person.sees("already has a class named")
    person.press("Rename")
    person.answer("date")
    person.sees("date", "h1")
    person.press("Merge")
    person.answer("seen")
    person.sees("Merge date into seen?")
    person.press("Merge")
    person.sees("seen", "h1")
    assert sizes(shop) == {"pear": 12, "nut": 14, "seen": 12, "pattern 9": 0}
    person.press("Forget class")
    person.press("Forget")
    person.counts("a.class", 3)
    assert client.kept() == [photo_id(0, 50)]

    client.stop()
    person.visit(client := serve(Learner.open(shop.path)), "history")
    person.sees("fig → date")
    person.press("Undo")
    person.sees("Undone", ".entries")
    assert sizes(client.learner) == {"pear": 12, "nut": 14, "seen": 12, "pattern 9": 0}
    with person.page.expect_download() as download:
        person.press("Export")
    assert b"seen" in ZipFile(download.value.path()).read("shop.onnx")


@on_a_phone
def test_the_inbox_is_reviewed_and_the_audit_is_acted_on(person, serve, shop, tmp_path):
    folder = write_pictures(tmp_path / "inbox", {"x": 1, "y": 7}, range(50, 54))
    person.visit(client := serve(shop, inbox=folder), "review")
    person.press("Unfamiliar 4")
    person.counts(".group.class", 0)
    person.press("Name it")
    person.answer("plum")
    person.sees("Learned 4 photos as 'plum'")
    person.counts(".group.new", 0)
    person.choose("Add photos", files(2, [50, 51, 52, 52, 0]))
    person.sees("Added 3 photos")
    person.press("Close")
    person.counts(".tile", 7)
    person.select(photo_id(2, 52), photo_id(1, 53))
    person.press("Discard")
    person.press("2 discarded", role="link")
    person.press("Select all")
    person.press("Restore")
    person.press("Review", "main", role="link")
    person.select(photo_id(2, 52), photo_id(1, 53))
    person.press("Discard")
    person.press("2 discarded", role="link")
    person.press("Select all")
    person.press("Delete for good")
    person.press("Delete")
    person.sees("Deleted 1 upload")
    person.press("Review", "main", role="link")
    person.counts(".group .tile", 5)
    person.select(photo_id(2, 50), photo_id(2, 51))
    person.press("Learn as")
    person.answer("fig")  # wrongly, for the audit to find
    person.counts(".tile", 3)
    person.press("Accept 3")
    person.sees("Learned 3 photos")
    person.sees("Nothing to review")
    assert sizes(shop) == {"fig": 14, "pear": 15, "nut": 12, "plum": 4}

    shop.learn([Image.fromarray(picture(1, 5).clip(1, 254))], "pear")
    client.stop()
    person.visit(serve(Learner.open(shop.path), inbox=folder), "review")
    person.sees("Nothing to review")
    person.press("Audit", role="link")
    person.sees("2 photos mixed up")
    person.press("Move to nut")
    person.counts(".suspect", 1)
    person.press("It is right")
    person.counts(".suspect", 0)
    person.sees("1-5.png", ".twin")
    person.sees("12 × 12", ".twin")  # noqa: RUF001
    person.press("Keep only this")
    person.sees("Forgot 1 photo")
    assert sizes(shop) == {"fig": 13, "pear": 15, "nut": 13, "plum": 4}
    shop.learn([png(7, n) for n in range(60, 66)], "sloe")
    person.press("Merge into this")
    person.press("Merge")
    person.sees("Merged", "#toasts")
    assert sizes(shop) == {"fig": 13, "pear": 15, "nut": 13, "plum": 10}


def test_a_token_and_the_keyboard(person, serve, shop, tmp_path):
    folder = write_pictures(tmp_path / "inbox", {"x": 1}, range(50, 54))
    client, keyboard = serve(shop, token="s3cret", inbox=folder), person.page.keyboard
    person.visit(client)
    for token, seen in (("wrong", "That is not the token"), ("s3cret", "12 photos")):
        person.page.get_by_label("Token").fill(token)
        keyboard.press("Enter")
        person.sees(seen)
    keyboard.type("/pe")
    person.counts("a.class", 1)
    person.page.locator("h1").click()
    keyboard.press("3")
    person.counts(".group.class img", 5)
    for key in ("ArrowRight", "Space", "ArrowRight", "ArrowRight", "Shift+Enter", "a"):
        keyboard.press(key)
    person.sees("Learned 3 photos as 'pear'")
    assert sizes(shop)["pear"] == 15
    keyboard.press("z")
    person.press("Accept all 4 sure")
    person.sees("Learned 4 photos")
    assert sizes(shop)["pear"] == 16
    client.stop()
    person.sees("The server does not answer")
    keyboard.press("5")
    person.sees("This cannot be shown")
    serve(shop, token="s3cret", port=client.base_url.port)
    person.sees("Undone", ".entries")
    person.press("Sign out")
    person.sees("This model is locked")
    person.page.route("**/v1/*", lambda route: route.abort())
    person.page.get_by_label("Token").fill("s3cret")
    keyboard.press("Enter")
    person.sees("the token could not be checked")


def test_a_read_only_server_and_a_slim_install_offer_only_what_they_can_do(person, serve, shop, tmp_path, monkeypatch):
    person.visit(serve(shop, read_only=True), "review")
    person.choose("Choose a photo", files(1, [50]))
    person.sees("pear", ".answer h2")
    offered = ["Choose a photo", "Camera", "Answer", "Find things", "Why?"]
    assert person.page.get_by_role("button").all_inner_texts() == offered
    monkeypatch.setattr(predicting, "FULL_INSTALL", False)
    person.visit(serve(Learner(tmp_path / "new", shop.recipe, None)))
    person.sees("Teach it what you see")
    assert "just give a name" not in person.page.inner_text("body")


def test_a_name_means_what_was_typed(person, client, shop):
    shop.rename("pear", "50%")
    person.visit(client, "classes/50%")
    person.select(photo_id(1, 11))
    person.press("Move to")
    (field := person.page.locator("dialog input")).fill("fi")
    field.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    field.fill("nu")
    field.press("Enter")
    person.sees("Moved 1 photo")
    assert sizes(shop) == {"fig": 12, "50%": 11, "nut": 12, "nu": 1}
    person.press("Rename")
    person.answer("quince")
    person.sees("quince", "h1")
    person.press("Undo")
    person.sees("50%", "h1")

    person.go("classes")
    for answer, photos in (("Use 50%", [*files(1, [60]), *files(0, [0])]), ("Start a new pear", files(5, [60]))):
        person.press("Add classes")
        person.page.get_by_label("Class name").fill("pear")
        person.choose("Photos", photos)
        person.press("Learn")
        person.sees("“pear” is now called “50%”")
        person.press(answer)
        if len(photos) > 1:
            person.sees("1 photo had been learned as fig")
            person.press("Move")
        person.sees("Learned 2 photos as '50%'" if len(photos) > 1 else "Learned 1 photo as 'pear'")
    assert sizes(shop) == {"fig": 11, "50%": 13, "nut": 12, "nu": 1, "pear": 1}


@at_both_widths
def test_two_people_a_slow_job_double_clicks_and_a_cut_connection(people, serve, shop, tmp_path, gate):
    write_pictures(folder := tmp_path / "inbox", {"x": 1, "y": 2}, range(50, 52))
    client, one, other = serve(shop, inbox=folder), people(), people()
    for each in (one, other):
        each.visit(client, "review")
        each.counts(".group.class .tile", 4)
    other.page.route("**/v1/inbox?", lambda route: route.abort())  # so her screen goes stale
    with gate("cafeboost-job") as reached:
        one.double_click("Accept 2")
        one.counts(".tile", 2)
        one.sees("Learning", "#activity")
        assert reached.wait(30)
        for name in ("Accept 2", "Discard"):
            other.press("Select") if name == "Discard" else None
            other.press(name)
            other.sees("being learned just now")
            other.press("Close")
        one.page.route("**/v1/**", lambda route: route.abort())
        one.sees("The server does not answer")
    until(lambda: sum(sizes(shop).values()) == 38)
    one.page.unroute("**/v1/**")
    one.sees("Learned 2 photos as")
    one.counts(".toast.failed", 0)
    assert (len(shop.history()), len(client.kept())) == (2, 2)

    for each in (one, other):
        each.go("history")
        each.counts(".versions .entry", 2)
    other.page.route("**/v1/history?*", lambda route: route.abort())
    one.loses_a_reply("**/v1/rollback?*")
    one.press("Undo", ".versions")
    one.sees("Undone", ".versions")
    one.sees("Redo")
    other.press("Undo", ".versions")
    other.sees("has changed", ".toast.failed")
    one.press("Tag")
    one.answer("monday")
    one.sees("monday", ".versions")
    one.double_click("Go forward to this")
    one.sees("Go back to this")
    assert [(each.current, *each.tags) for each in shop.history()] == [(True, "monday"), (False,)]


def test_an_unfinished_update_is_told_from_a_running_one_and_given_up_once(person, client, shop, gate):
    class Stopping(Progress):
        def counted(self, work, done, total):
            if work == "learning images" and done:
                raise KeyboardInterrupt

    shop.rename("fig", "date")
    person.visit(client, "history")
    with ThreadPoolExecutor(1, "elsewhere") as pool, gate("elsewhere"):
        learning = pool.submit(Learner.open(shop.path).learn, [png(5, n) for n in range(40)], "x", progress=Stopping())
        person.sees("An update is running elsewhere")
    assert isinstance(learning.exception(), KeyboardInterrupt)
    person.double_click("Give it up")
    person.sees("Gave up the interrupted update")
    assert (shop.unfinished, shop.classes[0]) == (None, "date")


def test_a_form_loses_nothing_and_a_proxys_limit_costs_only_what_cannot_pass(person, serve, shop, nginx, monkeypatch):
    person.proxy, page = nginx, person.page
    person.visit(serve(shop, token="s3cret"))
    person.press("Add classes")
    page.get_by_label("Class name").fill("plum")
    person.choose("Photos", [*files(5, [0], 1_100_000), *files(5, range(1, 9), 300_000)])
    person.press("Take out 1.png")
    person.press("Camera")
    page.get_by_role("button", name="Take photo").click()
    person.sees("Use 1 photo")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Use", exact=True).click()
    person.sees("+4")
    page.keyboard.press("Escape")
    person.press("Add classes")
    with monkeypatch.context() as patch:
        patch.setattr(Projection, "encode", Mock(side_effect=InputError("'a; `b`' is broken; `pip install` another")))
        person.press("Learn")
        person.sees("is broken", "dialog")
        assert page.locator("dialog .problem").inner_text() == "'a; `b`' is broken"
    person.press("Learn")
    person.sees("Learned 8 photos as 'plum'")
    person.sees("0.png is larger than the proxy")


def test_a_selection_and_a_long_group_are_taken_whole(person, serve, shop, tmp_path):
    write_pictures(folder := tmp_path / "inbox", {"x": 1}, range(50, 53))
    client = serve(shop, inbox=write_pictures(folder, {"y": 7}, range(50, 79)))
    client.sorted_inbox(32)
    person.visit(client, "review")
    person.select(photo_id(1, 50))
    person.press("Unfamiliar 29")
    person.press("Name it")
    (folder / "y/7-50.png").unlink()
    person.answer("plum")
    person.sees("Learned 28 photos as 'plum'")
    person.counts(".pick[aria-pressed=true]", 1)
    person.press("Select all")
    person.press("None of these")
    person.sees("Learned 3 photos as none of these")
    person.go("classes")
    person.press("None of these: 3", role="link")
    person.counts(".tile", 3)


def test_findings_are_dismissed_one_at_a_time_and_can_be_restored(person, client, shop, monkeypatch):
    monkeypatch.setattr(audit, "looks_of", lambda model: [Look(["pear", "nut"], 1)])
    shop.learn([png(2, 50), png(2, 51)], "fig")
    person.visit(client, "audit")
    person.sees("2 photos mixed up")
    person.sees("nut", "section[aria-label='A look of their own']")
    person.double_click("It is right")
    person.sees("1 dismissed")
    person.counts("section[aria-label='Confused classes']", 0)
    shop.rename("fig", "date")
    person.sees("date", ".suspect")
    person.counts(".suspect", 1)
    person.press("Forget")
    person.press("Forget")
    person.sees("Forgot 1 photo")
    person.press("1 dismissed", role="link")
    person.press("Restore")
    person.sees("Nothing is dismissed")
    assert (sizes(shop)["date"], len(client.get("/v1/audit?wait=30").json()["suspects"])) == (13, 1)
