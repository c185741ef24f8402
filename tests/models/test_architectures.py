"""The reimplemented networks and preprocessing match timm's and torchvision's."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import functional as transforms

from advdemo.imaging import resize
from advdemo.models.factory import get_cached_model
from tests.support.paths import COFFEE


def test_resnet18_encoder_matches_timm():
    reference = timm.create_model("resnet18", num_classes=0, output_stride=16).eval()
    encoder = get_cached_model("camvid-deeplab").network.encoder
    images = torch.rand(1, 3, 64, 64)
    reference.load_state_dict(encoder.state_dict())
    reference.layer4[0].conv2.dilation = reference.layer4[0].conv2.padding = (2, 2)
    torch.testing.assert_close(encoder(images)[1], reference.forward_features(images))


@pytest.mark.slow
def test_mobilenetv3_classifier_matches_timm():
    model = get_cached_model("mobilenetv3")
    images = torch.rand(2, 3, 224, 224)
    reference = timm.create_model("mobilenetv3_small_100").eval()
    reference.load_state_dict(model.network.state_dict())
    torch.testing.assert_close(model.network(images), reference(images), atol=1e-4, rtol=0)
    get_description = timm.data.ImageNetInfo().index_to_description
    for index, name in enumerate(model.classes):
        assert name.split(" (")[0] == get_description(index).split(",")[0]


@given(st.tuples(st.integers(20, 400), st.integers(20, 400)).filter(lambda size: size[0] != 224))
def test_resize_and_center_crop_matches_torchvision(size):
    image = Image.open(COFFEE).resize(size)
    resized = transforms.resize(image, 256, transforms.InterpolationMode.BICUBIC)
    assert np.array_equal(
        resize.resize_and_center_crop(image), transforms.center_crop(resized, 224)
    )
