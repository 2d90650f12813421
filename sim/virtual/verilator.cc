// A link as a Verilator model, for shim.cc.

#include "model.cc"

// A context of its own keeps boards apart, and would otherwise start a pool of threads.
struct Context : VerilatedContext {
    Context() { threads(1); }
};

struct Link {
    Context context;
    Vlink model{&context};
};

static Edge tick(Link &link, bool rst, bool rx_valid, uint8_t rx_payload, bool tx_ready) {
    Vlink &model = link.model;
    model.rst = rst;
    model.rx_valid = rx_valid;
    model.rx_payload = rx_payload;
    model.tx_ready = tx_ready;
    model.clk = 0;
    model.eval();
    Edge edge{bool(model.rx_ready), bool(model.tx_valid), model.tx_payload};
    model.clk = 1;
    model.eval();
    return edge;
}
