"""`cmin demo` and `cmin sim`: a simulated flight through the real nodes, with its metrics and plot."""
