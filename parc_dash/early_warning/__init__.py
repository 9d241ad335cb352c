"""Early warning from one series in which conditions drift, with no recorded parameter."""
