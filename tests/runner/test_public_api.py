"""The released public surface, as the manual of 0.2.0 shows it, and its help() text.

Names may be added here. Removing or renaming one breaks users' code.
"""

import inspect
import pydoc
import re
from operator import attrgetter

import pytest
from PIL import Image

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.cli import main
from advdemo.core.options import Options
from advdemo.defences.registry import DEFENCES
from advdemo.models.registry import MODELS
from advdemo.paths import ASSETS
from advdemo.universal.config import TrainingConfig
from tests.support.networks import IMAGE, build_tiny_model, get_goal_options

# The positional parameters in order, and then the keyword-only ones.
SIGNATURES = {
    "attack": ("image model", "labels classes progress"),
    "predict": ("image model", "labels size classes"),
    "score": ("original adversarial model", "labels classes progress"),
    "replay": ("path model", "method progress"),
    "survive": ("result treatments", ""),
    "decision_map": ("result seconds", ""),
    "evaluate": ("folder out model", "labels survive scheduler overwrite progress"),
    "learn": ("source model", "out overwrite progress"),
    "apply": ("learned source model", "out overwrite progress"),
    "load_model": ("source", ""),
    "load_result": ("path model", ""),
    "load_learned": ("name_or_path", ""),
}
ATTACK_OPTIONS = """
    model size method erase into target label at brush confine against epsilon alpha iterations
    momentum tries pixels_per_try pixels place learned loss random_start stop_when_fooled seed
    stop_at
"""
LEARN_OPTIONS = "method epsilon repeat area iterations hold_back seed"
METHOD_NAMES = """
    bim fgsm pgd mi-fgsm precise smallest-epsilon noise square deepfool carlini-wagner smallest-l2
    rispp parallel-rispp sparse-rs one-pixel fewest-pixels patch learned-patch learned-noise
"""
MODEL_NAMES = """
    camvid-deeplab camvid-mobile camvid-mobile-robust detr everyday-lraspp everyday-deeplab
    mobilenetv3 mobilenetv3-075 resnet18 resnet50 vit
"""
DEFENCE_NAMES = "jpeg resize blur median bits noise dead-pixels"
COMMAND_FLAGS = {
    "serve": """host port open share password model lessons max_iterations max_tries max_size
        max_seconds max_queue keep_hours max_disk max_memory""",
    "models": "",
    "download": "",
    "predict": "model size out overwrite",
    "attack": f"{ATTACK_OPTIONS} no_stop_when_fooled labels out overwrite",
    "score": "model epsilon target label erase into at brush confine against size out overwrite",
    "replay": "model method out overwrite",
    "survive": "model treatment out overwrite",
    "evaluate": "model method erase label epsilon labels survive scheduler out overwrite",
    "learn": f"{LEARN_OPTIONS} model size erase into target label out overwrite",
    "apply": "model place epsilon out overwrite",
    "export": "centimetres overwrite",
}
RESULT_ATTRIBUTES = """
    original adversarial perturbation before after metrics verdict remarks ending recipe history
    report save
"""
DEFENCE_ATTRIBUTES = "treatment remains score clean_kept class_kept clean attacked"
PREDICTION_ATTRIBUTES = "original classes prediction"


def assert_has_attributes(instance, dotted_names):
    attrgetter(*dotted_names.split())(instance)


def render_help(subject):
    return pydoc.render_doc(subject, renderer=pydoc.plaintext)


@pytest.fixture(scope="module")
def result():
    options = get_goal_options("segmentation")
    return advdemo.attack(IMAGE, build_tiny_model("segmentation"), against="jpeg:75", **options)


@pytest.fixture
def image_directory(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    for index in range(3):
        Image.fromarray(IMAGE + index).save(directory / f"{index}.png")
    return directory


@pytest.mark.parametrize("name", SIGNATURES)
def test_call_keeps_its_released_parameters(name):
    positional, keywords = (names.split() for names in SIGNATURES[name])
    signature = inspect.signature(getattr(advdemo, name))
    assert list(signature.bind(*positional).arguments) == positional
    assert set(keywords) <= signature.parameters.keys()


@pytest.mark.parametrize(
    ("released_names", "registry"),
    [
        (ATTACK_OPTIONS, Options.model_fields),
        (LEARN_OPTIONS, TrainingConfig.model_fields),
        (METHOD_NAMES, ATTACKS),
        (MODEL_NAMES, MODELS),
        (DEFENCE_NAMES, DEFENCES),
    ],
    ids=["attack options", "learn options", "methods", "models", "defences"],
)
def test_registry_keeps_its_released_names(released_names, registry):
    assert set(released_names.split()) <= registry.keys()


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_keeps_its_released_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    flags = re.findall(r"--([a-z-]+)", capsys.readouterr().out)
    assert set(COMMAND_FLAGS[command].replace("_", "-").split()) <= set(flags)


def test_result_keeps_its_released_attributes(result, tmp_path):
    assert_has_attributes(result, RESULT_ATTRIBUTES)
    assert_has_attributes(result, "before.labels after.confidence after.shares recipe.epsilon")
    assert result.history[-1].image is result.adversarial
    metric_names = """fooled hidden appeared preserved linf l2 pixels_changed gradient_calls queries
        seconds fooled_after_defence hidden_after_defence preserved_after_defence"""
    assert set(metric_names.split()) <= result.metrics.keys()
    report_keys = """format recipe metrics verdict remarks ending obstacle ground_truth before after
        history sweep"""
    assert set(report_keys.split()) <= result.report().keys()
    path = result.save(path=tmp_path / "saved", overwrite=False)
    assert isinstance(advdemo.load_result(path, model=result.sample.model), advdemo.Result)


def test_analyses_keep_their_released_attributes(result):
    (row,) = advdemo.survive(result, treatments="noise")
    assert_has_attributes(row, f"{DEFENCE_ATTRIBUTES} clean.original attacked.classes")
    assert "fooled_rate" in row.score
    decision_map = advdemo.decision_map(result, seconds=0)
    assert_has_attributes(decision_map, "boundaries png")
    assert (decision_map.image(along=1, across=0) == result.adversarial).all()


def test_prediction_and_model_keep_their_released_attributes():
    prediction = advdemo.predict(IMAGE, build_tiny_model("detection"))
    assert_has_attributes(prediction, PREDICTION_ATTRIBUTES)
    assert_has_attributes(prediction.prediction.boxes[0], "name confidence corners")
    classifier = build_tiny_model("classification")
    model = advdemo.load_model(
        classifier.flat(),
        classes=classifier.classes,
        mean=[0] * 3,
        std=[1] * 3,
        input_size=(32, 32),
        outputs="logits",
    )
    assert isinstance(model, advdemo.Model)
    assert_has_attributes(model, "flat classes colours")
    assert issubclass(advdemo.InputError, ValueError)
    assert (ASSETS / "examples/panda.jpg").is_file()


def test_directory_calls_keep_their_released_attributes(image_directory, tmp_path):
    model = build_tiny_model("classification")
    evaluation = advdemo.evaluate(image_directory, tmp_path / "study", model, method=["fgsm"])
    assert_has_attributes(evaluation, "summary skipped is_complete")
    assert_has_attributes(advdemo.score(IMAGE, image_directory, model), "rows save")
    learned = advdemo.learn(image_directory, model, method="patch", iterations=1, hold_back=0.4)
    assert_has_attributes(learned, "pixels report summary")
    learned = advdemo.load_learned(learned.save(path=tmp_path / "patch"))
    assert learned.export(path=tmp_path / "patch.png", centimetres=1).is_file()
    applied = advdemo.apply(learned, image_directory, model=model, out=tmp_path / "applied")
    assert_has_attributes(applied, "means summary")


def test_dir_and_help_list_the_lazily_imported_names():
    assert {*SIGNATURES, "Model", "Result", "InputError"} <= set(dir(advdemo))
    text = render_help(advdemo)
    for name in advdemo.__all__:
        assert re.search(rf"^    (class )?{name}\(", text, re.MULTILINE), name


@pytest.mark.parametrize("name", SIGNATURES)
def test_call_documents_its_arguments_result_and_errors(name):
    function = getattr(advdemo, name)
    arguments, _, remainder = inspect.getdoc(function).partition("Args:")[2].partition("Returns:")
    for parameter in inspect.signature(function).parameters:
        assert f"{parameter}:" in arguments
    assert re.search(r"Raises:\s+InputError", remainder)


def test_attack_help_lists_every_option_method_defence_and_model():
    text = " ".join(render_help(advdemo.attack).split())
    for name in Options.model_fields.keys() - {"model"}:
        assert f" {name}={Options.model_fields[name].default!r}: " in text
    for name in [*ATTACKS, *DEFENCES, *MODELS]:
        assert re.search(rf" {name}( \(|:|,|$)", text), name
    assert re.search(r"epsilon=5: [^=]*levels[^=]*From 0 to 255", text)
    assert re.search(r" pgd \([^:]*: [^:]*: epsilon=5, iterations=20,", text)


def test_result_types_document_their_released_attributes(result):
    for instance, names in [
        (result, RESULT_ATTRIBUTES),
        (advdemo.predict(IMAGE, result.sample.model), PREDICTION_ATTRIBUTES),
        (advdemo.survive(result, "jpeg")[0], DEFENCE_ATTRIBUTES),
    ]:
        for name in names.split():
            attribute = getattr(instance, name)
            if inspect.ismethod(attribute):
                assert attribute.__doc__, name
            else:
                assert f"{name}: " in type(instance).__doc__
