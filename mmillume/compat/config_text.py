"""Keeps a class name or path that holds ``{{`` intact in a config's text.

MMEngine substitutes ``{{ ... }}`` anywhere in a config file before it runs it, and does not escape
strings when it writes a config into a run folder or a checkpoint. Importing this module makes it.
"""

from mmengine import Config


def escape(text: str) -> str:
    """Respell ``{{`` in Python source that has it only inside plain string literals."""
    return text.replace("{{", r"{\x7b")


_pretty_text = Config.pretty_text.fget
_latest: dict[str, str] = {}  # a run asks for its text four times, and formatting takes a second


def _escaped_text(config: Config) -> str:
    key = repr((config.to_dict(), config._format_python_code))
    text = _latest.get(key) or escape(_pretty_text(config))
    _latest.clear()
    return _latest.setdefault(key, text)


Config.pretty_text = property(_escaped_text)
