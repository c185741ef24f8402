"""Migrate the database of an evaluation that version 0.1.0 or 0.2.0 wrote."""

import hashlib
import json
import logging
import sqlite3
from functools import cache
from typing import Any

from advdemo.datasets.image_directory import ImageEntry
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.jobs import (
    FAILED,
    OK,
    TRANSFER_PREFIX,
    ImageJob,
    IouCounts,
    count_iou_pixels,
    list_score_columns,
)
from advdemo.models.model import DETECTION, Model
from advdemo.models.registry import MODELS
from advdemo.runner.record import AFTER_DEFENCE_SUFFIX

# 0.1.0 built the MobileNetV3 models with timm, and 0.2.0 kept those fingerprints.
_TIMM_FINGERPRINTS = {
    "62d3baa704e5ddfae94591e212d9d6ab": "c765eed7bfadef6a5948f69b98c75d17",
    "743c67e8609ad79eb84bcdb219efda30": "5dc5e3dcc0da02aa8b09536b70cb5497",
    "6b6799647dd7a4fa6fc825ff2c445e66": "e38fe71cb1942a677d8d450a2c314985",
}


def compute_legacy_fingerprint(model: Model) -> str:
    """Return the model hash of 0.1.0 and 0.2.0, which includes the layers' class names."""
    digest = hashlib.sha256(str(model).encode())
    for weight in model.state_dict().values():
        digest.update(weight.contiguous().numpy().tobytes())
    return digest.hexdigest()[:32]


def _has_outdated_metrics(values: dict[str, Any], config: EvaluationConfig) -> bool:
    """Return whether an old row has a metric that could now have another value."""
    # These attacks give other images now, and a detector's captions count its faint boxes.
    is_short_carlini_wagner = values["method"] == "carlini-wagner" and values["iterations"] < 3
    if values["method"] == "patch" or is_short_carlini_wagner or config.model.task == DETECTION:
        return True
    defence = config.attack_configs[0].defence
    if defence and defence.spec.is_random and f"fooled_rate{AFTER_DEFENCE_SUFFIX}" not in values:
        return True
    if any(name.startswith(TRANSFER_PREFIX) and (value or 0) < 0 for name, value in values.items()):
        return True
    # A "model:NAME" defence had no fingerprint, and only a registered model cannot have changed.
    if any(name not in MODELS for name in config.transfer_model_names):
        return True
    # `fooled` ignored `appeared` in 0.1.0, and `remains` ignored it in both versions.
    return "appeared" in list_score_columns(config) and (
        "appeared" not in values or bool(config.defences)
    )


def _delete_outdated_rows(
    database: sqlite3.Connection, config: EvaluationConfig, images: list[ImageEntry]
) -> None:
    """Delete the old rows that have outdated metrics, or an mIoU that cannot be reproduced.

    The old versions misread some label images. A clean prediction per image is enough to tell.
    """
    images_by_key = {(image.name, image.version): image for image in images}
    models = {model.name: model for model in config.models}

    @cache
    def recount_iou_pixels(name: str, version: str, model_name: str) -> IouCounts | None:
        try:
            job = ImageJob.from_entry(images_by_key[name, version], config, [0])
            sample = job.load_sample(models[model_name])
        except Exception:  # The row is computed again, and then reports the error.
            return None
        if sample.ground_truth is None:
            return None
        labels = sample.prediction.labels
        return count_iou_pixels(sample.ground_truth, labels, len(config.model.classes))

    if any(image.mask_path for image in images):
        logging.warning("Checking the mIoU of the rows that an earlier version saved.")
    rows = database.execute("SELECT rowid, * FROM outcomes").fetchall()
    for row_id, name, version, config_index, values_json, counts_json in rows:
        values, counts = json.loads(values_json), json.loads(counts_json).get("before")
        model_name = config.attack_configs[config_index].model
        if values["status"] == OK and (
            _has_outdated_metrics(values, config)
            or (counts and counts != recount_iou_pixels(name, version, model_name))
        ):
            database.execute("DELETE FROM outcomes WHERE rowid = ?", [row_id])


def migrate_database(
    database: sqlite3.Connection,
    config: EvaluationConfig,
    identity: dict[str, Any],
    images: list[ImageEntry],
) -> None:
    """If `database` is in the old format and matches `config`, update it and drop outdated rows.

    Any other database is left unchanged. The table `present` and the view `current` must exist.
    """
    stored = database.execute("SELECT identity FROM plan").fetchone()
    if not stored or not isinstance(old_identity := json.loads(stored[0]), list):
        return
    fingerprints = map(compute_legacy_fingerprint, config.models)
    models = " ".join(_TIMM_FINGERPRINTS.get(digest, digest) for digest in fingerprints)
    if old_identity != [identity["directory"], models, identity["recipes"], identity["treatments"]]:
        return
    (image_count,) = database.execute("SELECT count(*) FROM present").fetchone()
    statuses = [json.loads(row)["status"] for (row,) in database.execute("SELECT row FROM current")]
    has_all_rows = len(statuses) == image_count * len(config.attack_configs)
    database.execute("UPDATE plan SET identity = ?", [json.dumps(identity)])
    database.execute("UPDATE status SET is_finished = ?", [has_all_rows and FAILED not in statuses])
    database.execute("DROP TABLE IF EXISTS written")
    _delete_outdated_rows(database, config, images)
