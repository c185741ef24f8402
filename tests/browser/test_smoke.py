import numpy as np
from playwright.sync_api import expect

import advdemo
from advdemo.utils.formatting import format_percent
from tests.support.predictions import measure_erasure


def test_downloaded_bim_result_matches_verdict(app, street):
    predicted_classes = advdemo.predict(street).classes
    chips = app.page.locator("#erase label").all_text_contents()
    expected_order = sorted(predicted_classes, key=lambda name: name != "Pedestrian")
    assert chips[:-1] == [
        f"{name} {format_percent(predicted_classes[name])}" for name in expected_order
    ]
    app.select_erased_class("Pedestrian")
    app.fill_numbers(epsilon=12, alpha=2)
    app.run_attack()
    adversarial = app.download_adversarial()
    hidden, preserved = measure_erasure(street, adversarial, "Pedestrian")
    assert hidden > 0.5
    assert np.abs(adversarial.astype(int) - street).max() == 12
    expect(app.verdict).to_contain_text(
        f"{format_percent(hidden)} hidden and {format_percent(preserved)} of"
    )
