// Makes a CXXRTL model into a simulator that cocotb can drive, through the part of VPI that
// cocotb calls. A bench sees the top module's ports, and time is in nanoseconds.
//
// The model is evaluated once a cycle, just before `clk` rises. So it suits a bench that reads and
// writes on rising edges, as ours do.

#include <cstring>
#include <fstream>
#include <random>
#include <utility>

#include <cxxrtl/cxxrtl_vcd.h>

#include "model.cc"
#include "vpi.h"

using cxxrtl::debug_item;

static const size_t CHUNK_BITS = 8 * sizeof(chunk_t);

struct Object {
    Type type;
    std::string name, full_name;
    const debug_item *item = nullptr; // A port's.
    int32_t constant = 0;
};

struct Callback {
    uintptr_t number; // It serves as the handle, because cocotb may remove a callback twice.
    s_cb_data data;
    uint64_t due;
    std::vector<chunk_t> seen; // The watched port's value.
};

static Object top{vpiModule, TOP, TOP};
static std::map<std::string, Object> ports;
static std::map<int32_t, Object> constants;
static std::vector<Callback> callbacks;
static std::vector<std::pair<const debug_item *, std::string>> writes;
static s_vpi_vlog_info program;
static uint64_t now;
static bool finished, top_listed;

static std::vector<chunk_t> chunks_of(const debug_item &item) {
    return {item.curr, item.curr + (item.width + CHUNK_BITS - 1) / CHUNK_BITS};
}

static Object &object(vpiHandle handle) { return *static_cast<Object *>(handle); }

extern "C" {

void vlog_startup_routines_bootstrap();

vpiHandle vpi_iterate(int32_t type, vpiHandle scope) {
    top_listed = false;
    return type == vpiModule && !scope ? &top : nullptr;
}

vpiHandle vpi_scan(vpiHandle) { return std::exchange(top_listed, true) ? nullptr : &top; }

vpiHandle vpi_handle_by_name(const char *name, vpiHandle) {
    auto found = ports.find(name);
    return found == ports.end() ? nullptr : &found->second;
}

vpiHandle vpi_handle_by_index(vpiHandle, int32_t) { return nullptr; }

vpiHandle vpi_handle(int32_t type, vpiHandle port) {
    if (type != vpiLeftRange && type != vpiRightRange)
        return nullptr;
    int32_t bit = type == vpiLeftRange ? object(port).item->width - 1 : 0;
    return &(constants[bit] = {vpiConstant, "", "", nullptr, bit});
}

int32_t vpi_get(int32_t property, vpiHandle handle) {
    if (property == vpiTimePrecision)
        return -9;
    if (property == vpiType)
        return object(handle).type;
    int32_t width = handle && object(handle).item ? object(handle).item->width : 0;
    return property == vpiSize ? width : property == vpiVector && width > 1;
}

const char *vpi_get_str(int32_t property, vpiHandle handle) {
    return (property == vpiFullName ? object(handle).full_name : object(handle).name).c_str();
}

void vpi_get_value(vpiHandle handle, s_vpi_value *value) {
    static std::string bits;
    const debug_item *item = object(handle).item;
    if (value->format == vpiIntVal) {
        value->value.integer = item ? item->curr[0] : object(handle).constant;
        return;
    }
    bits.clear();
    for (size_t bit = item->width; bit--;)
        bits += '0' + (item->curr[bit / CHUNK_BITS] >> bit % CHUNK_BITS & 1);
    value->value.str = bits.data();
}

vpiHandle vpi_put_value(vpiHandle handle, s_vpi_value *value, s_vpi_time *, int32_t) {
    const debug_item *item = object(handle).item;
    std::string bits;
    if (value->format == vpiIntVal)
        for (size_t bit = item->width; bit--;)
            bits += '0' + (int64_t(value->value.integer) >> std::min<size_t>(bit, 32) & 1);
    else
        bits = value->value.str;
    writes.emplace_back(item, std::move(bits));
    return nullptr;
}

vpiHandle vpi_register_cb(s_cb_data *data) {
    static uintptr_t count;
    Callback callback{++count, *data, now};
    if (data->reason == cbAfterDelay)
        callback.due += uint64_t(data->time->high) << 32 | data->time->low;
    if (data->reason == cbValueChange)
        callback.seen = chunks_of(*object(data->obj).item);
    callbacks.push_back(std::move(callback));
    return reinterpret_cast<vpiHandle>(count);
}

int32_t vpi_remove_cb(vpiHandle handle) {
    auto named = [&](Callback &each) { return each.number == uintptr_t(handle); };
    callbacks.erase(std::remove_if(callbacks.begin(), callbacks.end(), named), callbacks.end());
    return true;
}

void vpi_get_time(vpiHandle, s_vpi_time *time) { time->high = now >> 32, time->low = now; }
int32_t vpi_get_vlog_info(s_vpi_vlog_info *info) { return *info = program, true; }
int32_t vpi_control(int32_t, ...) { return finished = true; }
int32_t vpi_free_object(vpiHandle) { return true; }
int32_t vpi_chk_error(void *) { return false; }
}

static bool is_due(const Callback &callback, Reason reason) {
    if (callback.data.reason != reason)
        return false;
    if (reason != cbValueChange)
        return callback.due <= now;
    const chunk_t *value = object(callback.data.obj).item->curr;
    return !std::equal(callback.seen.begin(), callback.seen.end(), value);
}

static bool any_due(Reason reason) {
    return std::any_of(callbacks.begin(), callbacks.end(),
                       [&](Callback &each) { return is_due(each, reason); });
}

// Calls the callbacks that are due, oldest first. Any that they add wait for the next call.
static void call(Reason reason) {
    uintptr_t called = 0, newest = callbacks.empty() ? 0 : callbacks.back().number;
    for (;;) {
        auto next = std::find_if(callbacks.begin(), callbacks.end(), [&](Callback &each) {
            return called < each.number && each.number <= newest && is_due(each, reason);
        });
        if (next == callbacks.end())
            return;
        called = next->number;
        s_cb_data data = next->data;
        if (reason == cbValueChange)
            next->seen = chunks_of(*object(data.obj).item);
        else
            callbacks.erase(next);
        data.cb_rtn(&data);
    }
}

static void apply_writes() {
    for (auto &[item, bits] : writes) {
        if (!(item->flags & debug_item::INPUT))
            continue;
        std::fill_n(item->next, (item->width + CHUNK_BITS - 1) / CHUNK_BITS, 0);
        for (size_t bit = 0; bit < item->width; bit++)
            item->next[bit / CHUNK_BITS] |= chunk_t(bits.rbegin()[bit] == '1') << bit % CHUNK_BITS;
    }
    writes.clear();
}

// CXXRTL has no X. Seeded noise shows a read of a row that was never written, as zeros would not.
// A memory that holds anything but zeros has initial contents, and keeps them.
static void fill_with_noise(const debug_item &memory) {
    static std::mt19937 noise;
    size_t stride = (memory.width + CHUNK_BITS - 1) / CHUNK_BITS, size = stride * memory.depth;
    if (std::any_of(memory.curr, memory.curr + size, [](chunk_t chunk) { return chunk; }))
        return;
    for (size_t index = 0; index < size; index++) {
        size_t bits = std::min(CHUNK_BITS, memory.width - index % stride * CHUNK_BITS);
        memory.curr[index] = noise() >> (CHUNK_BITS - bits);
    }
}

static bool clock_will_rise(const debug_item &clock) {
    auto raises = [&](auto &write) { return write.first == &clock && write.second == "1"; };
    return !clock.curr[0] && std::any_of(writes.begin(), writes.end(), raises);
}

int main(int argc, char **argv) {
    program = {argc, argv, "CXXRTL", ""};
    uint64_t record_from = UINT64_MAX;
    for (int index = 1; index < argc; index++)
        if (!strncmp(argv[index], "+record_from=", 13))
            record_from = std::stoull(argv[index] + 13);

    auto model = std::make_unique<cxxrtl_design::p_top>();
    cxxrtl::debug_items items;
    model->debug_info(&items, nullptr, TOP " ");
    for (auto &[path, parts] : items.table) {
        std::string name = path.substr(sizeof TOP), full_name = TOP "." + name;
        if (parts[0].type == debug_item::MEMORY)
            fill_with_noise(parts[0]);
        else if (parts[0].flags & debug_item::INOUT && name.find(' ') == name.npos)
            ports[full_name] = {vpiNet, name, full_name, &parts[0]};
    }
    cxxrtl::vcd_writer recorder;
    std::ofstream waveform;
    if (record_from != UINT64_MAX) {
        recorder.timescale(1, "ns");
        recorder.add_without_memories(items);
        waveform.open(WAVEFORM);
    }

    auto record = [&](uint64_t time) {
        if (time < record_from)
            return;
        recorder.sample(time);
        waveform << recorder.buffer;
        recorder.buffer.clear();
    };

    const debug_item &clock = items[TOP " clk"];
    vlog_startup_routines_bootstrap();
    call(cbStartOfSimulation);
    while (!finished) {
        while (!writes.empty() || any_due(cbReadWriteSynch)) {
            if (writes.empty())
                call(cbReadWriteSynch);
            bool rising = clock_will_rise(clock);
            if (rising) {
                prepare_edge(*model);
                model->p_clk.set(false);
                call(cbValueChange);
                record(now - 1);
            }
            apply_writes();
            call(cbValueChange); // At an edge, the bench reads what a flip-flop would.
            if (rising)
                model->commit();
        }
        call(cbReadOnlySynch);
        record(now);
        uint64_t next = UINT64_MAX;
        for (Callback &callback : callbacks)
            if (callback.data.reason == cbAfterDelay)
                next = std::min(next, callback.due);
        if (next == UINT64_MAX)
            break;
        now = next;
        call(cbNextSimTime);
        call(cbAfterDelay);
    }
    call(cbEndOfSimulation);
}
