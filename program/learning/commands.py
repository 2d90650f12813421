"""The command beat that starts each sample of a plastic network. docs/protocol.md describes it.

A beat of zeros asks for inference.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikefold.network.learning import Lesson
from spikefold.network.plastic import MOST_SHIFT, Plastic
from spikefold.program.core import Arrangement
from spikefold.program.image import pack_fields, pad_columns
from spikefold.program.learning.capacity import UPDATE_LANES, LearningCapacity

# Each record's fields and their bits, lowest first.
_FLAGS = dict.fromkeys(("read", "learn", "competes", "differential", "taught", "first"), 1)
LEARN = _FLAGS | {"gain": 2, "shift": 4, "dither": MOST_SHIFT, "step": 10}
READ = _FLAGS | {"bank": 2, "lane": 4, "row": 20}
STEPS = 1 << LEARN["step"]
"""The core counts its updates modulo this."""


def _beats(layout: dict[str, int], count: int, size: int, **values: ArrayLike) -> NDArray[np.uint8]:
    columns = [np.broadcast_to(values.get(name, 0), count) for name in layout]
    return pad_columns(pack_fields(columns, layout.values()), size)


def learning_samples(
    capacity: LearningCapacity, arrangement: Arrangement, lesson: Lesson, part: slice
) -> NDArray[np.uint8]:
    """A part of a lesson as ``[samples, bytes]``: the command, the sample and any teacher."""
    samples = capacity.pack(arrangement.place(lesson.codes[part]))
    steps, law = np.arange(*part.indices(len(lesson.codes))), lesson.law
    samples[:, : capacity.port_bytes] = _beats(
        LEARN,
        len(steps),
        capacity.port_bytes,
        learn=1,
        competes=law.competes,
        differential=law.differential,
        taught=lesson.taught,
        first=law.differential & (steps == 0),
        gain=lesson.gain,
        shift=lesson.shifts[part],
        dither=lesson.dithers[part],
        step=steps % STEPS,
    )
    if (teachers := lesson.teachers(part)) is None:
        return samples
    teacher = pack_fields([teachers], [capacity.teacher_bits])
    return np.hstack([samples, pad_columns(teacher, capacity.port_bytes)])


def read_commands(capacity: LearningCapacity, layer: Plastic, places: ArrayLike) -> list[bytes]:
    """A command for each of these places among the layer's inputs.

    The core answers each with that input's weight in every prototype.
    """
    chunks, offsets = np.divmod(places, capacity.chunk)
    banks, lanes = np.divmod(offsets, UPDATE_LANES)
    fields = {"bank": banks, "lane": lanes, "row": chunks * layer.prototypes}
    return [
        row.tobytes() for row in _beats(READ, len(lanes), capacity.port_bytes, read=1, **fields)
    ]
