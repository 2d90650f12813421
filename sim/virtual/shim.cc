// Clocks a link's CXXRTL model, and moves bytes in and out of it. board.py is the caller.

#include <cstdint>
#include <memory>

#include "model.cc"

using Link = cxxrtl_design::p_spikefold__link;

// What the flip-flops saw of the link's outputs at a clock edge.
struct Edge {
    bool rx_ready, tx_valid;
    uint8_t tx_payload;
};

static Edge tick(Link &link) {
    // One pass settles the logic and clocks it, unless Yosys found no order for the logic.
    static const bool one_pass = std::make_unique<Link>()->eval();
    if (!one_pass) {
        link.p_clk.set(false);
        link.step();
    }
    link.prev_p_clk.set(false);
    link.p_clk.set(true);
    link.eval();
    Edge edge{link.p_rx__ready.get<bool>(), link.p_tx__valid.get<bool>(),
              link.p_tx__payload.get<uint8_t>()};
    link.commit();
    return edge;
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

// One cycle with these inputs, for pins.cc.
Edge board_step(Link *link, bool rst, bool rx_valid, uint8_t rx_payload, bool tx_ready) {
    link->p_rst.set(rst);
    link->p_rx__valid.set(rx_valid);
    link->p_rx__payload.set(rx_payload);
    link->p_tx__ready.set(tx_ready);
    return tick(*link);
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
        link->p_rx__valid.set(offered);
        link->p_rx__payload.set<uint8_t>(offered ? in[done.taken] : 0);
        Edge edge = tick(*link);
        done.cycles++;
        done.taken += offered && edge.rx_ready;
        if (edge.tx_valid && (out[done.given++] = edge.tx_payload) == stop)
            break;
    }
    return done;
}
}
