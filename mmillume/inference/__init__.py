"""Using a trained detector: the predictor, drawing, ``detect`` and ``export``."""
