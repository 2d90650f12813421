// Models of the ECP5's RAM and multiplier blocks, which Yosys's library lacks. They follow
// Lattice's user guides for every mode that synthesis and spikefold's rewriting choose. The real
// blocks have a pin for each bit, and `simulation.py` gathers those pins into these buses.

module DP16KD #(
  parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18,
  parameter [127:0] REGMODE_A = "NOREG", REGMODE_B = "NOREG", RESETMODE = "SYNC",
  parameter [127:0] WRITEMODE_A = "NORMAL", WRITEMODE_B = "NORMAL",
  parameter [127:0] CLKAMUX = "CLKA", CLKBMUX = "CLKB",
  parameter [20479:0] INITVAL = 0  // 20 bits for each row of 18.
) (
  input CLKA, CEA, OCEA, WEA, RSTA, CLKB, CEB, OCEB, WEB, RSTB,
  input [13:0] ADA, ADB, input [17:0] DIA, DIB, output [17:0] DOA, DOB
);
  reg [17:0] rows [0:1023];
  integer row;
  initial for (row = 0; row < 1024; row = row + 1) rows[row] = INITVAL[20 * row +: 18];

  // A port of under 18 bits has part of a row. Under 9 bits, it leaves out every ninth bit.
  function [4:0] offset(input integer width, input [13:0] address);
    offset = width >= 18 ? 0 : 9 * address[3] + (width == 9 ? 0 : address[2:0] / width * width);
  endfunction

  // The bits of a pair of rows that a write reaches. A wide port writes only the groups of nine
  // bits that the low bits of its address enable.
  function [35:0] reach(input integer width, input [13:0] address);
    if (width == 36) reach = {{9{address[3]}}, {9{address[2]}}, {9{address[1]}}, {9{address[0]}}};
    else if (width == 18) reach = {18'd0, {9{address[1]}}, {9{address[0]}}} << 18 * address[4];
    else reach = ~(~36'd0 << width) << offset(width, address) + 18 * address[4];
  endfunction

  function [35:0] in_pair(input integer width, input [13:0] address, input [35:0] data);
    in_pair = width == 36 ? data : data << offset(width, address) + 18 * address[4];
  endfunction

  function [35:0] from_pair(input integer width, input [13:0] address, input [35:0] pair);
    from_pair = width == 36 ? pair
      : pair >> offset(width, address) + 18 * address[4] & ~(~36'd0 << width);
  endfunction

  wire clock_a = CLKA ^ (CLKAMUX == "INV"), clock_b = CLKB ^ (CLKBMUX == "INV");
  wire [35:0] written_a = CEA & WEA ? reach(DATA_WIDTH_A, ADA) : 36'd0;
  wire [35:0] written_b = CEB & WEB ? reach(DATA_WIDTH_B, ADB) : 36'd0;
  wire [35:0] data_a = in_pair(DATA_WIDTH_A, ADA, {DIB, DIA});
  wire [35:0] data_b = in_pair(DATA_WIDTH_B, ADB, {18'd0, DIB});

  task store(input [8:0] pair, input [35:0] written, data);
    begin
      if (written[17:0] != 0)
        rows[{pair, 1'b0}] <= rows[{pair, 1'b0}] & ~written[17:0] | data[17:0] & written[17:0];
      if (written[35:18] != 0)
        rows[{pair, 1'b1}] <= rows[{pair, 1'b1}] & ~written[35:18] | data[35:18] & written[35:18];
    end
  endtask
  always @(posedge clock_a) store(ADA[13:5], written_a, data_a);
  always @(posedge clock_b) store(ADB[13:5], written_b, data_b);

  // What a port reads while the other port writes the same bits is undefined. Such bits come out
  // inverted here, so that a design which uses them goes wrong.
  function [35:0] read(
    input integer width, input [127:0] mode, input [13:0] address,
    input [35:0] written, data, collided
  );
    reg [35:0] pair;
    begin
      pair = {rows[{address[13:5], 1'b1}], rows[{address[13:5], 1'b0}]};
      if (mode == "WRITETHROUGH") pair = pair & ~written | data & written;
      read = from_pair(width, address, ADA[13:5] == ADB[13:5] ? pair ^ collided : pair);
    end
  endfunction

  reg [35:0] read_a = 0, read_b = 0, held_a = 0, held_b = 0;
  wire clear_a = RSTA & RESETMODE == "ASYNC", clear_b = RSTB & RESETMODE == "ASYNC";
  always @(posedge clock_a, posedge clear_a)
    if (clear_a) read_a <= 0;
    else if (RSTA) read_a <= 0;
    else if (CEA & ~(WEA & WRITEMODE_A == "NORMAL"))
      read_a <= read(DATA_WIDTH_A, WRITEMODE_A, ADA, written_a, data_a, written_b);
  always @(posedge clock_b, posedge clear_b)
    if (clear_b) read_b <= 0;
    else if (RSTB) read_b <= 0;
    else if (CEB & ~(WEB & WRITEMODE_B == "NORMAL"))
      read_b <= read(DATA_WIDTH_B, WRITEMODE_B, ADB, written_b, data_b, written_a);

  // At 36 bits, port B reads through the output pins of both ports.
  localparam WIDE = DATA_WIDTH_B == 36;
  wire [17:0] a = WIDE ? read_b[17:0] : read_a[17:0], b = WIDE ? read_b[35:18] : read_b[17:0];
  wire output_clock_a = WIDE ? clock_b : clock_a;
  always @(posedge output_clock_a) if (OCEA) held_a <= a;
  always @(posedge clock_b) if (OCEB) held_b <= b;
  assign DOA = REGMODE_A == "OUTREG" ? held_a[17:0] : a;
  assign DOB = REGMODE_B == "OUTREG" ? held_b[17:0] : b;
endmodule

// The output register has no enable here: the bitstream cannot be trusted to select one.
module MULT18X18D #(parameter [127:0] REG_OUTPUT_CLK = "NONE") (
  input CLK0, RST0, SIGNEDA, SIGNEDB, input [17:0] A, B, output [35:0] P
);
  wire signed [35:0] product = $signed({SIGNEDA & A[17], A}) * $signed({SIGNEDB & B[17], B});
  reg [35:0] held = 0;
  always @(posedge CLK0) held <= RST0 ? 0 : product;
  assign P = REG_OUTPUT_CLK == "CLK0" ? held : product;
endmodule
