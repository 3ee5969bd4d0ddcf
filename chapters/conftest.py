"""Settings for ``pytest --nbval chapters``."""

import re

import numpy as np
from nbval.plugin import IPyNbCell

FINGERPRINT_PATTERN = re.compile(r"<Figure: ([^>]*)>")
# Above the solver tolerances by which platforms differ, and below any visible change in a figure.
FINGERPRINT_RTOL = 2e-3
FINGERPRINT_ATOL = 1e-9

compare_outputs_exactly = IPyNbCell.compare_outputs


def pytest_collectstart(collector):
    # The only HTML outputs are sliders. They embed images, whose bytes depend on the platform
    # and which nbval ignores in other outputs. Their fingerprints are still compared.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)


def parse_fingerprints(text):
    return np.array(" ".join(FINGERPRINT_PATTERN.findall(text)).split(), float)


def get_mime_bundles(outputs):
    return [output["data"] for output in outputs if "data" in output]


def compare_outputs(self, test, ref, skip_compare=None):
    """Compare new (``test``) and stored (``ref``) outputs, with a tolerance on fingerprints."""
    for new, stored in zip(get_mime_bundles(test), get_mime_bundles(ref), strict=False):
        actual = parse_fingerprints(new["text/plain"])
        expected = parse_fingerprints(stored["text/plain"])
        if (
            actual.size
            and actual.shape == expected.shape
            and np.allclose(actual, expected, rtol=FINGERPRINT_RTOL, atol=FINGERPRINT_ATOL)
        ):
            new["text/plain"] = stored["text/plain"]
    return compare_outputs_exactly(self, test, ref, skip_compare)


IPyNbCell.compare_outputs = compare_outputs
