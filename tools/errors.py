"""The error for anything that the user can put right."""


class InputError(ValueError):
    """A spec, file or argument is wrong. The message names the place, the cause and the fix."""
