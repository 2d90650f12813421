// Moves bytes in and out of a link's model. board.py is the caller.

#include <cstdint>
#include <memory>

// The link's outputs, as a flip-flop would sample them at a clock edge.
struct Edge {
    bool rx_ready, tx_valid;
    uint8_t tx_payload;
};

// cxxrtl.cc or verilator.cc: the type Link, and tick(), which runs it for one cycle.
#include "simulator.cc"

#pragma GCC visibility push(default)
extern "C" {

Link *board_create() {
    auto *link = new Link;
    for (int cycle = 0; cycle < 4; cycle++)
        tick(*link, true, false, 0, true);
    return link;
}

void board_destroy(Link *link) { delete link; }

// One cycle with these inputs, for pins.cc.
Edge board_step(Link *link, bool rst, bool rx_valid, uint8_t rx_payload, bool tx_ready) {
    return tick(*link, rst, rx_valid, rx_payload, tx_ready);
}

struct Progress {
    uint64_t taken, given, cycles;
};

// Offers `in` and fills `out`, until `out` is full or ends in `stop`, or for `cycles` at most.
Progress board_run(Link *link, const uint8_t *in, uint64_t in_size, uint8_t *out, uint64_t out_size,
                   uint8_t stop, uint64_t cycles) {
    Progress done{};
    while (done.cycles < cycles && done.given < out_size) {
        bool offered = done.taken < in_size;
        Edge edge = tick(*link, false, offered, offered ? in[done.taken] : 0, true);
        done.cycles++;
        done.taken += offered && edge.rx_ready;
        if (edge.tx_valid && (out[done.given++] = edge.tx_payload) == stop)
            break;
    }
    return done;
}
}
#pragma GCC visibility pop
