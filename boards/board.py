"""A board: the entries of its YAML file, and what follows from them."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spikefold.boards.families import PARTS
from spikefold.boards.part import OSCILLATOR, UART_RX, Part
from spikefold.program.chip import Chip, Resources


def _package_pin(name: str) -> str:
    if not (name.isascii() and name.isalnum()):
        raise ValueError(f"{name!r} is not a package pin such as G2 or 35")
    return name.upper()


def _one_of(value: str, choices: Iterable[str]) -> str:
    """The choice that ``value`` spells, in any case."""
    spellings = {choice.lower(): choice for choice in choices}
    if value.lower() not in spellings:
        raise ValueError(f"{value!r} is not one of {', '.join(spellings.values())}")
    return spellings[value.lower()]


Pin = Annotated[str, AfterValidator(_package_pin)]


class _Entries(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Led(_Entries):
    pin: Pin
    active: Literal["high", "low"]


class Pins(_Entries):
    """The UART's directions are the FPGA's: it receives on ``uart_rx``."""

    oscillator: Pin
    uart_rx: Pin
    uart_tx: Pin
    heartbeat_led: Led | None = None
    error_led: Led | None = None
    held_high: tuple[Pin, ...] = ()

    @property
    def leds(self) -> dict[str, Led]:
        leds = {"heartbeat_led": self.heartbeat_led, "error_led": self.error_led}
        return {port: led for port, led in leds.items() if led}

    @property
    def ties(self) -> dict[str, str]:
        return {f"held_high_{index}": pin for index, pin in enumerate(self.held_high)}

    @property
    def by_port(self) -> dict[str, str]:
        """The package pin of each of the top level's ports."""
        fixed = {OSCILLATOR: self.oscillator, UART_RX: self.uart_rx, "uart_tx": self.uart_tx}
        return fixed | {port: led.pin for port, led in self.leds.items()} | self.ties

    @model_validator(mode="after")
    def _each_pin_once(self) -> Self:
        users: dict[str, str] = {}
        for port, pin in self.by_port.items():
            if users.setdefault(pin, port) != port:
                raise ValueError(f"{users[pin]} and {port} are both on pin {pin}")
        return self


class Board(_Entries):
    """Each entry is checked against the ones above it."""

    name: str
    part_name: str = Field(alias="chip")
    package: str
    speed_grade: int | None = Field(default=None, validate_default=True)
    oscillator_mhz: float
    clock_mhz: float
    """The core's clock, unless ``generate`` is given another; ``baud`` likewise."""
    large_clock_mhz: float | None = None
    """In its place for a design that :attr:`Resources.is_large`."""
    baud: int = Field(gt=0, lt=2**32)
    openfpgaloader: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    pins: Pins

    @property
    def part(self) -> Part:
        return PARTS[self.part_name]

    @property
    def chip(self) -> Chip:
        return Chip(self.name, self.part.family, self.part.resources)

    def default_clock_mhz(self, design: Resources) -> float:
        return self.large_clock_mhz if design.is_large and self.large_clock_mhz else self.clock_mhz

    def entries(self) -> dict[str, Any]:
        """JSON values that ``model_validate`` turns back into this board."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @field_validator("part_name")
    @classmethod
    def _known_chip(cls, name: str) -> str:
        return _one_of(name, PARTS)

    @field_validator("package")
    @classmethod
    def _known_package(cls, package: str, info: ValidationInfo) -> str:
        part = _part(info)
        return _one_of(package, part.packages) if part else package

    @field_validator("speed_grade")
    @classmethod
    def _known_grade(cls, grade: int | None, info: ValidationInfo) -> int | None:
        part = _part(info)
        if part and not part.speed_grades and grade is not None:
            raise ValueError("this chip has no speed grades, so leave it out")
        if part and part.speed_grades and grade not in part.speed_grades:
            raise ValueError(f"it must be one of {', '.join(map(str, part.speed_grades))}")
        return grade

    @field_validator("oscillator_mhz")
    @classmethod
    def _usable_oscillator(cls, mhz: float, info: ValidationInfo) -> float:
        if (part := _part(info)) and mhz not in part.pll.INPUT_MHZ:
            raise ValueError(f"the PLL takes {part.pll.INPUT_MHZ} MHz, not {mhz:g} MHz")
        return mhz

    @field_validator("clock_mhz", "large_clock_mhz")
    @classmethod
    def _reachable_clock(cls, mhz: float | None, info: ValidationInfo) -> float | None:
        if mhz is not None and (part := _part(info)) and "oscillator_mhz" in info.data:
            part.pll.solve(info.data["oscillator_mhz"], mhz)
        return mhz


def _part(info: ValidationInfo) -> Part | None:
    """The board's chip, unless that entry was itself at fault."""
    return PARTS.get(info.data.get("part_name", ""))
