"""A person at the web page."""

import httpx
from playwright.sync_api import expect
from serve_support import png

_PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
DEVICES = {"laptop": {"viewport": {"width": 1280, "height": 720}}, "phone behind nginx": _PHONE}
DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const bytes of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], "a.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
# Shortens the 0.6 seconds for which a control that has just come under the pointer takes no click.
HURRY = """{
  const wait = setTimeout;
  window.setTimeout = (action, ms) => wait(action, ms === 600 && !window.unhurried ? 20 : ms);
}"""
expect.set_options(timeout=30_000)


class Person:
    def __init__(self, page):
        self.page, self.faults, self.proxy = page, [], None
        page.add_init_script(HURRY)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("dialog", lambda dialog: (self.faults.append(f"a dialog: {dialog.type}"), dialog.accept()))
        page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or self.faults.append(sent.url))

    def visit(self, client, screen=""):
        self.page.goto(f"{self.proxy(client)}/shop/#{screen}" if self.proxy else f"{client.url}/#{screen}")
        if self.proxy:
            self.page.get_by_label("Token").fill("s3cret")
            self.page.keyboard.press("Enter")

    def go(self, screen):
        self.page.evaluate("(screen) => { location.hash = screen; }", screen)

    def control(self, name, within="body", role="button"):
        place = "dialog[open]" if self.page.locator("dialog[open]").count() else within
        return self.page.locator(place).get_by_role(role, name=name).first

    def press(self, name, within="body", role="button"):
        self.control(name, within, role).click()

    def double_click(self, name):
        """The page keeps its real pace meanwhile, since its guard must outlast the second click."""
        self.page.evaluate("window.unhurried = true")
        self.control(name).dblclick()
        self.page.evaluate("window.unhurried = false")

    def choose(self, name, files, within="body"):
        with self.page.expect_file_chooser() as chooser:
            self.press(name, within)
        assert chooser.value.element.evaluate("(input) => input.isConnected")  # or iOS may drop it
        chooser.value.set_files(files)

    def drop(self, *contents):
        self.page.evaluate(DROP, [list(each) for each in contents])

    def answer(self, text):
        self.page.locator("dialog[open] input").fill(text)
        self.page.keyboard.press("Enter")

    def sees(self, text, within="body"):
        expect(self.page.locator(within).get_by_text(text).first).to_be_visible()
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def counts(self, selector, number):
        expect(self.page.locator(selector)).to_have_count(number)

    def select(self, *ids):
        for each in ids:
            self.page.locator(f".pick[data-id='{each}']").click()

    def loses_a_reply(self, pattern):
        """The server gets the next such request, but its reply is lost."""

        def lose(route):
            sent = route.request
            httpx.request(sent.method, sent.url, content=sent.post_data_buffer, headers=sent.headers, trust_env=False)
            route.abort()

        self.page.route(pattern, lose, times=1)


def files(pattern, numbers, padding=0):
    return [{"name": f"{n}.png", "mimeType": "image/png", "buffer": png(pattern, n) + b"x" * padding} for n in numbers]
