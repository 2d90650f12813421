"""The latency model: it follows a sample through the stages of an idle TTFS core, patch by patch.

Given a sample's own spikes, it is exact for a core with no spike memory and one time step.
Otherwise it leaves out only the cycles in which the input waits for fire, and the spikes that
earlier samples left in spike memory.

A sample passes these stages. *Intake* takes it in. *Gather* reads a patch, which is the inputs of
one tile of neurons, from the spike memory and picks out its spikes. *Order* sorts those by tick
into a buffer. The *lanes* then play the buffer, tick by tick, and *fire* turns their potentials
into spikes. Each small constant below counts the registers between two stages of ``hdl/ttfs``, and
the tests hold the sums to that RTL's own cycle counters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from spikefold.network import INPUT
from spikefold.program.ttfs.capacity import TtfsCapacity
from spikefold.program.ttfs.compile.assembly import WHOLE_SAMPLE, awaited
from spikefold.program.ttfs.compile.routine import Routine
from spikefold.program.ttfs.compile.schedule import Schedule
from spikefold.program.ttfs.cost.spikes import Cycles, PatchWork, Spikes


def delays(capacity: TtfsCapacity) -> tuple[int, ...]:
    """A key that is equal for cores on which a layer that runs alone takes the same cycles."""
    stages = capacity.sum_cycles, capacity.charge_cycles, capacity.spike_cycles
    return (*stages, capacity.run_words, capacity.lut_ram, capacity.time_bits)


@dataclass
class Pipeline:
    """Holds the cycle of each event that a later one must wait for. The first beat is in cycle 0.

    ``latest`` is ``max`` if the cycles are means, and ``numpy.maximum`` if they are arrays.
    ``known_layers`` remembers the cycles of inner layers, for as long as the spikes stay the same.
    """

    schedule: Schedule
    capacity: TtfsCapacity
    latest: Callable[[Cycles, Cycles], Cycles]
    known_layers: dict[Routine, Cycles] | None = None

    admitted: Cycles = 0
    """When this time step's first input came in or, with no spike memory, when its last did."""
    gather_free: Cycles = -3
    """When gather can start another patch. At first it is early enough to hold nothing up."""
    patch_began: Cycles = 0
    """When the lanes began the latest patch. With no spike memory, a patch is a whole layer."""
    played: Cycles = 0
    """When the lanes ended their latest play."""
    may_fire: Cycles = 0
    """When the fire stage can take another tile."""
    fired: Cycles = 0
    """When the latest tile's last spikes were written, or its last result was sent."""
    buffers_freed: list[Cycles] = field(default_factory=list)
    """When the order stage gave back the buffer of each patch so far."""

    @property
    def _has_begun(self) -> bool:
        return bool(self.buffers_freed)

    def run_step(self, spikes: Spikes) -> dict[str, Cycles]:
        """Run one time step. Returns each layer's cycles, from the end of the one before."""
        cycles, known = {}, {} if self.known_layers is None else self.known_layers
        for routine in self.schedule.routines:
            before = self.fired + 1 if self._has_begun else 0
            if routine in known and self._runs_alone(routine):
                self.fired = self.fired + known[routine]
            else:
                self._run_layer(routine, spikes)
            cycles[routine.layer.name] = self.fired + 1 - before
            if self._runs_alone(routine):
                known.setdefault(routine, cycles[routine.layer.name])
        return cycles

    def _runs_alone(self, routine: Routine) -> bool:
        """Whether a layer starts and ends with idle stages, so no other layer affects its time."""
        is_inner = INPUT not in routine.layer.inputs and routine is not self.schedule.routines[-1]
        return is_inner and self.capacity.has_spike_memory

    def _run_layer(self, routine: Routine, spikes: Spikes) -> None:
        if self.capacity.has_spike_memory:
            self._start_gather(routine)
        next_row, row_cycles = 0, 0
        for row, patches in spikes.rows(routine):
            if row > next_row:
                self._skip((row - next_row) * row_cycles)
            before = self.played
            self._run_row(routine, row, patches)
            next_row, row_cycles = row + 1, self.played - before

    def _skip(self, cycles: Cycles) -> None:
        """Pass over rows in a steady state, in which every stage advances by the same cycles."""
        self.gather_free, self.played = self.gather_free + cycles, self.played + cycles
        self.may_fire, self.fired = self.may_fire + cycles, self.fired + cycles
        self.buffers_freed = [c + cycles for c in self.buffers_freed[-self.capacity.buffers :]]

    def _start_gather(self, routine: Routine) -> None:
        if routine is not self.schedule.routines[0]:
            self.gather_free = (
                self.fired + 2
            )  # Gather papatches_left until the layer before is written.
        elif self._has_begun:  # A later time step's inputs wait until these have been read.
            self.admitted = self.latest(self.gather_free + 3, self.admitted + self._frame_words + 2)

    @property
    def _frame_words(self) -> int:
        return self.schedule.frame_beats(self.capacity) * self.capacity.words_per_beat

    def _arrived(self, after: int) -> Cycles:
        """When enough of the sample has arrived for a descriptor whose field ``after`` says so."""
        words = (after + 1) << self.capacity.arrival_shift
        return self.admitted + min(words, self._frame_words + 1) + 2

    def _take_input(self, pick_cycles: Cycles) -> Cycles:
        """With no spike memory: the cycle in which the order stage has all of a step's inputs."""
        two_steps = 2 * len(self.schedule.routines)
        if self._has_begun and not self.capacity.has_intake_buffers:
            self.admitted = self.patch_began + 2
        elif len(self.buffers_freed) >= two_steps:  # Intake has two buffers, so it runs ahead.
            self.admitted = self.latest(self.admitted, self.buffers_freed[-two_steps] + 1)
        self.admitted = self.admitted + pick_cycles
        return self.admitted + 2

    def _run_row(self, routine: Routine, row: int, patches: Sequence[PatchWork]) -> None:
        """Each patch is gathered into a free buffer, and then played for one or more tiles."""
        # The planner runs the loop below very often, so the constants are looked up before it.
        capacity, latest, freed = self.capacity, self.latest, self.buffers_freed
        gathers, buffers = capacity.has_spike_memory, capacity.buffers
        to_ordered, to_playable = capacity.gather_cycles - 1, 1 if capacity.lut_ram else 2
        to_fire, fire_lead = capacity.sum_cycles + 1, capacity.fire_lead
        to_spikes = capacity.charge_cycles + capacity.spike_cycles * (routine.layer.window > 0)
        is_first, is_last = (routine is self.schedule.routines[n] for n in (0, -1))
        arrived = [
            self._arrived(awaited(routine, branch, row, capacity.arrival_shift))
            for branch in range(len(routine.layer.inputs))
        ]
        ready = [arrived[read.branch] for read in routine.gathered]
        if is_last and row == routine.rows - 1:  # The last gather descriptor awaits all inputs.
            patches_left = routine.gathering(capacity.run_words).descriptors[-1][1].repeats + 1
            ready[-patches_left:] = [self._arrived(WHOLE_SAMPLE)] * patches_left

        for plays, (pick_cycles, play_cycles), may_start in zip(
            routine.plays_by_read, patches, ready, strict=True
        ):
            if gathers:
                start = latest(self.gather_free, may_start)
                if len(freed) >= buffers:
                    start = latest(start, freed[-buffers] + 2)
                self.gather_free = start + latest(pick_cycles, 3)
                ordered = start + pick_cycles + to_ordered
            else:
                ordered = self._take_input(pick_cycles) if is_first else self.fired
            played = self.patch_began = latest(self.played, ordered + to_playable)

            for play, tile in plays:
                # Even a patch with no spikes must wait for its descriptor, which takes 3 cycles.
                least = 2 if gathers and not play.repeats else 1
                played = played + 1 + latest(play_cycles[play.coarse], least)
                if tile is None:
                    continue
                played = latest(played, self.may_fire)
                spiked = played + to_fire + to_spikes
                # Fire takes a tile's neurons a group a cycle, and ``last_step`` numbers the last.
                if is_last and tile.emit:  # The next tile waits until these results are sent.
                    self.fired = spiked + tile.last_step * gathers + 3 + tile.last_result
                    self.may_fire = self.fired + 1
                else:
                    self.fired = spiked + tile.last_step
                    self.may_fire = played + to_fire + max(tile.last_step + 1 - fire_lead, 1) + 2
            self.played = played
            freed.append(played + 1)
