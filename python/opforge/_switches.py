"""How the variables that act as Python starts are spelled."""

ON = ("1", "true", "on", "yes")
OFF = ("", "0", "false", "off", "no")


def word_of(value: str) -> str:
    # Docker's env files, among others, keep the quotes that a shell would remove.
    return value.strip(" \t\r\n'\"").lower()
