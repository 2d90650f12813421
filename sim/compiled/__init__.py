"""Verilog compiled to C++, for the virtual board and for cocotb."""
