"""Arrays in, pictures and HTML out. It loads Matplotlib, so nothing imports it until there is something to draw."""
