"""Custom nn.Module instances passed to the public API."""

import inspect
import re

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

import advdemo
from advdemo.evaluation.model_fingerprint import compute_model_fingerprint
from advdemo.imaging import resize
from advdemo.models.loaders.from_module import wrap_module
from tests.support.paths import COFFEE

CLASSES = ["cat", "dog"]
LONG_RUN = {"iterations": 6, "epsilon": 6, "loss": "cross-entropy"}
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def create_noise(*shape):
    return np.random.default_rng(0).integers(60, 200, shape, dtype=np.uint8)


def to_batch(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)[None] / 255


def build_classifier(count=2, seed=0):
    torch.manual_seed(seed)
    features = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(4)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64, count)).eval()


def build_constant_classifier(logits, *activation):
    """Return a classifier with nearly constant `logits`, followed by the `activation` layers."""
    network = build_classifier(len(logits))
    network[-1].weight.data /= 1000
    network[-1].bias.data = torch.tensor(logits).float()
    return nn.Sequential(network, *activation).eval()


class FunctionLayer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.scale = function, 1

    def forward(self, inputs):
        return self.scale * self.function(inputs)


def trace_module(module):
    return torch.jit.trace(module, torch.rand(1, 3, 16, 16))


MUTATIONS = {
    "in place": lambda layers: layers[5].weight.neg_(),
    "through data": lambda layers: layers[5].weight.data.neg_(),
    "rows swapped": lambda layers: layers[5].weight.data.copy_(layers[5].weight.flip(0)),
    "state dict": lambda layers: layers.load_state_dict(build_classifier(seed=1).state_dict()),
    "layer": lambda layers: layers.set_submodule("5", build_classifier(seed=1)[5]),
    "activation": lambda layers: layers.set_submodule("2", nn.Tanh()),
    "buffer": lambda layers: setattr(layers[1], "running_mean", torch.full((4,), -0.5)),
    "attribute": lambda layers: setattr(layers[6], "scale", -2),
    "hook": lambda layers: layers[0].register_forward_hook(lambda _, args, out: -out),
}


@pytest.mark.parametrize("mutate", MUTATIONS.values(), ids=MUTATIONS)
def test_attack_uses_current_state_of_modified_model(mutate):
    used_model, fresh_model = (
        advdemo.load_model(build_classifier().append(FunctionLayer(torch.clone)), classes=CLASSES)
        for _ in range(2)
    )
    before = advdemo.attack(create_noise(16, 16, 3), used_model, **LONG_RUN)
    for model in (used_model, fresh_model):
        mutate(model.network.network)
        model.eval()
    after, expected = (
        advdemo.attack(create_noise(16, 16, 3), model, **LONG_RUN)
        for model in (used_model, fresh_model)
    )
    assert np.array_equal(after.adversarial, expected.adversarial)
    assert [step.loss for step in after.history] == [step.loss for step in expected.history]
    assert after.history[1].loss != before.history[1].loss


BINARY_LOGITS, THREE_CLASS_LOGITS = [np.log(0.12 / 0.88)], np.log([0.3, 0.6, 0.1])
OUTPUT_ACTIVATIONS = {
    "sigmoid": (lambda: build_constant_classifier(BINARY_LOGITS, nn.Sigmoid()), [0.88, 0.12]),
    "squeezed sigmoid": (
        lambda: build_constant_classifier(
            BINARY_LOGITS, FunctionLayer(lambda z: z.sigmoid().squeeze())
        ),
        [0.88, 0.12],
    ),
    "one logit": (lambda: build_constant_classifier(BINARY_LOGITS), [0.88, 0.12]),
    "softmax": (
        lambda: build_constant_classifier(THREE_CLASS_LOGITS, nn.Softmax(1)),
        [0.3, 0.6, 0.1],
    ),
    "manual softmax": (
        lambda: build_constant_classifier(
            THREE_CLASS_LOGITS, FunctionLayer(lambda z: z.exp() / z.exp().sum())
        ),
        [0.3, 0.6, 0.1],
    ),
    "scripted softmax": (
        lambda: torch.jit.script(build_constant_classifier(THREE_CLASS_LOGITS, nn.Softmax(1))),
        [0.3, 0.6, 0.1],
    ),
    "log-softmax": (
        lambda: build_constant_classifier(THREE_CLASS_LOGITS, nn.LogSoftmax(1)),
        [0.3, 0.6, 0.1],
    ),
}


@pytest.mark.parametrize(
    ("build_module", "expected"), OUTPUT_ACTIVATIONS.values(), ids=OUTPUT_ACTIVATIONS
)
def test_predict_reports_module_probabilities(build_module, expected):
    names = list("abc"[: len(expected)])
    probabilities = advdemo.predict(create_noise(16, 16, 3), build_module(), classes=names).classes
    assert [probabilities[name] for name in names] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("count", "activation"), [(1, nn.Sigmoid()), (2, nn.Softmax(1))])
def test_saturated_probabilities_keep_gradient(count, activation):
    saturated = build_classifier(count)
    saturated[-1].weight.data *= 10_000
    image, options = (
        create_noise(16, 16, 3),
        {**LONG_RUN, "epsilon": 60, "alpha": 10, "method": "precise"},
    )
    assert activation(saturated(to_batch(image))).unique().tolist() in ([0], [1], [0, 1])
    expected, actual = (
        advdemo.attack(image, module, classes=CLASSES, **options)
        for module in (saturated, nn.Sequential(saturated, activation))
    )
    assert actual.succeeded
    assert np.array_equal(actual.adversarial, expected.adversarial)


def test_sigmoid_segmenter_thresholds_at_one_half():
    torch.manual_seed(0)
    module, image = nn.Sequential(nn.Conv2d(3, 1, 1), nn.Sigmoid()), create_noise(16, 16, 3)
    module[0].bias.data -= module[0](to_batch(image)).mean().item()
    labels = advdemo.predict(image, module, classes=CLASSES).prediction.labels
    assert np.array_equal(labels, module(to_batch(image))[0, 0] > 0.5)


@pytest.mark.parametrize(
    ("build_module", "as_probability", "as_logit"),
    [
        (
            lambda: torch.jit.script(build_constant_classifier(BINARY_LOGITS, nn.Sigmoid())),
            0.12,
            0.53,
        ),
        (
            lambda: torch.jit.script(
                build_constant_classifier(np.log([0.2 / 0.8, 0.6 / 0.4]), nn.Sigmoid())
            ),
            0.6,
            0.599,
        ),
    ],
)
def test_load_model_rejects_ambiguous_outputs_unless_declared(
    build_module, as_probability, as_logit
):
    with pytest.raises(advdemo.InputError, match='outputs="probabilities"'):
        advdemo.load_model(build_module(), classes=CLASSES)
    for outputs, expected in (("probabilities", as_probability), ("logits", as_logit)):
        model = advdemo.load_model(build_module(), classes=CLASSES, outputs=outputs)
        probabilities = advdemo.predict(create_noise(16, 16, 3), model).classes
        assert probabilities["dog"] == pytest.approx(expected, abs=2e-3)


def test_small_logits_are_not_read_as_probabilities():
    module = build_constant_classifier([0.3, 0.7])
    module[0][-1].weight.data *= 10
    probabilities = advdemo.predict(create_noise(16, 16, 3), module, classes=CLASSES).classes
    assert probabilities["dog"] == pytest.approx(0.599, abs=5e-3)
    with pytest.raises(advdemo.InputError, match="not between 0 and 1"):
        advdemo.load_model(module, outputs="probabilities")


def build_in_inference_mode(_):
    with torch.inference_mode():
        return build_classifier()


def prune_module(module):
    prune.identity(module[0], "weight")
    return module


@pytest.mark.parametrize(
    "convert", [torch.jit.script, trace_module, build_in_inference_mode, prune_module]
)
@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_attack_is_unchanged_by_module_conversion_and_inference_mode(convert, in_inference_mode):
    module = convert(build_classifier())
    with torch.inference_mode(in_inference_mode):
        model = advdemo.load_model(module, classes=CLASSES)
    actual = advdemo.attack(create_noise(16, 16, 3), model, **LONG_RUN)
    expected = advdemo.attack(
        create_noise(16, 16, 3), build_classifier(), classes=CLASSES, **LONG_RUN
    )
    assert (actual.adversarial == expected.adversarial).mean() > 0.99
    assert actual.history[-1].loss < actual.history[0].loss
    assert compute_model_fingerprint(model) == compute_model_fingerprint(
        advdemo.load_model(module, classes=CLASSES)
    )


def test_registered_model_loads_in_inference_mode(street):
    with torch.inference_mode():
        model = advdemo.load_model("camvid-mobile")
    result = advdemo.attack(street[:64, :64], model, iterations=1)
    assert result.history[-1].loss < result.history[0].loss


class UNet(nn.Module):
    def __init__(self, multiple):
        super().__init__()
        torch.manual_seed(0)
        self.multiple, self.head = multiple, nn.Conv2d(6, 2, 1)

    def forward(self, images):
        coarse = F.interpolate(F.avg_pool2d(images, self.multiple), scale_factor=self.multiple)
        return self.head(torch.cat([images, coarse], dim=1))


@pytest.mark.parametrize(
    ("multiple", "size"),
    [(1, (480, 270)), (8, (480, 272)), (16, (480, 272)), (32, (480, 256)), (64, (448, 256))],
)
def test_working_size_is_multiple_that_network_accepts(multiple, size):
    module, image = UNet(multiple), create_noise(270, 480, 3)
    result = advdemo.attack(image, module, classes=CLASSES, iterations=1)
    assert result.sample.size == size
    assert result.history[-1].loss < result.history[0].loss
    assert np.array_equal(module(to_batch(result.adversarial)).argmax(1)[0], result.after.labels)
    smaller = advdemo.predict(image, advdemo.load_model(module, classes=CLASSES), size=100).size
    assert max(smaller) <= 100


@given(width=st.integers(1, 700), height=st.integers(1, 700), multiple=st.sampled_from([1, 8, 64]))
def test_shrink_image_is_idempotent(width, height, multiple):
    resized = resize.shrink_image(Image.new("L", (width, height)), multiple=multiple)
    assert resize.shrink_image(resized, multiple=multiple).size == resized.size
    assert resized.width % multiple == resized.height % multiple == 0


def build_digit_classifier(flatten):
    torch.manual_seed(0)
    features = nn.Conv2d(1, 4, 5), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*features, flatten, nn.Linear(576, 10), nn.LogSoftmax(1))


MNIST_BUILDERS = {
    "convolutions": lambda: build_digit_classifier(nn.Flatten()),
    "convolutions and view": lambda: build_digit_classifier(
        FunctionLayer(lambda features: features.reshape(-1, 576))
    ),
    "view": lambda: nn.Sequential(
        FunctionLayer(lambda image: image.view(-1, 784)), nn.Linear(784, 10)
    ),
}


@pytest.mark.parametrize("build_module", MNIST_BUILDERS.values(), ids=MNIST_BUILDERS)
@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 3), (90, 120, 3)])
def test_grey_model_needs_no_options(build_module, shape):
    module, image = build_module(), Image.fromarray(create_noise(*shape))
    result = advdemo.attack(image, module, classes=list("0123456789"), **LONG_RUN)
    assert result.sample.model.channels == 1
    assert result.history[-1].loss < result.history[0].loss
    for pixels, prediction in (
        (result.original, result.before),
        (result.adversarial, result.after),
    ):
        assert pixels.shape == (28, 28, 3)
        assert (pixels == pixels[..., :1]).all()
        expected = module(to_batch(pixels[..., :1])).softmax(1)[0].detach()
        assert prediction.shares == pytest.approx(expected.numpy(), abs=1e-5)


def test_grey_model_l2_counts_each_pixel_once():
    model = advdemo.load_model(build_digit_classifier(nn.Flatten()))
    result = advdemo.attack(np.full((28, 28), 128, np.uint8), model, method="deepfool")
    l2_norm = np.linalg.norm(result.perturbation[..., 0])
    assert result.metrics["l2"] == pytest.approx(l2_norm)
    assert f"{l2_norm:,.1f} levels" in result.verdict


def test_grey_model_accepts_single_mean_and_one_or_three_channels():
    module, grey = build_digit_classifier(nn.Flatten()), torch.rand(2, 1, 28, 28)
    model = advdemo.load_model(module, mean=(0.1307,), std=0.3081)
    for batch in (grey, grey.expand(-1, 3, -1, -1)):
        torch.testing.assert_close(model(batch).flatten(1), module((grey - 0.1307) / 0.3081))
    with pytest.raises(advdemo.InputError, match="takes 1 channel, but mean has 3"):
        advdemo.load_model(module, mean=(0.5, 0.5, 0.5))


def test_grey_segmenter_gets_grey_image_at_custom_size():
    sample = advdemo.predict(create_noise(60, 80, 3), nn.Conv2d(1, 2, 1), size=40)
    assert sample.original.shape == (30, 40, 3)
    assert (sample.original == sample.original[..., :1]).all()


def test_fixed_size_module_gets_its_input_size():
    module = nn.Sequential(nn.AvgPool2d(32), nn.Flatten(), nn.Linear(3 * 7 * 7, 2))
    assert advdemo.predict(COFFEE, advdemo.load_model(module, classes=CLASSES)).size == (224, 224)


def test_trial_inputs_are_small_for_small_image():
    module, areas = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 10)), []
    module.register_forward_pre_hook(lambda _, args: areas.append(args[0][0, 0].numel()))
    sample = advdemo.predict(create_noise(32, 32, 3), module)
    assert sample.size == advdemo.predict(COFFEE, sample.model).size == (32, 32)
    assert max(areas) <= 64 * 192


def test_unnamed_classes_are_numbered():
    assert advdemo.load_model(build_classifier(3)).classes == ["class 0", "class 1", "class 2"]


def test_timm_module_supplies_classes_size_and_normalisation():
    module, image = timm.create_model("test_resnet").eval(), Image.open(COFFEE)
    sample = advdemo.predict(image, module)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    assert sample.model.classes[967] == "espresso"
    expected = module(transform(image)[None]).softmax(1)[0].detach().numpy()
    assert sample.prediction.shares == pytest.approx(expected, rel=1e-4)


def test_explicit_arguments_override_timm_config():
    module = timm.create_model("test_resnet", num_classes=2)
    model = advdemo.load_model(module, classes=CLASSES, mean=0, input_size=(40, 32))
    assert (model.classes, advdemo.predict(COFFEE, model).size) == (CLASSES, (40, 32))
    assert model.mean.flatten().tolist() == [0, 0, 0]
    assert model.std.flatten().tolist() == pytest.approx(module.pretrained_cfg["std"])


def test_timm_module_input_overrides_stale_config():
    module = timm.create_model("test_vit", img_size=32, in_chans=1, num_classes=10)
    sample = advdemo.predict(create_noise(32, 32, 3), module)
    assert (sample.size, sample.model.channels) == ((32, 32), 1)


@pytest.mark.parametrize(
    ("documented", "function"),
    [(advdemo.load_model, wrap_module), (advdemo.Model, advdemo.Model)],
)
def test_docstring_documents_every_argument(documented, function):
    for name in inspect.signature(function).parameters.keys() - {"module"}:
        assert re.search(rf"^ *(\w+, )?{name}(, \w+)?: ", documented.__doc__, re.MULTILINE), name
