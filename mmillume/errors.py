"""The error for mistakes that the user can put right."""


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy; tools print it without a traceback."""
