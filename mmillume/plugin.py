"""Importing this module registers every part of mmillume in MMDetection's registries."""

import mmillume.compat.config_text
import mmillume.compat.function_registry
import mmillume.datasets.class_folders
import mmillume.datasets.demo
import mmillume.datasets.labelled
import mmillume.datasets.paired
import mmillume.datasets.unlabelled
import mmillume.engine
import mmillume.evaluation.metrics
import mmillume.models  # noqa: F401
