"""Reads the JSON that labelling tools export as the rows of a table."""

import json
import math
import re
from pathlib import Path
from typing import Any

from cafeboost.core import limits
from cafeboost.core.errors import InputError
from cafeboost.data.photos.table import Row


def read_rows(path: Path, text: str) -> list[Row]:
    """Return a header, and then a row for each record. A photo without a label has a blank cell."""
    if not text.strip():
        return []
    records = _records(path, text)
    headings = list(dict.fromkeys(key for record in records.values() for key in record))
    limits.CELLS.check(len(headings) * len(records), path)
    body = (Row(number, [_cell(record.get(key)) for key in headings]) for number, record in records.items())
    return [Row(0, headings), *body]


def _records(path: Path, text: str) -> dict[int, dict[str, Any]]:
    values, first = {}, 0
    try:
        by_line = path.suffix.lower() in (".jsonl", ".ndjson")
        for first, part in enumerate(re.split(r"\r\n?|\n", text) if by_line else [text]):
            if part.strip():
                values[first + 1] = json.loads(part)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {first + error.lineno}: is not valid JSON: {error.msg}") from error
    whole: Any = None if by_line else values[1]
    match whole:
        case {"labels": dict(labels)}:  # FiftyOne's image classification
            names = {str(number): str(name) for number, name in enumerate(whole.get("classes") or ())}
            values = dict(enumerate(({"path": key, "label": _cell(each, names)} for key, each in labels.items()), 1))
        case {"samples": list(records)} | list(records):  # FiftyOne's own format, Label Studio's, or plain records
            values = dict(enumerate(records, 1))
        case dict():
            values = {}
    if not values or not all(isinstance(each, dict) for each in values.values()):
        raise InputError(f"{path}: is JSON, but neither a list of photos nor an export of FiftyOne or Label Studio")
    return {number: _task(each) if isinstance(each.get("data"), dict) else each for number, each in values.items()}


def _task(task: dict[str, Any]) -> dict[str, Any]:
    """Flatten a task of Label Studio. Each question has the answers of all who did not skip the task."""
    answers: dict[str, list[Any]] = {}
    for annotation in task.get("annotations") or task.get("completions") or ():
        for result in () if annotation.get("was_cancelled") else annotation.get("result", ()):
            chosen = result["value"].get("choices") or [way[-1] for way in result["value"].get("taxonomy", ())]
            answers.setdefault(result.get("from_name") or "label", []).extend(chosen)
    answers = {question: chosen for question, chosen in answers.items() if chosen}
    return task["data"] | answers | {"label": [each for chosen in answers.values() for each in chosen]}


def _cell(value: Any, names: dict[str, Any] | None = None) -> str:
    """Return a value as text. Several labels stay a list, which is refused if it is the column of labels."""
    match value:
        case {"label": inner} | {"choices": inner} | {"classifications": inner}:
            return _cell(inner, names)
        case list():
            texts = list(dict.fromkeys(_cell(each, names) for each in value))
            return json.dumps(texts, ensure_ascii=False) if len(texts) > 1 else "".join(texts)
        case None | dict():
            return ""
        case float() if not math.isfinite(value) or value.is_integer():  # as pandas writes a column with blanks
            return _cell(int(value), names) if math.isfinite(value) else ""
    text = str(value).strip()
    if names and value not in names.values() and re.fullmatch(r"-?\d+", text):
        if text not in names:
            raise ValueError(f"the label {text} is not among its {len(names)} classes")
        return names[text]
    return text
