// The types and numbers of the Verilog Procedural Interface (IEEE 1364) that vpi.cc uses.
// Neither cocotb nor Yosys ships the standard's own header.

#include <cstdint>

using vpiHandle = void *;

struct s_vpi_time {
    int32_t type;
    uint32_t high, low;
    double real;
};

struct s_vpi_value {
    int32_t format;
    union {
        char *str;
        int32_t integer;
        double real;
    } value;
};

struct s_cb_data {
    int32_t reason;
    int32_t (*cb_rtn)(s_cb_data *);
    vpiHandle obj;
    s_vpi_time *time;
    s_vpi_value *value;
    int32_t index;
    char *user_data;
};

struct s_vpi_vlog_info {
    int32_t argc;
    char **argv;
    const char *product, *version;
};

enum Type { vpiConstant = 7, vpiModule = 32, vpiNet = 36, vpiLeftRange = 79, vpiRightRange = 83 };
enum Property { vpiType = 1, vpiName, vpiFullName, vpiSize, vpiTimePrecision = 12, vpiVector = 18 };
enum Format { vpiBinStrVal = 1, vpiIntVal = 6 };
enum Reason {
    cbValueChange = 1,
    cbReadWriteSynch = 6,
    cbReadOnlySynch = 7,
    cbNextSimTime = 8,
    cbAfterDelay = 9,
    cbStartOfSimulation = 11,
    cbEndOfSimulation = 12,
};
