"""Importing this module registers every part of mmillume in MMDetection's registries."""

import mmillume.compat.function_registry
import mmillume.datasets
import mmillume.engine
import mmillume.evaluation
import mmillume.models  # noqa: F401
