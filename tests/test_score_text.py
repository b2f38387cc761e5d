import numpy as np
import pytest

from rainbow.runs.scoring import score_text


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (1234.54, "1,234.5"),
        (21, "21.0"),
        (-200.0, "-200.0"),
        (9.996, "10.0"),
        (1.044, "1.04"),
        (0.99999, "1.0"),
        (0.01, "0.01"),
        (np.float32(-0.012345), "-0.0123"),
        (3e-6, "3e-06"),
        (0, "0.0"),
        (-0.0, "0.0"),
        (999_999_999, "999,999,999.0"),
        (-1.23456e300, "-1.235e+300"),
        (float("nan"), "nan"),
    ],
)
def test_a_score_prints_with_enough_digits(score, text):
    assert score_text(score) == text
