// Clocks a link's CXXRTL model, and moves bytes in and out of it. board.py is the caller.

#include <cstdint>
#include <cstddef>

#include "model.cc"

using Link = cxxrtl_design::p_spikefold__link;

static void tick(Link &link) {
    // The model runs its flip-flops when it sees the clock rise, so that is all it is shown.
    link.prev_p_clk.set(false);
    link.p_clk.set(true);
    link.eval();
    link.commit();
}

extern "C" {

Link *board_create() {
    auto *link = new Link;
    link->p_tx__ready.set(true);
    link->p_rst.set(true);
    for (int cycle = 0; cycle < 4; cycle++)
        tick(*link);
    link->p_rst.set(false);
    return link;
}

void board_destroy(Link *link) { delete link; }

struct Progress {
    uint64_t taken, given, cycles;
};

// Offers `in` and fills `out`, until `out` is full or ends in `stop`, or for `cycles` at most.
Progress board_run(Link *link, const uint8_t *in, uint64_t in_size, uint8_t *out, uint64_t out_size,
                   uint8_t stop, uint64_t cycles) {
    Progress done{};
    while (done.cycles < cycles && done.given < out_size) {
        bool offered = done.taken < in_size;
        link->p_rx__valid.set(offered);
        link->p_rx__payload.set<uint8_t>(offered ? in[done.taken] : 0);
        tick(*link);
        done.cycles++;
        // The outputs are those that the flip-flops saw at this edge.
        done.taken += offered && link->p_rx__ready.get<bool>();
        if (link->p_tx__valid.get<bool>()) {
            out[done.given] = link->p_tx__payload.get<uint8_t>();
            if (out[done.given++] == stop)
                break;
        }
    }
    return done;
}
}
