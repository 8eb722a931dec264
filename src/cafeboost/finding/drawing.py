"""Draws an answer on its photo, and saves the drawings in a folder."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from cafeboost.answers.prediction import Prediction
from cafeboost.core.errors import printable

_SIDE, _TEXT = 768, 18
_DIMMEST, _GLOW = 0.25, (255, 70, 0)
_COLOURS = {"sure": "#1a9c50", "unsure": "#c98400"}
_ENDING, _LONGEST_STEM = ".explained.jpg", 50


def drawn(picture: Image.Image, size: tuple[int, int], answer: Prediction) -> Image.Image:
    """Dim what does not count and tint what does, add any boxes, and write the answer below."""
    assert answer.heat
    shown = ImageOps.contain(picture.convert("RGB"), (_SIDE, _SIDE))
    heat = np.asarray(Image.fromarray(np.array(answer.heat, np.float32)).resize(shown.size)).clip(0, 1)[..., None]
    pixels = np.asarray(shown) * (_DIMMEST + (1 - _DIMMEST) * heat**0.5)
    pixels += 0.35 * heat * (_GLOW - pixels)
    sheet = Image.new("RGB", (max(shown.width, _SIDE // 2), shown.height + 2 * _TEXT), "white")
    sheet.paste(Image.fromarray(pixels.astype(np.uint8)))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(_TEXT)
    for thing in answer.things or ():
        box, colour = (np.array(thing.box) * shown.width / size[0]).tolist(), _COLOURS[thing.verdict]
        draw.rectangle(box, outline=colour, width=3)
        draw.text((box[0] + 6, box[1] + 4), printable(thing.label), "white", font, stroke_width=2, stroke_fill=colour)
    caption = f"{answer.verdict}: {'nearest is ' * answer.unknown}{printable(answer.top[0][0])}"
    draw.text((_TEXT / 2, shown.height + _TEXT), caption, "black", font, anchor="lm")
    return sheet


def saved(drawing: Image.Image, folder: Path, photo: str | None) -> Path:
    """Save a drawing under its photo's name, with a number if that is taken. No file is ever replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = Path(photo or "image").stem[:_LONGEST_STEM]
    for number in count(1):
        path = folder / f"{stem}{f'-{number}' * (number > 1)}{_ENDING}"
        with suppress(FileExistsError), path.open("xb") as file:
            drawing.save(file, "JPEG", quality=90)
            break
    return path
