"""CamVid's 11 classes, and the layout of its directory."""

from pathlib import Path

from advdemo.models.palettes import Colour

# The palette of label images with 11 classes.
COLOURS: dict[str, Colour] = {
    "Sky": (128, 128, 128),
    "Building": (128, 0, 0),
    "Pole": (192, 192, 192),
    "Road": (128, 64, 128),
    "Pavement": (60, 40, 222),
    "Tree": (128, 128, 0),
    "SignSymbol": (192, 128, 128),
    "Fence": (64, 64, 128),
    "Car": (64, 0, 128),
    "Pedestrian": (64, 64, 0),
    "Bicyclist": (0, 128, 192),
}
CLASSES = list(COLOURS)

# The colours of CamVid's original 32 classes, by the class into which they are merged.
LABEL_COLOURS: dict[str, tuple[Colour, ...]] = {
    "Sky": ((128, 128, 128),),
    "Building": ((0, 128, 64), (128, 0, 0), (64, 192, 0), (64, 0, 64), (192, 0, 128)),
    "Pole": ((192, 192, 128), (0, 0, 64)),
    "Road": ((128, 64, 128), (128, 0, 192), (192, 0, 64)),
    "Pavement": ((0, 0, 192), (64, 192, 128), (128, 128, 192)),
    "Tree": ((128, 128, 0), (192, 192, 0)),
    "SignSymbol": ((192, 128, 128), (128, 128, 64), (0, 64, 64)),
    "Fence": ((64, 64, 128),),
    "Car": ((64, 0, 128), (64, 128, 192), (192, 128, 192), (192, 64, 128), (128, 64, 64)),
    "Pedestrian": ((64, 64, 0), (192, 128, 64), (64, 0, 192), (64, 128, 64)),
    "Bicyclist": ((0, 128, 192), (192, 0, 192)),
}


def list_frames(directory: Path, split: str) -> list[tuple[Path, Path]]:
    """Return sorted (image, label image) paths for the `split` "train", "val" or "test"."""
    image_paths = sorted(
        path for path in (directory / split).iterdir() if path.suffix in (".png", ".jpg")
    )
    return [(path, directory / f"{split}annot" / f"{path.stem}.png") for path in image_paths]
