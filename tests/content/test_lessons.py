"""Lesson parsing, and the claims of the bundled lessons."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import advdemo
from advdemo.analysis.decision_grid import CENTRE_INDEX, POINTS_PER_UNIT
from advdemo.content.lesson_parser import parse_lesson_fields, read_lesson_text
from advdemo.content.lessons import Lesson, read_lessons
from advdemo.web.lesson_renderer import build_lesson_response
from tests.support.lessons import CUSTOM_LESSON
from tests.support.paths import CAT, ROOT

LESSONS = read_lessons()
EXPERIMENTS = {
    f"{number} {experiment.button}": experiment
    for number, lesson in enumerate(LESSONS, 1)
    for experiment in lesson.experiments
}


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_experiment_metrics_are_in_the_expected_ranges(name, request):
    experiment = EXPERIMENTS[name]
    if experiment.example == "camvid":
        request.getfixturevalue("camvid")
    result = advdemo.attack(experiment.get_paths()[0], **experiment.recipe)
    metrics = dict(result.metrics)
    if experiment.survive:
        (row,) = advdemo.survive(result, experiment.survive)
        metrics |= {"remains": row.remains, "clean_kept": row.clean_kept}
    if experiment.map:
        decision_map = advdemo.decision_map(result, seconds=math.inf)
        along, across = decision_map.boundaries
        # The random direction leaves the adversarial image in its region, unless at the boundary.
        if not along or along < 0.5:
            assert len(set(decision_map.grid.regions[:, CENTRE_INDEX + POINTS_PER_UNIT])) == 1
        metrics |= {"along": along or math.inf, "across": across or math.inf}
    assert experiment.outcome
    assert experiment.expect
    for metric, (low, high) in experiment.expect.items():
        assert low <= metrics[metric] <= high, metric


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment_outcome_quotes_only_expected_bounds(name):
    experiment = EXPERIMENTS[name]
    bounds = {bound for pair in experiment.expect.values() for bound in pair}
    for number, is_percent in re.findall(r"(\d+)(%?)", experiment.outcome):
        assert int(number) / (100 if is_percent else 1) in bounds


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(CAT.read_bytes())
    return tmp_path / "custom.md"


def read_edited_lesson(path, old, new):
    path.write_text(CUSTOM_LESSON.replace(old, new), encoding="utf-8")
    return Lesson.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_lessons_accepts_common_encodings_and_newlines(path, encoding, newline):
    path.write_text(CUSTOM_LESSON, encoding=encoding, newline=newline)
    *_, lesson = read_lessons(path.parent)
    assert lesson.title == "Café <b>cats</b>"
    assert "“cat”" in lesson.question
    assert lesson.explanation == "No.\n\n---\nNot at all."
    assert lesson.experiments[0].get_paths() == (path.with_name("cat.jpg"), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sample_lesson_in_the_teaching_guide_is_valid(path, encoding):
    guide = (ROOT / "docs/teaching.md").read_text(encoding="utf-8")
    path.write_text(re.search(r"(?s)```markdown\n(.*?)```", guide)[1], encoding=encoding)
    assert Lesson.read(path).explanation == "A targeted attack lowers `−log p(target)`."


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Кошка в безопасности?", "cp1251"),
        ("猫は安全ですか", "shift_jis"),
        ("这只猫安全吗", "gbk"),
        ("Czy to była kotka?", "cp1250"),
        ("Yes or no?", "utf-16-le"),
    ],
)
def test_lesson_in_another_encoding_is_rejected(path, text, encoding):
    template = CUSTOM_LESSON.encode("ascii", "ignore").decode()
    path.write_text(template.replace("Yes or no?", text), encoding=encoding)
    with pytest.raises(advdemo.InputError, match=r"custom.md.*encoding.*save it as UTF-8"):
        Lesson.read(path)


def test_lesson_in_windows_1252_is_read_with_a_warning(path, caplog):
    text = "«\xa0Été créée…\xa0» Größe, NÃO, ação, þýðing, päästää, ±2 m³, “à”———"
    path.write_text(CUSTOM_LESSON.replace("Yes or no?", text), encoding="cp1252")
    assert Lesson.read(path).predict == text
    assert "Windows-1252" in caplog.text


def test_lesson_may_reuse_options_through_a_yaml_alias(path):
    recipe = "{model: mobilenetv3, epsilon: 2}"
    second = "\n  - {button: More, example: cat, recipe: {<<: *base, epsilon: 4}}"
    lesson = read_edited_lesson(path, recipe, f"&base {recipe}{second}")
    assert lesson.experiments[1].recipe == {"model": "mobilenetv3", "epsilon": 4}


@given(text=st.text(st.characters(categories=["L", "N", "P", "S"], min_codepoint=128), min_size=1))
def test_read_lesson_text_decodes_any_valid_utf_8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf-8.md"
    path.write_text(CUSTOM_LESSON.replace("Yes or no?", text), encoding="utf-8")
    assert parse_lesson_fields(read_lesson_text(path))["predict"] == text


@pytest.mark.parametrize("title", ["2027-02-30", "2027-02-03", "No", "1.10", "12:30", "007"])
def test_lesson_title_is_always_parsed_as_a_string(path, title):
    assert read_edited_lesson(path, "Café <b>cats</b>", f"{title}  # a comment").title == title


@pytest.mark.parametrize(
    "text",
    [
        "```python\n# predict\n#question\nmodel(x)\n```",
        "    # explanation",
        "> ## Question\n> quoted",
        "### Question\nA subheading.",
        "3. Three\n4. Four",
    ],
)
def test_lesson_is_not_split_at_code_quotes_or_subheadings(path, text):
    lesson = read_edited_lesson(path, "Yes or no?", text)
    assert (lesson.predict, lesson.explanation) == (text, "No.\n\n---\nNot at all.")


def test_lesson_keeps_its_preamble_and_repeated_sections(path):
    lesson = read_edited_lesson(
        path, "## Question", "# Week 1\nHello.\n## Predict\nFirst.\n## Question"
    )
    assert lesson.question.startswith("# Week 1\nHello.\n\nIs a caf")
    assert lesson.predict == "First.\n\nYes or no?"


@pytest.mark.parametrize("heading", ["##Predict", "# PREDICT #", "Predict\n---", "## **Predict:**"])
def test_lesson_accepts_heading_variants(path, heading):
    assert read_edited_lesson(path, "## Predict", heading).predict == "Yes or no?"


def test_lesson_link_may_be_defined_in_another_section(path):
    text = CUSTOM_LESSON.replace("Yes or no?", "See [this].") + "\n[this]: https://example.org\n"
    path.write_text(text, encoding="utf-8")
    assert 'href="https://example.org"' in MarkdownIt().render(Lesson.read(path).predict)


def test_lesson_response_escapes_html_and_omits_remote_images(path):
    path.write_text(CUSTOM_LESSON, encoding="utf-8")
    response = build_lesson_response(Lesson.read(path))
    assert "&lt;script&gt;" in response["question"]
    assert "<img" not in response["question"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("epsilon: 2", "epsilon: 0.03", "levels of 0–255"),
        ("mobilenetv3", "mobilenet3", "no model 'mobilenet3'"),
        ("    recipe", "    survive: model:nope\n    recipe", "no model 'nope'"),
        ("cat.jpg", "dog.jpg", "no photo 'dog.jpg'"),
        ("    photo", "    example: cat\n    photo", "'Go' needs exactly one of example and photo"),
        ("photo: cat.jpg", "example: cyclsit", "nearest valid ones are cyclist"),
        ("## Predict", "## Guess", "predict: field required"),
        ("  - button", "\t- button", "not YAML at line 4.*plain spaces"),
        ("    photo", "    button: Again\n    photo", "Line 5 repeats 'button'"),
        ("button: Go", "button: Try #2", "Line 4 would end at its #"),
        ("epsilon: 2", "seed: 2027-02-30", "not YAML"),
        ("---\ntitle", "title", "Begin it with"),
        pytest.param(CUSTOM_LESSON, "", "Begin it with", id="empty"),
    ],
)
def test_invalid_lesson_error_names_the_file_and_the_cause(path, old, new, expected):
    with pytest.raises(advdemo.InputError, match=f"custom.md.*{expected}"):
        read_edited_lesson(path, old, new)


def test_teaching_guide_lists_every_lesson():
    guide = (ROOT / "docs/teaching.md").read_text(encoding="utf-8")
    assert [lesson.title for lesson in LESSONS if lesson.title not in guide] == []


def test_read_lessons_rejects_a_directory_without_lessons(tmp_path):
    with pytest.raises(advdemo.InputError, match=r"contains no \.md files"):
        read_lessons(tmp_path)


def test_read_lessons_sorts_file_names_numerically(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(CAT.read_bytes())
    for number in (10, 9, 1):
        text = CUSTOM_LESSON.replace("Café <b>cats</b>", f"Number {number}")
        (tmp_path / f"{number}-custom.md").write_text(text, encoding="utf-8")
    titles = [lesson.title for lesson in read_lessons(tmp_path)[-3:]]
    assert titles == ["Number 1", "Number 9", "Number 10"]
