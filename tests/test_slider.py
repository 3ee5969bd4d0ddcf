"""The slider's HTML and PNG output. tests/browser tests the interaction."""

import json
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import matplotlib.pyplot as plt
import pytest
from PIL import Image

from rmtlib.slider import slider


def draw_red_square(level):
    return plt.subplots(figsize=(1, 1), subplot_kw={"facecolor": (level, 0, 0)})[0]


def get_red_value(png):
    image = Image.open(BytesIO(png)).convert("RGB")
    return image.getpixel((image.width // 2, image.height // 2))[0]


def parse_elements(html):
    elements, parser = {}, HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.update({tag: dict(attributes)})
    parser.feed(html)
    return elements


def make_slider(values=(0, 0.4, 1), draw=draw_red_square, **options):
    return slider(draw, values, **{"label": "red", "alt": "A square."} | options)


def test_one_image_is_rendered_per_value():
    assert list(map(get_red_value, make_slider().images)) == pytest.approx([0, 102, 255], abs=3)


@pytest.mark.parametrize(("start", "expected"), [(None, 102), (0, 0), (1, 255)])
def test_static_images_show_start_value(start, expected):
    result = make_slider(start=start)
    source = parse_elements(result._repr_html_())["img"]["src"]
    assert b64decode(source.split(",")[1]) == result._repr_png_()
    assert get_red_value(result._repr_png_()) == pytest.approx(expected, abs=3)


def test_html_is_escaped_and_has_no_static_control():
    text = 'p < n & "q" </script>'
    elements = parse_elements(make_slider(label=text, alt=text)._repr_html_())
    assert set(elements) == {"div", "img", "script"}
    assert elements["div"]["data-label"] == elements["img"]["alt"] == text
    frames = json.loads(elements["div"]["data-frames"])
    assert [frame["text"] for frame in frames] == ["0", "0.4", "1"]


def test_output_is_deterministic_and_figures_are_closed():
    open_figures = plt.get_fignums()
    assert make_slider()._repr_html_() == make_slider()._repr_html_()
    assert plt.get_fignums() == open_figures


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": [1]}, "at least two"),
        ({"start": 0.5}, "not one of the values"),
        ({"draw": lambda value: None}, "must return its matplotlib figure"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        make_slider(**options)
