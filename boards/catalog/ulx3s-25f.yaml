# Radiona ULX3S with the 25F chip.
chip: LFE5U-25F
package: CABGA381
speed_grade: 6
oscillator_mhz: 25
clock_mhz: 130
large_clock_mhz: 110
fast_clock_mhz: 140
baud: 3000000
openfpgaloader: ulx3s
pins:
  oscillator: G2
  uart_rx: M1
  uart_tx: L4
  heartbeat_led: {pin: C1, active: high}
  error_led: {pin: B2, active: high}
  # With the ESP32's gpio0 low, its firmware may replace the bitstream. That pin is L2 up to
  # v3.0 and F1 from v3.1.6. On the older boards F1 is the ESP32's enable, which idles high.
  held_high: [L2, F1]
