"""Pieces of HTML. Each escapes the text that it is given, and takes other pieces as they are."""

import base64
import io
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
from PIL import Image


def section(title: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{body}</section>" if body else ""


def grid(cells: Iterable[str], kind: str = "") -> str:
    body = "".join(cells)
    return f'<div class="grid {kind}">{body}</div>' if body else ""


def figure(caption: str, content: str, key: str = "") -> str:
    return f"<figure>{content}<figcaption>{escape(caption)}{key}</figcaption></figure>"


def data_url(image: Image.Image) -> str:
    kind, file = "webp" if image.mode == "RGBA" else "jpeg", io.BytesIO()
    image.save(file, kind, quality=85, method=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def picture(caption: str, image: Image.Image, key: str = "") -> str:
    return figure(caption, f'<img alt="{escape(caption)}" src="{data_url(image)}">', key)


def value(content: Any) -> str:
    if isinstance(content, Mapping):
        return table(content)
    if isinstance(content, list | tuple):
        return ", ".join(map(value, content))
    if isinstance(content, bool | None):
        return {True: "yes", False: "no", None: "none"}[content]
    if isinstance(content, int | float | np.number):
        return f"{content:,.0f}" if abs(float(content)) >= 1000 else f"{content:.4g}"
    return escape(str(content))


def table(values: Mapping[str, Any]) -> str:
    """Names may break after an underscore, and nowhere else."""
    rows = (f"<tr><th>{value(name).replace('_', '_<wbr>')}<td>{value(each)}" for name, each in values.items())
    return f"<table>{''.join(rows)}</table>" if values else ""
