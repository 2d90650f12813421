"""The bits that a count or a range takes."""


def address_bits(rows: int) -> int:
    """The width of an address into so many rows. It is at least 1."""
    return max(rows - 1, 1).bit_length()


def signed_bits(magnitude: int) -> int:
    """The width that holds ``-magnitude`` to ``magnitude - 1``."""
    return (magnitude - 1).bit_length() + 1


def power_of_two(least: int) -> int:
    """The smallest power of two that is at least ``least``."""
    return 1 << (least - 1).bit_length()
