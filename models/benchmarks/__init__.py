"""The parts of benchmark.py and the other timers: the peers, start-up and the chart."""
