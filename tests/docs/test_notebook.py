"""Run the homework notebook, without and with the solutions in the teaching guide."""

import pytest

from tests.support.paths import ROOT

CHECKS = """
results = one_step, many_steps, unaware, adaptive
assert [result.succeeded for result in results[1:3]] == [{solved}] * 2
calls = [result.metrics["gradient_calls"] for result in results]
assert calls == [{solved} * n for n in (1, 10, 30, 30)]
accuracy = {{(row["method"], row["epsilon"]): row["accuracy"] for row in study.summary}}
assert (accuracy["own:pgd", 4], accuracy["pgd", 4], accuracy["noise", 4]) == (not {solved}, 0, 1)
images = unaware.adversarial, adaptive.adversarial
scores = [advdemo.score(PHOTO, image, MODEL, against="jpeg:75") for image in images]
assert [result.succeeded for result in scores] == [False, {solved}]
targeted = advdemo.attack(PHOTO, MODEL, method=partial(pgd, steps=20), epsilon=8, target="toaster")
assert targeted.succeeded == {solved}
"""


def read_solutions():
    """Return the source of result solution, keyed by its "def name" prefix."""
    homework = (ROOT / "docs/teaching.md").read_text().partition("## Homework")[2]
    functions = homework.partition("```python\n")[2].partition("```")[0].split("\n\n\n")
    return {source.partition("(")[0]: source for source in functions}


@pytest.mark.slow
@pytest.mark.parametrize("solved", [False, True])
def test_homework_notebook_succeeds_only_when_solved(solved):
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "notebooks/homework.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for cell in notebook.cells:
        if solved and "# Your turn" in cell.source:
            cell.source = read_solutions()[cell.source.partition("(")[0]]
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS.format(solved=solved)))
    nbclient.execute(notebook, cwd=ROOT)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
