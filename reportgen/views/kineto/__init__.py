"""The Kineto section: from the step down to its operators, then what the trace lacks."""

from reportgen.collectors.kineto.facts import KinetoFacts
from reportgen.views.kineto import (
    capture,
    code,
    device,
    kinds,
    operators,
    outlook,
    ranks,
    roofline,
    steps,
    timeline,
    work,
)
from reportgen.views.kit import Page


def view(facts: KinetoFacts, page: Page) -> dict[str, object]:
    return {
        "per": "a step" if facts.step_count else "in all",
        **outlook.view(facts),
        **kinds.view(facts),
        **roofline.view(facts),
        **steps.view(facts),
        **ranks.view(facts),
        **timeline.view(facts),
        **device.view(facts),
        **operators.view(facts, page.named),
        **code.view(facts),
        **work.view(facts, page),
        **capture.view(facts),
    }
